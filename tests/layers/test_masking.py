import numpy as np
from single import around, assert_close, normal, output

import lamina as lm

MASK = np.array([[1, 0, 1, 0], [1, 1, 1, 1]])
X = np.where(MASK[..., None], normal(2, 4, 2), -9)
X[1, 1, 0] = -9  # One feature alone does not make a step padding.


def test_the_mask_layer_zeroes_masked_steps():
    assert_close(output(around(lm.MaskLayer(), lm.Series(2)), X, masks=[MASK]), X * MASK[..., None])


def test_a_mask_that_is_found_acts_as_one_that_is_given():
    expected = output(around(lm.LSTM(3), lm.Series(2)), X, masks=[MASK])
    assert_close(output(around(lm.MaskZero(lm.LSTM(3), -9), lm.Series(2)), X), expected)
    assert_close(output(around([lm.Masking(-9), lm.LSTM(3)], lm.Series(2)), X), expected)


def test_only_masking_reaches_later_layers():
    assert_close(output(around([lm.Masking(-9), lm.LastStep()], lm.Series(2)), X)[0], X[0, 2])
    inner_only = [lm.MaskZero(lm.ScaleBy(1), -9), lm.LastStep()]
    assert_close(output(around(inner_only, lm.Series(2)), X)[0], [0, 0])


def test_padding_tokens_need_no_row_in_the_table():
    net = around([lm.Masking(-1), lm.Embedding(3, 2), lm.LastStep()], lm.Tokens())
    assert_close(output(net, np.array([[0, 2, -1]])), net.params.reshape(2, 3).T[[2]])
