import numpy as np
import pytest
from scipy.special import log_softmax
from single import around, assert_close, normal

import lamina as lm

X, CLASSES = normal(5, 4), np.array([0, 1, 1, 0, 1])


@pytest.mark.parametrize("loss", ["cross_entropy", "sparse_cross_entropy"])
@pytest.mark.parametrize(("per_example", "divisor"), [(False, 1), (True, 5)])
def test_center_loss_and_the_move_of_the_centres(loss, per_example, divisor):
    layer = lm.CenterLossOutput(
        3, loss=loss, alpha=0.5, center_weight=0.3, alpha_per_example=per_example
    )
    net = around(layer, 4)
    w, b, centres = (value.copy() for value in net[0].param_table.values())
    entropy = -log_softmax(X @ w + b, axis=1)[range(5), CLASSES]
    pull = 0.15 * ((X - centres[CLASSES]) ** 2).sum(axis=1)
    assert_close(net.step(X, CLASSES), (entropy + pull).mean())
    for j, centre in enumerate(centres):
        members = X[j == CLASSES]
        move = 0.5 * (members - centre).sum(axis=0) / (1 + len(members)) / divisor
        assert_close(net[0].param_table["cL"][j], centre + move)


@pytest.mark.parametrize(("squeeze", "shape"), [(False, (5, 1)), (True, (5,))])
def test_one_class_scores_and_objective(squeeze, shape):
    net = around(lm.OneClassOutput(3, "tanh", nu=0.2, squeeze=squeeze), 4)
    w, v, (r,) = net[0].param_table.values()
    scores = np.tanh(X @ v) @ w
    assert_close(net.predict(X), scores.reshape(shape))
    hinge = np.maximum(r - scores, 0).mean() / 0.2
    assert_close(net.loss(X), (np.sum(w**2) + np.sum(v**2)) / 2 + hinge - r)


def test_r_comes_to_rest_where_the_share_nu_falls_below_it():
    net, x = around(lm.OneClassOutput(4, "tanh", nu=0.25), 2), normal(400, 2)
    for share, gradient in [(0.125, -0.5), (0.25, 0), (0.5, 1)]:
        net[0].param_table["r"] = np.quantile(net.predict(x), share)
        net.compute_gradients(x)
        assert_close(net[0].gradient_table["r"], [gradient])
