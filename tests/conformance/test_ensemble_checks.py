"""scikit-learn's own checks on the default ensemble, which take too long for every test run."""

import os

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from lamina.sklearn import Classifier, Regressor

QUICK = {"epochs": 8, "learning_rate": 0.02}


@pytest.mark.skipif(not os.environ.get("LAMINA_ORACLES"), reason="make conformance runs it")
@parametrize_with_checks([Classifier(**QUICK), Regressor(**QUICK)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)
