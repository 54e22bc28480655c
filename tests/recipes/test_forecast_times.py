"""The step of a table's times is found, and goes on as pandas' own offsets do."""

import logging

import numpy as np
import pandas as pd
import pytest

import lamina as lm


def written(tmp_path, times, values=None, **options):
    """The rows of a forecast from a CSV file. By default the values are 0, 1, 2 and so on."""
    path = tmp_path / "series.csv"
    values = range(len(times)) if values is None else values
    pd.DataFrame({"when": times, "sold": values}).to_csv(path, index=False)
    return list(lm.forecast(path, "sold", **{"horizon": 3} | options).rows())


@pytest.mark.parametrize(
    ("frequency", "start"),
    [
        *((one, "2021-01-04") for one in ["15min", "h", "D", "B", "W-SUN", "2W-WED", "28D", "bh"]),
        *((one, "2019-11-01") for one in ["MS", "ME", "BME", "BMS", "QS", "QE", "QE-NOV", "6MS"]),
        ("YS", "1975"),
        ("YE", "1975"),
        ("D", "2021-01-04 08:30"),
        ("500ms", "2021-01-04"),
        (pd.DateOffset(months=1), "2020-01-15"),
        (pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri"), "2021-01-04"),
    ],
    ids=str,
)
def test_the_step_goes_on_despite_gaps_duplicates_and_disorder(frequency, start, rng):
    times = pd.date_range(start, periods=66, freq=frequency)
    frame = pd.DataFrame({"when": times, "sold": 3.0 * np.arange(66)})[:60]
    frame = pd.concat([frame.drop([7, 20, 21]), frame[30:31]]).sample(frac=1, random_state=rng)
    result = lm.forecast(frame, horizon=6)
    assert list(result) == ["when", "prediction", "low", "high"]
    assert pd.DatetimeIndex(result["when"]).tolist() == times[60:].tolist()
    np.testing.assert_allclose(result["prediction"], 3 * np.arange(60, 66), atol=1.5)


@pytest.mark.parametrize("spelling", ["%Y-%m", "%b %Y", "%B %Y", "%Y%m", "%YM%m", "%Y %b"])
def test_months_keep_their_spelling(spelling, tmp_path):
    months = pd.date_range("2019-01", periods=26, freq="MS").strftime(spelling)
    assert [row[0] for row in written(tmp_path, months[:23])] == list(months[23:])


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (["2020Q2", "2020Q3", "2020Q4"], ["2021Q1", "2021Q2", "2021Q3"]),
        ([1990, 1991, 1993, 1994], [1995, 1996, 1997]),
        ([10, 15, 20, 30], [35, 40, 45]),
        (
            [1949.0, 1949.083, 1949.167, 1949.25],
            pytest.approx([1949.333, 1949.417, 1949.5], abs=1e-3),
        ),
        ([20240227, 20240228], ["2024-02-29", "2024-03-01", "2024-03-02"]),
        ([1704067200, 1704153600], ["2024-01-03", "2024-01-04", "2024-01-05"]),
        (
            ["01/11/2023", "01/12/2023", "01/01/2024", "01/02/2024"],
            ["2024-03-01", "2024-04-01", "2024-05-01"],
        ),
        (
            ["2024-01-01 10:00:02", "2024-01-01 10:09:57", "2024-01-01 10:20:01"],
            ["2024-01-01 10:30:00", "2024-01-01 10:40:00", "2024-01-01 10:50:00"],
        ),
    ],
)
def test_other_ways_to_write_times(times, following, tmp_path):
    path = tmp_path / "series.csv"
    pd.DataFrame({"time": times, "sold": 5}).to_csv(path, index=False)
    assert [row[0] for row in lm.forecast(path, horizon=3).rows()] == following


