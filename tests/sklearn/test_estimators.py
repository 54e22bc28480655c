import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import lamina as lm
from lamina.sklearn import Classifier, OutlierDetector, Regressor

IRIS = datasets.load_iris(return_X_y=True)
QUICK = {"hidden": 8, "epochs": 10, "learning_rate": 0.05}


@parametrize_with_checks([Classifier(**QUICK), Regressor(**QUICK), OutlierDetector(**QUICK)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "data", "least"),
    [
        (Classifier, IRIS, 0.93),
        (Classifier, datasets.load_wine(return_X_y=True), 0.95),
        (Regressor, datasets.make_friedman1(400, noise=1, random_state=0), 0.85),
    ],
)
def test_the_defaults_learn_small_tables_as_they_are(estimator, data, least):
    x, test_x, y, test_y = train_test_split(*data, random_state=0)
    assert estimator(random_state=0).fit(x, y).score(test_x, test_y) >= least


def test_targets_and_columns_may_have_any_scale(rng):
    x = rng.normal(size=(200, 2))
    y = np.column_stack([1e6 + 1e4 * x[:, 0], 1e-5 * (x[:, 0] - x[:, 1])])
    x = np.column_stack([1.7e9 + x[:, 0], 1e-6 * x[:, 1], np.full(200, 0.1)])
    assert Regressor(epochs=30, random_state=0).fit(x, y).score(x, y) > 0.98


def test_a_grid_search_over_a_pipeline_is_the_same_in_workers(tmp_path):
    pipeline = make_pipeline(PCA(3), Classifier(**QUICK, random_state=0))
    grid = {"classifier__learning_rate": [1e-6, 0.05]}
    here, there = (GridSearchCV(pipeline, grid, cv=2, n_jobs=n).fit(*IRIS) for n in (1, 2))
    assert there.best_params_ == {"classifier__learning_rate": 0.05}
    assert there.best_score_ == here.best_score_
    joblib.dump(there, tmp_path / "search")
    loaded = joblib.load(tmp_path / "search", mmap_mode="r")
    np.testing.assert_array_equal(loaded.predict_proba(IRIS[0]), there.predict_proba(IRIS[0]))


def test_the_network_may_hold_any_layer_and_be_saved_for_raw_rows(tmp_path):
    model = Classifier(hidden=[8, lm.BatchNorm()], dropout=0.1, epochs=2).fit(*IRIS)
    model.network_.save(tmp_path / "iris.lamina")
    net = lm.load(tmp_path / "iris.lamina")
    assert [type(one.layer) for one in net] == [lm.Dense, lm.Dropout, lm.BatchNorm, lm.Output]
    np.testing.assert_array_equal(net.predict(IRIS[0]), model.predict_proba(IRIS[0]))


def test_repeated_rows_count_as_often_as_they_occur():
    x, y = np.zeros((100, 1)), np.arange(100) < 20
    plain = Classifier(random_state=0).fit(x, y)
    balanced = Classifier(class_weight="balanced", random_state=0).fit(x, y)
    assert plain.predict_proba([[0]])[0] == pytest.approx([0.8, 0.2], abs=0.06)
    assert balanced.predict_proba([[0]])[0] == pytest.approx([0.5, 0.5], abs=0.06)


def test_columns_are_checked_by_name():
    frame = pd.DataFrame(IRIS[0], columns=list("abcd"))
    with pytest.raises(ValueError, match="same order"):
        Classifier(**QUICK).fit(frame, IRIS[1]).predict(frame[list("bacd")])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Classifier(epochs=0), "epochs"),
        (Classifier(hidden=(8, 2.5)), "units"),
        (Regressor(learning_rate=-1), "learning_rate"),
        (OutlierDetector(contamination=0.9), "contamination"),
    ],
)
def test_a_bad_parameter_is_named(estimator, message):
    with pytest.raises(lm.ConfigError, match=message):
        estimator.fit(*IRIS)


def mixed(rng, rows):
    """Two flags that agree, among measurements that follow them and each other."""
    flag, size = rng.integers(2, size=rows), rng.normal(size=rows)
    noise = 0.1 * rng.normal(size=(2, rows))
    columns = [1000 * size, flag, size + noise[0], 1 + flag, 5 * flag + noise[1], np.ones(rows)]
    return np.column_stack(columns)


@pytest.fixture(scope="module")
def detector():
    model = OutlierDetector(contamination=0.05, random_state=0)
    return model.fit(mixed(np.random.default_rng(1), 600))


@pytest.mark.parametrize(
    ("column", "spoil"),
    [
        (1, lambda flag: 1 - flag),
        (1, lambda flag: flag + 3),
        (2, lambda size: size + 1.5),
        (0, lambda size: size + 1e200),
        (5, lambda constant: constant + 1),
    ],
)
def test_the_detector_finds_what_is_wrong_in_any_kind_of_column(detector, column, spoil, rng):
    usual, odd = mixed(rng, 200), mixed(rng, 200)
    odd[:, column] = spoil(odd[:, column])
    scores = detector.score_samples(np.vstack([usual, odd]))
    assert roc_auc_score(np.arange(400) < 200, scores) > 0.98
    assert np.mean(detector.predict(usual) == -1) < 0.1
    assert detector.binary_.tolist() == [False, True, False, True, False, True]


def test_the_detectors_score_is_a_log_density(rng):
    x = rng.normal(size=(500, 2))
    scores = OutlierDetector(epochs=20, random_state=0).fit(x).score_samples(x)
    assert np.abs(scores + np.log(2 * np.pi) + (x**2).sum(axis=1) / 2).mean() < 0.2


def test_extras_are_imported_on_use():
    code = (
        "import sys, lamina as lm;"
        "assert not {'sklearn', 'plotly', 'tensorboardX'} & set(sys.modules);"
        "assert lm.sklearn.Classifier"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("draw", ["normal", "poisson"])
def test_new_rows_are_flagged_as_often_as_asked_after_training_on_few(draw):
    rows = getattr(np.random.default_rng(0), draw)(0.3, size=(600, 40))
    detector = OutlierDetector(random_state=0).fit(rows[:100])
    assert (detector.predict(rows[:100]) == -1).sum() == 10
    assert 0.03 < (detector.predict(rows[100:]) == -1).mean() < 0.18


def test_a_sparse_matrix_gives_the_model_of_the_dense_one(rng):
    x = rng.normal(size=(60, 6)) * (rng.random((60, 6)) < 0.3)
    y, given = x.sum(axis=1), sparse.coo_array(x)
    dense, thin = (Regressor(**QUICK, random_state=0).fit(one, y) for one in (x, given))
    np.testing.assert_allclose(thin.predict(given), dense.predict(x), atol=1e-9)


def test_float32_columns_do_not_round_the_targets(rng):
    x = rng.normal(size=(100, 1)).astype(np.float32)
    y = 1.7e9 + 20 * x[:, 0].astype(float)
    assert Regressor(epochs=30, random_state=0).fit(x, y).score(x, y) > 0.98


def test_the_classifiers_network_knows_the_classes():
    x, y = IRIS[0], IRIS[1] + 1
    model = Classifier(**QUICK, random_state=0).fit(x, y)
    assert model.network_.evaluate(x, y).accuracy == model.score(x, y)


def test_the_threshold_leaves_a_new_row_the_asked_chance_to_fall_below(rng):
    rows = rng.normal(size=(19, 3))
    detector = OutlierDetector(epochs=2, random_state=0).fit(rows)
    # 19 scores cut the line into 20 equally likely parts, of which two are a tenth.
    assert detector.offset_ == pytest.approx(np.sort(detector.score_samples(rows))[1])
