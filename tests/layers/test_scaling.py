import numpy as np
import pytest
from single import around, assert_close, normal, output

import lamina as lm

X = normal(4, 2, 3, 5)


def test_constants():
    assert_close(output(around([lm.ScaleBy(3), lm.ShiftBy(-1)], lm.Image(2, 3, 5)), X), 3 * X - 1)


def test_one_weight_per_feature():
    net, x = around(lm.ElementwiseMultiplication("tanh"), 5), X[:, 0, 0]
    assert_close(output(net, x), np.tanh(x * net.params[:5] + net.params[5:]))


@pytest.mark.parametrize(
    ("kind", "shared", "shape"),
    [
        (lm.Image(3, 5, 2, channels_first=True), (), (2, 3, 5)),
        (lm.Image(3, 5, 2, channels_first=True), (2,), (2, 1, 5)),
        (lm.Image(2, 3, 5), (1, 2), (1, 1, 5)),
        (lm.Image(None, 3, 5), (), (1, 3, 5)),
    ],
)
def test_slopes_are_column_major_over_the_axes_of_the_array(kind, shared, shape):
    net = around(lm.PReLU(shared), kind)
    assert_close(output(net, X), np.where(X < 0, net.params.reshape(shape, order="F") * X, X))


def test_slopes_start_at_zero_unless_the_layer_says_otherwise():
    net = lm.Sequential([lm.PReLU(), lm.PReLU(init=0.25)], input=2, init="he")
    np.testing.assert_array_equal(net.params, [0, 0, 0.25, 0.25])