def test_a_time_in_several_columns():
    frame = pd.DataFrame({"Year": [2020, 2020, 2021], "Month": ["Nov", "Dec", "Jan"], "y": 1})
    assert [row[0] for row in lm.forecast(frame, horizon=2).rows()] == ["2021-02", "2021-03"]
    frame = pd.DataFrame({"day": "2024-05-01", "at": ["22:00", "23:00"], "y": 1})
    assert lm.forecast(frame, horizon=1)["time"] == np.datetime64("2024-05-02T00:00")


def test_without_times_the_rows_are_in_order():
    for data in (
        pd.DataFrame({"y": [5, 7, 9, 11]}),
        pd.DataFrame({"hour": [0, 12, 0, 12], "y": [5, 7, 9, 11]}),
        pd.DataFrame({"day": ["Sat", "Sun"] * 2, "y": [5, 7, 9, 11]}),
        [5, 7, 9, 11],
    ):
        result = lm.forecast(data, horizon=2)
        assert result["step"].tolist() == [5, 6]
        np.testing.assert_allclose(result["prediction"], [13, 15], atol=0.01)


@pytest.mark.parametrize("start", ["2024-03-30", "2024-10-26"])
@pytest.mark.parametrize("frequency", ["h", "D"])
def test_the_clocks_change(start, frequency, tmp_path, caplog):
    caplog.set_level(logging.INFO, "lamina")
    times = pd.date_range(start, periods=43, freq=frequency, tz="Europe/Berlin")
    frame = pd.DataFrame({"when": times[:40], "sold": range(40)})
    for rows in (written(tmp_path, times[:40]), list(lm.forecast(frame, horizon=3).rows())):
        assert [row[0] for row in rows] == [str(one) for one in times[40:]]
        np.testing.assert_allclose([row[1] for row in rows], [40, 41, 42], atol=0.01)
    assert not caplog.text
    on_the_wall = times.tz_localize(None)
    assert [pd.Timestamp(row[0]) for row in written(tmp_path, on_the_wall[:40])] == list(
        on_the_wall[40:]
    )


def test_events_need_a_step_and_add_up_to_it(tmp_path, rng):
    days = np.repeat([day for day in range(20) if day != 4], 3) + rng.uniform(size=57)
    times = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).round("s")
    with pytest.raises(lm.DataError, match=r"'when' have no regular step.*--step"):
        written(tmp_path, times)
    options = {"step": "day", "duplicates": "sum", "gaps": "zero", "lookback": 19}
    batch = lm.data.windows(pd.DataFrame({"when": times, "sold": 2}), **options).arrays()
    assert batch.x.ravel().tolist() == [6] * 4 + [0] + [6] * 14


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["2024-01-01", "2024-01-02", "2024-01-03", "2204-01-04"], "between 2024-01-03 and 2204"),
        (["2024-01-01", "2024-01-02", "2024-01-33", "2024-01-04"], "line 4.*'2024-01-33'"),
        (["01/02/2024", "01/03/2024", "01/04/2024", "01/05/2024"], "--dates"),
    ],
)
def test_a_time_that_cannot_be_placed_is_named(times, message, tmp_path):
    with pytest.raises(lm.DataError, match=message):
        written(tmp_path, times)


def test_a_pandas_index_and_records_give_times():
    series = pd.Series([1, 2, 3], pd.date_range("2024-01-01", periods=3))
    records = [{"time": str(day.date()), "y": y} for day, y in series.items()]
    for data in (series, series.to_frame("y"), records):
        assert lm.forecast(data, horizon=1)["time"] == np.datetime64("2024-01-04")


@pytest.mark.parametrize("form", ["%G W%V", "%G-W%V"])
def test_iso_weeks_go_on_through_a_year_of_53(tmp_path, form):
    weeks = pd.date_range(end="2021-01-04", periods=15, freq="W-MON").strftime(form)
    assert [row[0] for row in written(tmp_path, weeks[:-3])] == list(weeks[-3:])


def test_a_saved_model_says_that_its_figures_are_of_other_data():
    first = lm.forecast(np.arange(20.0), horizon=2)
    assert "not from this table" not in first.summary()
    assert "not from this table" in lm.forecast(np.arange(30.0), model=first.model).summary()
