"""The default model for tables. Expected values come from the formulas that make the labels."""

import json
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import lamina as lm
from lamina.recipes import job
from lamina.recipes.tables.blending import Mixture
from lamina.recipes.tables.labels import Labels
from lamina.recipes.tables.linear import PENALTIES, Design, fit_linear
from lamina.recipes.tables.members import MemberBatches

pytestmark = pytest.mark.filterwarnings("ignore:.*(filled in|count as unknown)")

WORDS = ["parcel", "came", "today", "the", "box", "was", "quite", "very", "and", "small", "blue"]


def orders(rows, seed):
    """Each kind of column adds its own part to the price."""
    rng = np.random.default_rng(seed)
    broken = rng.random(rows) < 0.5
    frame = pd.DataFrame(
        {
            "userId": rng.integers(40, size=rows) * 7 + 1000,
            "note": [" ".join([*rng.choice(WORDS, 4), "broken" * int(one)]) for one in broken],
            "day": pd.Timestamp("2021-01-04") + pd.to_timedelta(rng.integers(300, size=rows), "D"),
            "size": rng.uniform(0, 2, rows),
            "colour": rng.choice(["red", "blue"], rows),
        }
    )
    weekend = frame.day.dt.day_of_week > 4
    price = (
        5 + frame.userId % 3 - 2 * broken + 2 * weekend + frame["size"] + (frame.colour == "red")
    )
    return frame.assign(price=price + 0.1 * rng.normal(size=rows))


@pytest.fixture(scope="module")
def shop():
    return lm.train(orders(400, 0), "price", epochs=2)


def test_ids_text_and_weekdays_are_all_used(shop):
    assert shop.evaluate(orders(200, 1)).rmse < 0.25  # Without any one of them, over 0.8.


def test_a_record_is_a_row(shop):
    frame = orders(3, 1).drop(columns="price")
    frame.loc[1, "size"] = np.nan
    records, expected = frame.to_dict("records"), shop.predict(frame)
    np.testing.assert_allclose(shop.predict(records), expected, rtol=1e-6)
    typed = {**records[1], "size": None, "day": str(records[1]["day"].date()), "extra": 1}
    np.testing.assert_allclose(shop.predictor()(typed), expected[1:2], rtol=1e-6)
    with pytest.raises(lm.DataError, match="Did you mean 'sise'"):
        shop.predict({"sise" if name == "size" else name: one for name, one in typed.items()})
    with pytest.raises(lm.DataError, match="Record 2, column 'size'"):
        shop.predict([records[0], {**typed, "size": "about 8"}])


def test_an_outlying_row_gets_a_price_near_those_that_were_seen(shop):
    record, prices = orders(1, 1).to_dict("records")[0], orders(400, 0).price
    odd = [{**record, "size": size, "day": "2300-01-01", "userId": 5} for size in (-1e9, 1e9)]
    found = shop.predict(odd)
    assert prices.min() < found[0] < found[1] < prices.max()


def test_the_model_saves_exports_and_trains_on(shop, tmp_path):
    frame = orders(64, 2)
    shop.save(tmp_path / "shop.lamina")
    shop.export(tmp_path / "shop.onnx")
    net, expected = lm.load(tmp_path / "shop.lamina"), shop.predict(frame)
    np.testing.assert_array_equal(net.predict(frame), expected)
    x = net.schema.read(frame).arrays().x.astype(np.float32)
    (found,) = onnxruntime.InferenceSession(tmp_path / "shop.onnx").run(None, {"input": x})
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    dearer = frame.assign(price=frame.price + 10)  # Far beyond the bounds on its output.
    net.set_learning_rate(0.02)
    net.fit(dearer, epochs=30)
    assert net.evaluate(dearer).rmse < 1.5


def test_a_date_gives_its_weekday_season_and_hour():
    days = ["2024-01-01 06:00", "2022-07-02 18:00", None]  # A Monday and a Saturday.
    examples = lm.data.table(pd.DataFrame({"at": days}), calendar=True)
    found = pd.DataFrame(examples.arrays().x, columns=examples.schema.features)
    assert found["at: Monday"].tolist() == [1, 0, 0]
    assert found["at: Saturday"].tolist() == [0, 1, 0]
    np.testing.assert_allclose(found["at: hour sine"], [1, -1, 0], atol=1e-6)
    np.testing.assert_allclose(found["at: season cosine"], [1, -1, 0], atol=1e-2)


def test_categories_of_any_number_get_an_index_and_unique_ids_none():
    users = np.arange(3000) // 2
    frame = pd.DataFrame({"id": range(3000), "user_id": users, "x": users / 7})
    examples = lm.data.table(frame, embed=True)
    assert examples.schema.features == ("x", "user_id")
    np.testing.assert_array_equal(examples.arrays().x[:, 1], users + 1)


def test_noise_is_not_learnt_and_the_figures_say_so(rng):
    frame = pd.DataFrame(rng.normal(size=(1500, 10))).add_prefix("x")
    frame["loan"] = np.where(rng.random(1500) < 0.1, "bad", "good")
    net = lm.train(frame[:500], "loan")
    unseen, printed = net.evaluate(frame[500:]), net.metadata["validation"]
    assert unseen.log_loss < 1.03 * unseen.baseline_log_loss
    assert printed["log_loss"] > 0.98 * printed["baseline_log_loss"]
    assert "no better" in str(unseen)
    assert net.epoch < 20
    assert json.dumps(printed)


def test_what_no_linear_model_can_learn_is_learnt(rng):
    x = rng.uniform(-1, 1, (600, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "same": x.prod(axis=1) > 0})
    assert lm.train(frame[:400], "same", epochs=10).evaluate(frame[400:]).accuracy > 0.9


