import numpy as np
import pytest
from single import around, assert_close, normal, output

import lamina as lm

A, B, C = (normal(2, 3, seed=seed) for seed in range(3))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lm.Merge(), np.hstack([A, B, C])),
        (lm.Add(), A + B + C),
        (lm.Multiply(), A * B * C),
        (lm.Average(), (A + B + C) / 3),
        (lm.Maximum(), np.max([A, B, C], axis=0)),
    ],
    ids=repr,
)
def test_three_vectors(layer, expected):
    assert_close(output(around(layer, 3, 3, 3), A, B, C), expected)


def test_subtract():
    assert_close(output(around(lm.Subtract(), 3, 3), A, B), A - B)


@pytest.mark.parametrize(("axis", "joined"), [(None, 1), (1, 1), (2, 2), (-1, 3)])
def test_merge_numbers_axes_as_the_arrays_do(axis, joined):
    image = lm.Image(3, 4, 2, channels_first=True)
    a, b = normal(5, 2, 3, 4), normal(5, 2, 3, 4, seed=1)
    assert_close(output(around(lm.Merge(axis), image, image), a, b), np.concatenate([a, b], joined))


def test_merge_along_time_joins_the_masks():
    a, b, mask = normal(2, 3, 2), normal(2, 2, 2, seed=1), np.array([[1, 1], [0, 0]])
    net = around(lm.LastTimeStep(lm.Merge(1)), lm.Series(2), lm.Series(2))
    assert_close(output(net, a, b, masks=[None, mask]), [b[0, 1], a[1, 2]])


def test_a_vector_applies_to_every_step():
    series = normal(2, 2, 3)
    assert_close(output(around(lm.Multiply(), 3, lm.Series(3)), A, series), A[:, None] * series)


@pytest.mark.parametrize(("needs_all_masks", "last"), [(False, 1), (True, 2)])
def test_one_input_with_no_mask(needs_all_masks, last):
    a, b, mask = normal(1, 3, 2), normal(1, 3, 2, seed=1), np.array([[1, 1, 0]])
    layer = lm.LastTimeStep(lm.Merge(needs_all_masks=needs_all_masks))
    found = output(around(layer, lm.Series(2), lm.Series(2)), a, b, masks=[None, mask])
    assert_close(found[:, :2], a[:, last])


def test_distance_and_its_gradient_where_it_is_zero():
    net = around(lm.L2Distance(), 3, 3)
    b = np.vstack([A[0], B[1]])
    distance = np.linalg.norm(A - b, axis=1, keepdims=True)
    assert_close(output(net, A, b), distance)
    found = net.backprop({"a": A, "b": b}, np.ones((2, 1)))
    assert_close(found["a"], [np.zeros(3), (A - b)[1] / distance[1]])


@pytest.mark.parametrize("layer", [lm.Add(), lm.Merge(1), lm.L2Distance(), lm.Stack()], ids=repr)
def test_inputs_that_do_not_fit_are_named(layer):
    with pytest.raises(lm.ShapeError, match=r"'y'.*\(4, 4, 2\) and \(4, 5, 2\)"):
        around(layer, lm.Image(4, 4, 2), lm.Image(4, 5, 2))


def test_the_batch_is_no_axis_to_merge_along():
    with pytest.raises(lm.ConfigError, match="no axis 0"):
        around(lm.Merge(0), 3, 3)
