import numpy as np
import pandas as pd
import pytest

import lamina as lm

pytestmark = pytest.mark.filterwarnings("ignore:.*(filled in|left out)")


def readings(code, low=10, high=40):
    values = np.linspace(low, high, 30)
    return pd.DataFrame({"level": [*values, code, code, code], "kind": ["a", "b", "c"] * 11})


@pytest.mark.parametrize(
    ("code", "low", "high"), [(-999, -20, 40), (-200, 2, 1500), (-99.9, 0, 1), (9999, 10, 40)]
)
def test_a_code_is_a_missing_value(code, low, high):
    examples = lm.data.table(readings(code, low, high), "kind")
    filled = [(low + high) / 2, 1]
    np.testing.assert_allclose(examples.arrays().x[-1], filled)
    np.testing.assert_allclose(examples.schema.read({"level": code}).arrays().x[0], filled)


@pytest.mark.parametrize(("code", "low", "high"), [(-200, -150, 300), (999, 19, 499), (-50, 0, 9)])
def test_a_number_near_the_others_or_of_no_usual_code_stays(code, low, high):
    assert lm.data.table(readings(code, low, high), "kind").arrays().x[-1].tolist() == [code]


def test_a_coded_label_is_left_out_unless_it_is_named_as_numbers():
    assert len(lm.data.table(readings(-999), "level")) == 30
    assert len(lm.data.table(readings(-999), "level", numbers="level")) == 33
    assert lm.data.table(readings(-999), "kind", numbers="level").arrays().x[-1] == -999


def test_a_code_in_a_series_is_a_gap():
    values = np.arange(30.0)
    values[[10, 27, 28]] = -200
    result = lm.forecast(pd.DataFrame({"step": range(30), "level": values}), "level", horizon=2)
    np.testing.assert_allclose(result["prediction"], [30, 31], atol=1)
