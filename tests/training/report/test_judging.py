"""The charts that say how far a model can be trusted."""

import numpy as np
import pandas as pd
import pytest
from sklearn import calibration, metrics
from training.report.pages import Page

import lamina as lm


def test_the_curves_are_scikit_learns(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 1))
    y = x[:, 0] + random.normal(size=2000) > 1
    net = lm.Sequential([lm.Output(1)], 1, init=1.5)
    lm.Report(tmp_path / "page.html").write(net, x, y)
    page, scores = Page.at(tmp_path / "page.html"), net.predict(x)[:, 0]

    roc, precision = page.traces("ROC curve")["1"], page.traces("Precision and recall")["1"]
    assert len(roc["x"]) <= 300
    area = np.trapezoid(roc["y"], roc["x"])
    assert area == pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-3)
    area = np.diff(precision["x"]) @ precision["y"][1:]
    assert area == pytest.approx(metrics.average_precision_score(y, scores), abs=5e-3)
    observed, stated = calibration.calibration_curve(y, scores, n_bins=10)
    bins = page.traces("Calibration")[""]
    assert [*bins["x"], *bins["y"]] == pytest.approx([*stated, *observed], abs=1e-5)


def test_a_columns_importance_is_the_error_that_shuffling_it_adds(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 2)), columns=["noise", "size"])
    frame.insert(0, "kind", random.choice(["a", "b", "c"], 1000))
    frame["price"] = 3 * frame["size"] + 3 * (frame["kind"] == "a")
    examples = lm.data.table(frame, "price")
    net = lm.Sequential([lm.Output(1, loss="mse")], len(examples.schema.features), init=0)
    net.schema = examples.schema
    batch = examples.arrays()
    net.param_table["0_W"][...] = np.linalg.lstsq(batch.x, batch.y)[0].reshape(-1, 1)
    lm.Report(tmp_path / "page.html").write(net, frame)

    (chart,) = Page.at(tmp_path / "page.html").charts("Importance of the columns")
    names = [name.strip() for name in chart["layout"]["yaxis"]["ticktext"]]
    assert names == ["size", "kind", "noise"]
    # A term and its shuffled copy differ by twice its variance.
    expected = [2 * 9 * frame["size"].var(), 2 * 9 * (frame["kind"] == "a").var(), 0]
    assert chart["data"][0]["x"] == pytest.approx(expected, rel=0.06, abs=1e-6)


def test_the_top_of_the_page_says_when_a_model_is_no_better_than_a_constant(tmp_path):
    x, y = [[-1.0], [-1.0], [-1.0], [1.0]], [0, 0, 0, 1]
    for weight in (3, -3):
        lm.Report(tmp_path / "page.html").write(lm.Sequential([lm.Output(1)], 1, init=weight), x, y)
        top = Page.at(tmp_path / "page.html").markup.split("<main>")[0]
        assert "accuracy, baseline 75.0%" in top
        assert ("no better" in top) == (weight < 0)
