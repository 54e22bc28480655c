import numpy as np
import pandas as pd
import pytest

import lamina as lm

HORIZON = 7
WEEK = np.array([1.0, 0.8, 0.9, 1.1, 1.5, 2.0, 0.4])


def shops(count=40, seed=0):
    """Daily sales of unequal length and size: a weekly pattern with 10% of noise."""
    random, frames = np.random.default_rng(seed), []
    for shop in range(count):
        days = pd.date_range(end="2024-06-30", periods=random.integers(40, 90))
        mean = 10.0 ** random.uniform(0, 4) * WEEK[days.day_of_week]
        sold = mean * (1 + 0.1 * random.normal(size=len(days)))
        frames.append(pd.DataFrame({"shop": shop, "day": days, "sold": sold, "mean": mean}))
    frame = pd.concat(frames, ignore_index=True)
    return frame[frame.day < "2024-06-24"], frame[frame.day >= "2024-06-24"]


@pytest.fixture(scope="module")
def trained():
    return lm.forecast(shops()[0], "sold", by="shop", horizon=HORIZON)


def test_many_series_come_close_to_the_truth(trained):
    future, found = shops()[1], pd.DataFrame(trained)
    assert list(found) == ["shop", "day", "prediction", "low", "high"]
    assert found.shop.tolist() == future.shop.tolist()
    assert found.day.tolist() == future.day.tolist()
    assert np.abs(found.prediction.to_numpy() / future["mean"] - 1).mean() < 0.05
    assert 0.73 < future.sold.between(found.low.to_numpy(), found.high.to_numpy()).mean() < 0.87
    assert trained.validation.is_better
    assert "below that of repeating the last 7 values" in str(trained.validation)


def test_the_order_of_the_rows_changes_nothing(trained):
    again = lm.forecast(shops()[0].sample(frac=1, random_state=0), "sold", by="shop")
    assert pd.DataFrame(again).equals(pd.DataFrame(trained))


def test_a_saved_model_forecasts_from_newer_data(trained, tmp_path):
    trained.model.save(tmp_path / "sales.lamina")
    same = lm.forecast(shops()[0], model=tmp_path / "sales.lamina")
    assert pd.DataFrame(same).equals(pd.DataFrame(trained))
    assert same.validation == trained.validation

    newer = pd.concat(shops(count=3, seed=1))
    result = lm.forecast(newer, "Sold", model=trained.model, horizon=2)
    assert result["day"][:2].astype("datetime64[D]").astype(str).tolist() == [
        "2024-07-01",
        "2024-07-02",
    ]
    truth = newer[newer.day.isin(pd.to_datetime(["2024-06-24", "2024-06-25"]))]["mean"]
    np.testing.assert_allclose(result["prediction"], truth, rtol=0.15)
    np.testing.assert_array_equal(
        trained.model.predict(newer)[:, :2, 0].ravel(), result["prediction"]
    )

    with pytest.raises(lm.ConfigError, match="forecasts 7 steps, not 8"):
        lm.forecast(newer, model=trained.model, horizon=8)
    with pytest.raises(lm.ConfigError, match="Leave --label out"):
        lm.forecast(newer, "mean", model=trained.model)
    with pytest.raises(lm.DataError, match="step of 1 week, but the model's is 1 day"):
        lm.forecast(newer[newer.day.dt.day_of_week == 0], model=trained.model)


