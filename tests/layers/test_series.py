import numpy as np
import pytest
from single import around, assert_close, normal, output

import lamina as lm

X, VECTORS = normal(3, 4, 2), normal(3, 5)
MASK = np.array([[1, 1, 1, 0], [0, 1, 0, 1], [0, 0, 0, 0]])


def test_a_vector_is_repeated_along_time():
    repeated = np.stack([VECTORS] * 4, axis=1)
    assert_close(output(around(lm.RepeatVector(4), 5), VECTORS), repeated)
    net = around(lm.DuplicateToSeries(), 5, lm.Series(2))
    assert_close(output(net, VECTORS, X, masks=[None, MASK]), repeated * MASK[..., None])
    net = around(lm.DuplicateToSeries(), 5, lm.Series(2, channels_first=True))
    assert_close(output(net, VECTORS, X.swapaxes(1, 2)), repeated.swapaxes(1, 2))


def test_the_last_step_follows_its_own_mask_or_another():
    expected = [X[0, 2], X[1, 3], [0, 0]]
    assert_close(output(around(lm.LastStep(), lm.Series(2)), X, masks=[MASK]), expected)
    net = around(lm.LastStep(), lm.Series(2), lm.Series(2))
    assert_close(output(net, X, -X, masks=[None, MASK]), expected)


def test_present_steps_change_places():
    net, expected = around(lm.ReverseTime(), lm.Series(2)), np.zeros_like(X)
    for row, present in enumerate(MASK == 1):
        expected[row, present] = X[row, present][::-1]
    assert_close(output(net, X, masks=[MASK]), expected)
    assert_close(output(net, X), X[:, ::-1])


def test_ignoring_the_mask_reverses_the_padding_too():
    net, kept = around(lm.ReverseTime(ignore_mask=True), lm.Series(2)), MASK[..., None]
    assert_close(output(net, X * kept, masks=[MASK]), (X * kept)[:, ::-1] * kept)


def test_reversal_cannot_be_streamed():
    with pytest.raises(lm.ConfigError, match="whole series"):
        around(lm.ReverseTime(), lm.Series(2)).stream()(X)
