import numpy as np
import pandas as pd
import pytest

import lamina as lm


def orders(count=400, seed=0):
    """The price follows from the weight, and the vehicle from whether that is above 50."""
    random = np.random.default_rng(seed)
    weight = random.uniform(10, 90, count)
    return pd.DataFrame(
        {
            "id": range(count),
            "day": pd.date_range("2024-01-01", periods=count),
            "weight": weight,
            "price": 1e9 + 3 * weight + random.normal(0, 3, count),
            "minutes": random.normal(30, 5, count),
            "vehicle": np.where(weight > 50, "van", "bike"),
            "floor": 1.0,
        }
    )


@pytest.fixture(scope="module")
def trained():
    frame = orders()
    frame.loc[10, "minutes"] = np.inf
    frame.loc[20, "minutes"] = 62
    frame.loc[30, ["weight", "price", "vehicle"]] = 15, 1e9 + 255, "bike"
    frame.loc[40:60, "price"] = np.nan
    return frame, lm.anomalies(frame)


def test_the_odd_rows_score_highest_and_their_columns_are_named(trained):
    _, result = trained
    assert set(np.argsort(-result["score"])[:3]) == {10, 20, 30}
    assert result["columns"][10] == result["columns"][20] == "minutes"
    assert result["columns"][30].split("; ")[0] in ("price", "weight")
    assert result["unusual"].sum() == 4
    assert (result["columns"] == "").mean() > 0.95
    assert list(result.contributions) == ["weight", "price", "minutes", "floor", "vehicle"]
    np.testing.assert_allclose(sum(result.contributions.values()), result["score"])


def test_a_saved_model_scores_new_rows_each_on_its_own(trained, tmp_path):
    frame, result = trained
    result.model.save(tmp_path / "orders.lamina")
    again = lm.anomalies(frame[::-1], model=tmp_path / "orders.lamina")
    np.testing.assert_allclose(again["score"][::-1], result["score"], rtol=1e-5)

    new = orders(100, seed=1).drop(columns=["id", "day"])
    new.loc[0, "vehicle"], new.loc[1, "floor"], new.loc[2, "weight"] = "boat", 2, 1e300
    found = lm.anomalies(new, model=result.model)
    assert found["unusual"][:3].all()
    assert found["columns"][:3].tolist() == ["vehicle", "floor", "weight"]
    assert found["unusual"][3:].sum() <= 3
    assert np.isfinite(found["score"]).all()
    with pytest.raises(lm.ConfigError, match="Leave --window out"):
        lm.anomalies(new, model=result.model, window=3)


def test_windows_find_a_usual_value_at_the_wrong_time_in_shuffled_rows(rng):
    hours = np.arange(600)
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=600, freq="h"),
            "load": np.sin(2 * np.pi * hours / 12) + rng.normal(0, 0.05, 600),
            "meter": hours + rng.normal(0, 1, 600),
        }
    )
    frame.loc[303, "load"] = -1
    frame.loc[450, "meter"] -= 30
    frame = frame.sample(frac=1, random_state=0)
    result = lm.anomalies(frame, window=12)
    highest = np.argsort(-result["score"])[:2]
    assert dict(zip(frame.index[highest], result["columns"][highest], strict=True)) == {
        303: "load",
        450: "meter",
    }


def test_the_same_call_gives_the_same_scores(rng):
    rows = rng.normal(size=(30, 2))
    assert lm.anomalies(rows)["score"].tolist() == lm.anomalies(rows)["score"].tolist()


def test_too_little_data_is_refused():
    with pytest.raises(lm.DataError, match=r"takes 10 rows .* has 5"):
        lm.anomalies(orders(5))
    with pytest.raises(lm.DataError, match=r"10 windows of 50 rows .* has 0"):
        lm.anomalies(orders(20), window=50)