def test_the_model_trains_on_and_exports(trained, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    past, model = shops(count=3)[0], trained.model.with_options(updater=lm.Adam(1e-4))
    before = model.loss(past)
    model.fit(past, epochs=2)
    assert model.loss(past) < before
    model.export(tmp_path / "sales.onnx")
    inputs = model.schema.load(past, labels=False).arrays().x
    session = onnxruntime.InferenceSession(tmp_path / "sales.onnx")
    kind = np.float64 if "double" in session.get_inputs()[0].type else np.float32
    (found,) = session.run(None, {name: one.astype(kind) for name, one in inputs.items()})
    np.testing.assert_allclose(found, model.predict(past), rtol=1e-4)


def test_validation_is_on_the_latest_stretch_which_training_has_not_seen(rng):
    """A series that jumps where the stretch begins cannot be foreseen from before that."""
    values = rng.normal(size=(60, 30))
    values[-5:] += 100
    result = lm.forecast(
        pd.DataFrame(np.tile(values, 17)).melt(),
        "value",
        by="variable",
        horizon=5,
        season=1,
        time_limit=1,
    )
    assert result.validation.steps == 5
    assert result.validation.mae == pytest.approx(100, abs=1)
    assert result.validation.baseline["mae"] == pytest.approx(
        np.abs(values[-5:] - values[-6]).mean()
    )
    assert result.validation.coverage == 0


def test_a_random_walk_is_said_to_be_no_better(rng):
    result = lm.forecast(rng.normal(size=(400, 4)).cumsum(axis=0), horizon=2)
    assert not result.model.schema.seasons
    assert "no better than repeating the last value." in str(result.validation)


@pytest.mark.parametrize(
    ("values", "following"),
    [
        ([4.5], [4.5] * 3),
        ([0] * 30, [0] * 3),
        ([1e12 + n / 8 for n in range(20)], [1e12 + n / 8 for n in (20, 21, 22)]),
        ([1e-30 * n for n in range(20)], [2e-29, 2.1e-29, 2.2e-29]),
        ([3, 9, 4, 1, 7] * 6, [3, 9, 4]),
        ([100 * 1.1**n for n in range(25)], [100 * 1.1**n for n in (25, 26, 27)]),
        (list(range(10, 0, -1)), [0, 0, 0]),
        (list(range(8, -2, -1)), [-2, -3, -4]),
    ],
)
def test_short_series_get_a_simple_forecast(values, following):
    result = lm.forecast(values, horizon=3)
    assert len(result.model.params) == 0
    for name in ("prediction", "low", "high") if len(values) > 1 else ("prediction",):
        np.testing.assert_allclose(result[name], following, rtol=0, atol=0.01 * np.ptp(values))
    assert (result.validation is None) == (len(values) == 1)


def test_counts_stay_at_zero_or_above_and_several_labels_get_their_columns(rng):
    frame = pd.DataFrame({"t": range(60), "rare": rng.poisson(0.4, 60), "flat": -2.0})
    frame.loc[:9, "flat"] = frame.loc[58:, "rare"] = np.nan
    result = lm.forecast(frame, ["rare", "flat"], horizon=4)
    assert list(result)[1:5] == ["prediction_rare", "low_rare", "high_rare", "prediction_flat"]
    assert result["t"].tolist() == [60, 61, 62, 63]
    assert (result["low_rare"] == 0).all()
    assert (result["high_rare"] > 0.5).all()
    assert (result["prediction_flat"] == -2).all()


def test_series_that_were_not_told_apart_are_refused():
    past = shops(count=3)[0]
    with pytest.raises(lm.DataError, match="Add --by shop"):
        lm.forecast(past.drop(columns="mean"), "sold")
    with pytest.raises(lm.ConfigError, match="--label: shop, day, sold, mean"):
        lm.forecast(past)


def test_windows_fill_a_gap_from_the_past_alone_and_mask_it_as_a_label():
    frame = pd.DataFrame(
        {"id": [*"aaaaabbb"], "t": [1, 2, 3, 5, 6, 1, 2, 3], "y": [1, 2, 3, 50, 60, 7, 8, 9]}
    )
    batch = lm.data.windows(frame, "y", by="id", lookback=2).arrays()
    assert batch.x[..., 0].tolist() == [[1, 2], [2, 3], [3, 3], [3, 50], [7, 8]]
    assert batch.y.ravel().tolist() == [3, 0, 50, 60, 9]
    assert batch.label_mask.ravel().tolist() == [1, 0, 1, 1, 1]
    with pytest.raises(lm.DataError, match="needs 7 steps, but the longest series has 6"):
        lm.data.windows(frame, "y", by="id", lookback=6)


def test_windows_hold_out_the_latest_and_train_a_network_of_ones_own():
    earlier, later = lm.data.windows(np.arange(30), lookback=3, horizon=4).split(0.25)
    assert earlier.arrays().y.max() + 1 == later.arrays().y.min()
    assert later.arrays().y.max() == 29
    assert len(later) == 6

    frame = pd.DataFrame({"t": range(200), "y": np.sin(np.arange(200))}).drop(50)
    layers = [lm.Flatten(), lm.Dense(2), lm.Reshape((2, 1)), lm.LossLayer("mse")]
    net = lm.Sequential(layers, lm.Series(1, 4), updater=lm.Adam(0.05), seed=0)
    net.fit(lm.data.windows(frame, lookback=4, horizon=2), epochs=20, validation=0.2)
    np.testing.assert_allclose(net.predict(frame).ravel(), np.sin([200, 201]), atol=0.1)


def test_spellings_of_a_name_are_one_series_unless_they_share_a_time():
    frame = pd.DataFrame({"shop": ["North", "NORTH", "North", "North."], "t": range(4), "y": 1})
    assert lm.forecast(frame, by="shop", horizon=1)["shop"].tolist() == ["North"]
    frame = pd.DataFrame({"shop": ["abc", "ABC"] * 2, "t": [0, 0, 1, 1], "y": [1, 8, 1, 8]})
    result = lm.forecast(frame, by="shop", horizon=1)
    assert result["shop"].tolist() == ["ABC", "abc"]
    assert (result["low"] < [8, 1]).all()  # Two values do not show that a series is constant.


def test_a_typing_error_is_ignored_but_a_yearly_peak_is_not(rng):
    values = rng.normal(100, 1, 30)
    values[22] = 1e6
    np.testing.assert_allclose(lm.forecast(values)["prediction"], 100, atol=2)
    values[10] = 1e6
    peak = lm.forecast(values, season=12)["prediction"]
    assert peak.argmax() == 4
    assert peak.max() > 5e5