def test_a_tiny_table_does_not_lose_to_a_linear_model(rng):
    x = rng.normal(size=(330, 4))
    y = x @ [3, -2, 1, 0] + 0.3 * rng.normal(size=330)
    frame = pd.DataFrame(x).assign(y=y)
    linear = np.sqrt(np.mean((Ridge(0.01).fit(x[:30], y[:30]).predict(x[30:]) - y[30:]) ** 2))
    assert lm.train(frame[:30], "y").evaluate(frame[30:]).rmse < 1.07 * linear


@pytest.mark.parametrize(
    ("options", "share"), [({}, 0.2), ({"balance": True}, 0.5), ({"weight": "w"}, 0.6)]
)
def test_weights_move_the_probabilities(options, share):
    rare = np.arange(200) < 40
    frame = pd.DataFrame({"x": np.arange(200) % 2, "w": 1 + 5 * rare, "rare": rare})
    net = lm.train(frame, "rare", columns="x", epochs=2, **options)
    assert net.predict({"x": 1})[0, 1] == pytest.approx(share, abs=0.02)


def test_held_out_rows_change_nothing_in_the_model(rng):
    x, y = rng.normal(size=(50, 2)), rng.normal(size=(50, 1))
    held = lm.data.from_arrays(x, y).split(0.2)[1].rows
    first = lm.train(lm.data.from_arrays(x, y), holdout=0.2, epochs=1)
    x[held], y[held] = 100, 100
    second = lm.train(lm.data.from_arrays(x, y), holdout=0.2, epochs=1)
    np.testing.assert_array_equal(first.params, second.params)
    assert second.metadata["validation"]["rmse"] > 90


def test_the_time_limit_ends_the_run_with_a_whole_model(monkeypatch, rng):
    class RunOut(lm.Listener):
        def on_step(self, net, logs):
            if logs["iteration"] == 2:
                monkeypatch.setattr(job.Job, "seconds_left", -1.0)

    frame = pd.DataFrame({"x": rng.normal(size=200)})
    frame["y"] = 3 * frame.x
    net = lm.train(frame, "y", time_limit=1000, listeners=[RunOut()])
    assert net.epoch == 0
    assert net.metadata["validation"]["r2"] > 0.99


def test_no_member_trains_on_its_own_fold_and_each_sees_all_the_rest():
    rows = np.arange(16.0)[:, None]
    batches = MemberBatches(rows, Labels(rows, np.ones(16), 1), np.arange(16) % 4, members=8)
    seen = np.concatenate([batch.x[..., 0] for batch in batches.batches(4)])
    for member, own in enumerate(seen.T):
        assert sorted(own) == [row for row in range(16) if row % 4 != member % 4]


def test_the_linear_model_is_scikit_learns_at_one_of_the_penalties(rng):
    dense, ids = rng.normal(size=(300, 3)), rng.integers(5, size=(300, 1))
    y = (dense + ids * [1, 0, 0] + rng.gumbel(size=(300, 3))).argmax(axis=1)
    design, labels = Design(dense, ids, np.ones((300, 1)), 5), Labels(y, np.ones(300), 3)
    found = fit_linear(design, labels, np.arange(300) % 4, lambda: True)
    x = np.hstack([dense, np.eye(5)[ids[:, 0]]])
    own = np.exp(x @ np.vstack([found.dense, found.sparse]) + found.bias)
    own /= own.sum(axis=1, keepdims=True)
    peers = (LogisticRegression(C=1 / one).fit(x, y).predict_proba(x) for one in PENALTIES)
    assert min(np.abs(own - peer).max() for peer in peers) < 0.02


def test_overconfident_outputs_are_calibrated_and_useless_ones_dropped(rng):
    logits = rng.normal(size=(5000, 2))
    y = (logits + rng.gumbel(size=(5000, 2))).argmax(axis=1)
    outputs = np.stack([2 * logits, 4 * rng.normal(size=(5000, 2))])
    mixture = Mixture.fitted(outputs, Labels(y, np.ones(5000), 2))
    assert mixture.scale == pytest.approx(0.5, abs=0.08)
    assert mixture.shares[0] > 0.93


@pytest.mark.parametrize("hidden", [None, 16])
def test_the_estimators_take_text_categories_and_gaps(hidden):
    frame, unseen = orders(300, 0), orders(100, 1)
    frame["colour"], frame.loc[::9, "size"] = frame.colour.astype("category"), np.nan
    x = ["size", "colour", "day", *([] if hidden else ["note", "userId"])]
    model = lm.sklearn.Regressor(hidden=hidden, epochs=10 if hidden else 1, random_state=0)
    model = pickle.loads(pickle.dumps(model.fit(frame[x], frame.price)))
    assert model.score(unseen[x], unseen.price) > (0.25 if hidden else 0.95)
    np.testing.assert_allclose(model.network_.predict(unseen)[:, 0], model.predict(unseen[x]))


def test_a_gap_in_an_array_is_a_feature_of_its_own(rng):
    x = rng.normal(size=(100, 2))
    x[::2, 0] = np.nan
    labels = np.where(np.isnan(x[:, 0]), "gap", "whole")
    model = lm.sklearn.Classifier(epochs=1, random_state=0).fit(x, labels)
    assert model.predict([[np.nan, 0], [0, np.nan]]).tolist() == ["gap", "whole"]


def test_a_new_output_layer_learns_other_classes():
    x = np.random.default_rng(1).normal(size=(200, 3))
    net = lm.sklearn.Classifier(epochs=5, random_state=0).fit(x, x[:, 0] > 0).network_
    net, thirds = net.replace(-1, lm.Output(3)), np.digitize(x[:, 0], [-0.43, 0.43])
    net.fit(x, thirds, epochs=40)
    assert net.evaluate(x, thirds).accuracy > 0.8
