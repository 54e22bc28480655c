import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax
from single import around, assert_close, normal, output

import lamina as lm

CAPSULES = normal(2, 5, 3)
EITHER_ORDER = pytest.mark.parametrize(
    "kind", [lm.Series(3, 5), lm.Series(5, 3, channels_first=True)], ids=["last", "first"]
)


def squash(s):
    power = np.sum(s**2, axis=-1, keepdims=True)
    return power / (1 + power) * s / np.sqrt(power + 1e-5)


@pytest.mark.parametrize(("grouping", "axes"), [("channels", "nhwo"), ("pixels", "nohw")])
def test_primary_capsules(grouping, axes):
    x, layer = normal(2, 5, 5, 3), lm.PrimaryCapsules(2, 4, kernel=3, stride=2, grouping=grouping)
    net = around(layer, lm.Image(5, 5, 3))
    weight, bias = net[0].param_table.values()
    patches = sliding_window_view(x, (3, 3), axis=(1, 2))[:, ::2, ::2]
    z = np.einsum(f"nhwo->{axes}", np.einsum("nhwiab,abio->nhwo", patches, weight) + bias)
    assert_close(output(net, x), squash(z.reshape(2, 8, 4)))


@EITHER_ORDER
def test_routing_by_agreement(kind):
    net, expected = around(lm.CapsuleLayer(2, 4, routings=3, bias=True), kind), []
    weight, bias = net[0].param_table.values()
    for example in CAPSULES:
        votes = np.array([w @ x for w, x in zip(weight.reshape(5, 2, 4, 3), example, strict=True)])
        logits = np.zeros((5, 2))
        for _ in range(3):
            v = squash(np.einsum("ij,ijd->jd", softmax(logits, axis=1), votes) + bias.reshape(2, 4))
            logits += np.einsum("ijd,jd->ij", votes, v)
        expected.append(v)
    assert_close(output(net, CAPSULES), expected)


@EITHER_ORDER
def test_strength_is_length(kind):
    net = around(lm.CapsuleStrength(), kind)
    assert_close(output(net, CAPSULES), np.linalg.norm(CAPSULES, axis=2))
    assert_close(net.backprop(np.zeros((1, 5, 3)), np.ones((1, 5))), np.zeros((1, 5, 3)))
