import numpy as np
import pytest
from members import members
from tracing import traced

from lamina import ConfigError, Constraint, MaxNorm, MinMaxNorm, NonNegative, UnitNorm

# The columns have norms of 5, 1, 0.5 and 0.
W = np.array([[3, 0.6, -0.3, 0], [-4, 0.8, 0.4, 0]])
CASES = [
    (NonNegative(), [[3, 0.6, 0, 0], [0, 0.8, 0.4, 0]]),
    (UnitNorm(), W * [0.2, 1, 2, 0]),
    (UnitNorm(axes=(0, -1)), W / np.sqrt(26.25)),
    (MaxNorm(2), W * [0.4, 1, 1, 0]),
    (MaxNorm(2, epsilon=1), W * [1 / 3, 1 / 2, 1 / 3, 0]),
    (MinMaxNorm(0.8, 2), W * [0.4, 1, 1.6, 0]),
    (MinMaxNorm(0.8, 2, rate=0.5), W * [0.7, 1, 1.3, 0]),
]


def test_every_constraint_has_a_case():
    assert {type(constraint) for constraint, _ in CASES} == members(Constraint)


@pytest.mark.parametrize(("constraint", "expected"), CASES, ids=[repr(c) for c, _ in CASES])
def test_values(constraint, expected):
    np.testing.assert_allclose(traced(lambda w: constraint.apply(w, (0,)), W), expected, rtol=1e-5)


@pytest.mark.parametrize("axes", [(2,), (1, -1)])
def test_axes_that_the_parameter_lacks_are_refused(axes):
    with pytest.raises(ConfigError, match=r"shape \(2, 4\)"):
        MaxNorm(axes=axes).apply(W, (0,))


def test_crossed_bounds_are_refused():
    with pytest.raises(ConfigError, match="cannot exceed max"):
        MinMaxNorm(2, 1)
