import numpy as np
import pytest
from single import around, assert_close, normal, output

import lamina as lm

X = normal(4, 2, 3, 5)
FIRST, LAST = lm.Image(3, 5, 2, channels_first=True), lm.Image(2, 3, 5)
SERIES, MASK = normal(2, 3, 4), np.array([[1, 1, 1], [1, 0, 0]])


@pytest.mark.parametrize(
    ("layer", "kind", "expected"),
    [
        (lm.Subset(1, 2), FIRST, X[:, 1:2]),
        (lm.Subset(1, 4), LAST, X[..., 1:4]),
        (lm.Subset(0, 2, axis=2), FIRST, X[:, :, :2]),
        (lm.Permute((2, 3, 1)), FIRST, X.transpose(0, 2, 3, 1)),
        (lm.Permute((3, 1, 2)), LAST, X.transpose(0, 3, 1, 2)),
        ([lm.Permute((1, 2, 3), channels_first=False), lm.Subset(0, 1)], FIRST, X[..., :1]),
        (lm.ReshapeBatch((-1, 3, 5)), FIRST, X.reshape(8, 3, 5)),
        (lm.ReshapeBatch((8, 15), "F"), FIRST, X.reshape(8, 15, order="F")),
        (lm.ReshapeBatch((-1, 60)), LAST, X.reshape(2, 60)),
        (lm.Unstack(1, 2), LAST, X[2:]),
        (lm.PoolHelper(), FIRST, X[:, :, 1:, 1:]),
    ],
    ids=lambda value: repr(value) if isinstance(value, lm.Layer) else "",
)
def test_axes_are_those_of_the_array(layer, kind, expected):
    assert_close(output(around(layer, kind), X), expected)


@pytest.mark.parametrize(
    ("layer", "last"),
    [
        (lm.Subset(0, 2, axis=1), [SERIES[0, 1], SERIES[1, 0]]),
        (lm.ReshapeBatch((-1, 6, 2)), [SERIES[0, 2, 2:], SERIES[1, 0, 2:]]),
        (
            [lm.Permute((2, 1), channels_first=True), lm.Permute((2, 1), channels_first=False)],
            [SERIES[0, 2], SERIES[1, 0]],
        ),
    ],
)
def test_the_mask_moves_with_the_steps(layer, last):
    net = around(lm.LastTimeStep(layer), lm.Series(4, 3))
    assert_close(output(net, SERIES, masks=[MASK]), last)


def test_stack_pads_and_masks_the_shorter_series():
    short, kinds = normal(2, 2, 4, seed=1), [lm.Series(4)] * 2
    padded = np.pad(short, [(0, 0), (0, 1), (0, 0)])
    assert_close(output(around(lm.Stack(), *kinds), short, SERIES), np.vstack([padded, SERIES]))
    found = output(around(lm.LastTimeStep(lm.Stack()), *kinds), SERIES, short, masks=[MASK])
    assert_close(found, [SERIES[0, 2], SERIES[1, 0], *short[:, 1]])


def test_time_is_folded_step_by_step_and_unfolded_again():
    nodes = {"rows": (lm.FoldTime(), "x"), "again": (lm.UnfoldTime(), "rows", "x")}
    net = lm.Graph({"x": lm.Series(4)}, nodes, ["again"], dtype="float64")
    found, kept = net.activations(SERIES, mask=MASK), SERIES * MASK[..., None]
    assert_close(found["rows"], [kept[n, t] for t in range(3) for n in range(2)])
    assert_close(found["again"], kept)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lm.Subset(2, 2), "above start"),
        (lambda: around(lm.Subset(0, 4), 3), "stops at 4.* has 3"),
        (lambda: lm.Permute((0, 1)), "counting from 1"),
        (lambda: around(lm.Permute((2, 1)), LAST), "not a permutation of the axes"),
        (lambda: lm.ReshapeBatch((-1, -1)), "one of them -1"),
        (lambda: lm.Unstack(2, 2), "below count"),
        (lambda: output(around(lm.Unstack(0, 3), LAST), X), "4 cannot be split into 3"),
        (lambda: around(lm.PoolHelper(), 3), "needs an image"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(lm.LaminaError, match=message):
        make()
