import numpy as np
import pytest
from members import members
from tracing import traced

from lamina import ClipL2, ClipValue, GradientNormalization, RenormalizeL2

# The group ([3, -4], [[12]]) has a norm of 13.
CASES = [
    (RenormalizeL2(), [3 / 13, -4 / 13, 12 / 13]),
    (ClipL2(6.5), [1.5, -2, 6]),
    (ClipL2(14), [3, -4, 12]),
    (ClipValue(3.5), [3, -3.5, 3.5]),
]


def test_every_normalization_has_a_case():
    assert {type(rule) for rule, _ in CASES} == members(GradientNormalization)


@pytest.mark.parametrize(("rule", "expected"), CASES, ids=[repr(rule) for rule, _ in CASES])
def test_a_group_is_normalised_as_one_and_zeros_stay_zero(rule, expected):
    def normalised(*gradients):
        return np.concatenate([g.reshape(-1) for g in rule.apply(list(gradients))])

    np.testing.assert_allclose(traced(normalised, [3, -4], [[12]]), expected)
    assert not traced(normalised, [0, 0], [[0]], dtype=np.float32).any()
