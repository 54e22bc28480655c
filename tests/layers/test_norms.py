import numpy as np
import pytest
from single import around, assert_close, normal, output

import lamina as lm

X = normal(2, 3, 4) * 3 + 1


def test_layer_norm():
    net = around(lm.LayerNorm(1e-14), lm.Series(4))
    standard = (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True)
    assert_close(output(net, X), standard * net.params[:4] + net.params[4:])


def test_rms_norm():
    net = around(lm.RMSNorm(0.5), lm.Series(4))
    assert_close(output(net, X), X * net.params / np.sqrt(np.mean(X**2, -1, keepdims=True) + 0.5))


@pytest.mark.parametrize(("axes", "covered"), [((), (1, 2)), ((1,), 1), ((-1,), 2)])
def test_unit_length(axes, covered):
    net = around(lm.L2Normalize(axes), lm.Series(3, channels_first=True))
    assert_close(output(net, X), X / np.linalg.norm(X, axis=covered, keepdims=True))


@pytest.mark.parametrize("layer", [lm.LayerNorm(), lm.RMSNorm(), lm.L2Normalize()], ids=repr)
def test_a_row_of_zeros_stays_zero_with_a_finite_gradient(layer):
    net, zeros = lm.Sequential([layer], input=3), np.zeros((1, 3))
    np.testing.assert_array_equal(net.predict(zeros), zeros)
    assert np.isfinite(net.backprop(zeros, np.ones((1, 3)))).all()
