import pytest

from lamina import ConfigError, StepSchedule, WeightDecay


@pytest.mark.parametrize("coefficient", [0.1, StepSchedule(0.1, 0.5, 10)])
def test_a_coefficient_alone_is_a_scaled_decay(coefficient):
    assert WeightDecay.of(coefficient) == WeightDecay(coefficient, scaled=True)


def test_a_dict_describes_a_decay():
    described = {"type": "weight_decay", "coefficient": 0.1, "scaled": False}
    assert WeightDecay.of(described) == WeightDecay(0.1, scaled=False)


def test_a_negative_decay_is_refused():
    with pytest.raises(ConfigError, match="greater than or equal to 0"):
        WeightDecay.of(-0.1)
