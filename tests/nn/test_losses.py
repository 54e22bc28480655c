import itertools

import numpy as np
import pytest
from members import members
from scipy import spatial, special, stats
from sklearn import metrics
from tracing import check_gradient, traced

from lamina import ConfigError, Loss
from lamina.engine import Context
from lamina.nn import losses as nn
from lamina.nn.activations import activate
from lamina.nn.losses import row_losses

CLASSES = np.eye(3)[[0, 2, 1, 2]]
SHARES = np.array([[0.2, 0.3, 0.5], [0, 0.1, 0.9], [1, 0, 0], [0.6, 0.2, 0.2]])
TAGS = np.array([[1.0, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]])
SIGNS = 2 * TAGS - 1
AMOUNTS = 0.5 + 3 * SHARES
WEIGHTS = np.array([1, 0.5, 3])


def cross_entropy(y, a):
    return -special.xlogy(y, a).sum()


def binary_cross_entropy(y, a):
    return cross_entropy(y, a) + cross_entropy(1 - y, 1 - a)


def ranking(y, a):
    pairs = [np.exp(q - p) for p, q in itertools.product(a[y == 1], a[y == 0])]
    return np.mean(pairs) if pairs else 0


def mixture(y, a):
    weights, sigmas, means = special.softmax(a[:2]), np.exp(a[2:4]), a[4:].reshape(2, -1)
    return -np.log(weights @ stats.norm.pdf(y, means, sigmas[:, None]).prod(axis=1))


def pinball(y, a):
    pairs = zip(a.reshape(2, -1), (0.1, 0.8), strict=True)
    return np.mean([metrics.mean_pinball_loss(y, one, alpha=q) for one, q in pairs])


# Each loss with an activation, labels, and its formula for one row.
CASES = [
    (nn.CrossEntropy(), "softmax", SHARES, cross_entropy),
    (nn.CrossEntropy(), "sigmoid", SHARES, cross_entropy),
    (nn.CrossEntropy(), "softplus", CLASSES, cross_entropy),
    (
        nn.CrossEntropy(weights=WEIGHTS),
        "softmax",
        SHARES,
        lambda y, a: cross_entropy(WEIGHTS * y, a),
    ),
    (nn.NegativeLogLikelihood(), "softmax", CLASSES, cross_entropy),
    (nn.SparseCrossEntropy(clip=1e-10), "softmax", CLASSES, cross_entropy),
    (nn.KLDivergence(), "softmax", SHARES, lambda y, a: special.rel_entr(y, a).sum()),
    (nn.KLDivergence(), "softplus", SHARES, lambda y, a: special.rel_entr(y, a).sum()),
    (nn.BinaryCrossEntropy(), "sigmoid", SHARES, binary_cross_entropy),
    (nn.BinaryCrossEntropy(), "softmax", CLASSES, binary_cross_entropy),
    (nn.BinaryCrossEntropy(clip=1e-5), "sigmoid", TAGS, binary_cross_entropy),
    (
        nn.CrossEntropy(label_smoothing=0.3, focal=2),
        "softmax",
        CLASSES,
        lambda y, a: cross_entropy((0.7 * y + 0.1) * (1 - a) ** 2, a),
    ),
    (
        nn.BinaryCrossEntropy(label_smoothing=0.2),
        "sigmoid",
        TAGS,
        lambda y, a: binary_cross_entropy(0.8 * y + 0.1, a),
    ),
    (
        nn.BinaryCrossEntropy(focal=0.5),
        "sigmoid",
        TAGS,
        lambda y, a: cross_entropy(abs(y - a) ** 0.5, 1 - abs(y - a)),
    ),
    (nn.LogCosh(), "identity", AMOUNTS, lambda y, a: np.log(np.cosh(a - y)).mean()),
    (nn.L2(), "identity", AMOUNTS, spatial.distance.sqeuclidean),
    (nn.MSE(), "tanh", AMOUNTS, metrics.mean_squared_error),
    (nn.MSE(weights=WEIGHTS), "identity", AMOUNTS, lambda y, a: WEIGHTS @ (y - a) ** 2 / 3),
    (nn.L1(), "identity", AMOUNTS, spatial.distance.cityblock),
    (nn.MAE(), "identity", AMOUNTS, metrics.mean_absolute_error),
    (
        nn.MAPE(),
        "identity",
        AMOUNTS * SIGNS,
        lambda y, a: 100 * metrics.mean_absolute_percentage_error(y, a),
    ),
    (nn.MSLE(), "softplus", AMOUNTS, metrics.mean_squared_log_error),
    (nn.Huber(1.5), "identity", AMOUNTS, lambda y, a: special.huber(1.5, y - a).mean()),
    (
        nn.Poisson(),
        "softplus",
        3 * TAGS,
        lambda y, a: -(stats.poisson.logpmf(y, a) + special.gammaln(y + 1)).sum(),
    ),
    (nn.Hinge(), "identity", SIGNS, lambda y, a: (1 - y * a).clip(0).sum()),
    (nn.Hinge(), "identity", TAGS, lambda y, a: (1 - (2 * y - 1) * a).clip(0).sum()),
    (nn.SquaredHinge(), "identity", SIGNS, lambda y, a: ((1 - y * a).clip(0) ** 2).sum()),
    (nn.Wasserstein(), "identity", SIGNS, lambda y, a: y @ a / 3),
    (nn.CosineProximity(), "identity", AMOUNTS, lambda y, a: spatial.distance.cosine(y, a) - 1),
    (nn.MultiLabel(), "tanh", TAGS, ranking),
    (nn.MixtureDensity(2), "identity", SHARES, mixture),
    (nn.Quantile((0.1, 0.8)), "identity", SHARES, pinball),
]
WHOLE_BATCH = [
    (nn.Contrastive(3), "identity", np.array([[0.0, 1], [2, 3], [1, 0], [3, 2]]), None),
    (nn.Dice(cross_entropy=0.5), "softmax", CLASSES, None),
    (nn.Dice(), "sigmoid", TAGS, None),
    (nn.FMeasure(2), "sigmoid", TAGS[:, :1], None),
    (nn.FMeasure(), "softmax", np.eye(2)[[0, 1, 1, 0]], None),
]


def over(cases):
    ids = [f"{loss.saved_as}-{activation}" for loss, activation, *_ in cases]
    return pytest.mark.parametrize(("loss", "activation", "y", "formula"), cases, ids=ids)


def rows(loss, activation=None):
    activation = activation or Loss.of(loss).default_activation
    return lambda z, y, present=None: row_losses(loss, y, z, activation, Context(), present)


def logits(loss, y):
    outputs = {nn.MixtureDensity: 10, nn.Quantile: 6}.get(type(loss), y.shape[-1])
    assert loss.label_width(outputs) == y.shape[-1]
    return np.random.default_rng(3).normal(size=(len(y), outputs))


def value_and_gradient(function, *arrays, dtype=np.float64):
    value = traced(function, *arrays, dtype=dtype)
    return value, traced(function, *arrays, dtype=dtype, gradient=np.ones(value.shape))[0]


def test_every_loss_has_a_case_and_is_public():
    kinds = members(Loss)
    assert {type(case[0]) for case in CASES + WHOLE_BATCH} == kinds
    assert {kind.__name__ for kind in kinds} <= set(nn.__all__)


@over(CASES)
def test_values(loss, activation, y, formula):
    z, function = logits(loss, y), rows(loss, activation)
    output = activate(activation, z, Context())
    expected = np.array([formula(*row) for row in zip(y, output, strict=True)])
    np.testing.assert_allclose(loss.forward(y, output), expected)
    np.testing.assert_allclose(function(z, y), expected)
    series = traced(function, z.reshape(2, 2, -1), y.reshape(2, 2, -1))
    np.testing.assert_allclose(series, expected.reshape(2, 2))


@over(CASES + WHOLE_BATCH)
def test_gradients(loss, activation, y, formula):
    check_gradient(rows(loss, activation), logits(loss, y), y, wrt=[0])


@over(CASES + WHOLE_BATCH)
def test_a_masked_row_is_as_good_as_absent(loss, activation, y, formula):
    z, function, kept = logits(loss, y), rows(loss, activation), np.array([True, False, True, True])
    value, gradient = value_and_gradient(function, z, np.where(kept[:, None], y, np.nan), kept)
    expected_value, expected_gradient = value_and_gradient(function, z[kept], y[kept])
    np.testing.assert_allclose(value[kept], expected_value)
    np.testing.assert_allclose(gradient[kept], expected_gradient, atol=1e-12)
    assert not gradient[~kept].any()


@pytest.mark.parametrize(
    ("loss", "y", "share"),
    [
        ("l2", AMOUNTS, 1),
        ("mape", AMOUNTS, 2 / 3),
        ("bce", TAGS, 1),
        ("cosine", AMOUNTS, 1),
        ("multi_label", TAGS, 1),
    ],
)
def test_a_masked_output_adds_nothing(loss, y, share, rng):
    z, present = rng.normal(size=y.shape), np.broadcast_to([0, 1, 1], y.shape)
    value, gradient = value_and_gradient(rows(loss), z, np.where(present, y, np.nan), present)
    expected_value, expected_gradient = value_and_gradient(rows(loss), z[:, 1:], y[:, 1:])
    np.testing.assert_allclose(value, share * expected_value)
    np.testing.assert_allclose(gradient, share * np.pad(expected_gradient, [(0, 0), (1, 0)]))


def test_a_mixture_is_marginalised_over_a_masked_label(rng):
    z = rng.normal(size=(1, 8))
    value = rows(nn.MixtureDensity(2))(z, np.array([[0.3, np.nan]]), np.array([[1, 0]]))
    assert value.item() == pytest.approx(mixture(np.array([0.3]), z[0, [0, 1, 2, 3, 4, 6]]))


@pytest.mark.parametrize("size", [30, 1000])
@pytest.mark.parametrize(
    ("loss", "activation", "cost", "slopes"),
    [
        ("cross_entropy", "softmax", 1, [1, -1]),
        ("kl_divergence", "softmax", 1, [1, -1]),
        ("binary_cross_entropy", "sigmoid", 1, [1, -1]),
        ("binary_cross_entropy", "softmax", 2, [2, -2]),
        ("cross_entropy", "sigmoid", 0.5, [0, -1]),
    ],
)
def test_a_confident_mistake_keeps_its_loss_and_gradient(loss, activation, cost, slopes, size):
    z = [[size, -size]]
    value, gradient = value_and_gradient(rows(loss, activation), z, [[0, 1]], dtype=np.float32)
    assert value.item() == pytest.approx(2 * size * cost)
    np.testing.assert_allclose(gradient, [slopes], atol=1e-6)


def test_binary_cross_entropy_has_the_right_slope_at_a_logit_of_zero():
    _, gradient = value_and_gradient(rows("bce"), [[0, 0]], [[0, 1]])
    np.testing.assert_allclose(gradient, [[0.5, -0.5]])


@pytest.mark.parametrize("loss", ["cross_entropy", "bce", "kld", "poisson", "cosine", "f_measure"])
def test_zero_outputs_for_zero_labels_cost_nothing(loss):
    value, gradient = value_and_gradient(
        rows(loss, "identity"), [[0, 0]], [[0, 0]], dtype=np.float32
    )
    assert value == 0
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("loss", "score"),
    [
        (nn.CrossEntropy(clip=1e-10), np.log(1e10)),
        (nn.KLDivergence(clip=1e-5), np.log(1e5) + 1e-5 * np.log(1e-5)),
    ],
)
def test_clipping_changes_the_score_and_not_the_gradient(loss, score):
    value, gradient = value_and_gradient(rows(loss), [[20, -20]], [[0, 1]])
    assert value.item() == pytest.approx(score, rel=1e-9)
    np.testing.assert_allclose(gradient, [[1, -1]])


def test_clipped_binary_cross_entropy_fades_as_in_dl4j():
    value, gradient = value_and_gradient(rows(nn.BinaryCrossEntropy(clip=1e-5)), [[-20]], [[1]])
    assert value.item() == pytest.approx(np.log(1e5))
    assert gradient.item() == pytest.approx(-1e5 * special.expit(-20) * special.expit(20))


def test_a_label_row_of_zeros_has_no_gradient():
    assert not value_and_gradient(rows("cross_entropy"), [[1, 2]], [[0, 0]])[1].any()


@pytest.mark.parametrize("outputs", [1, 2])
def test_f_measure_of_hard_predictions_is_the_f_score(outputs, rng):
    y, predicted = rng.integers(2, size=(2, 40))
    columns = np.eye(2)[:, -outputs:]
    value = traced(rows(nn.FMeasure(2), "identity"), columns[predicted], columns[y])
    assert value.sum() == pytest.approx(1 - metrics.fbeta_score(y, predicted, beta=2))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (nn.MSE(weights=[1]), "1 weights for 4 outputs"),
        (nn.FMeasure(), "1 or 2 outputs, not 4"),
        (nn.MixtureDensity(2), "such as 6, not 4"),
    ],
)
def test_a_width_that_does_not_fit_is_refused(loss, message):
    with pytest.raises(ConfigError, match=message):
        rows(loss)(np.ones((1, 4)), np.ones((1, 4)))


def test_a_function_is_a_loss_and_never_sees_masked_labels(rng):
    function = rows(lambda y, output: np.sum((output - y) ** 4, axis=-1))
    z, y = rng.normal(size=TAGS.shape), np.where(TAGS, AMOUNTS, np.nan)
    np.testing.assert_allclose(traced(function, z, y, TAGS), np.nansum((z - y) ** 4, axis=-1))
    check_gradient(function, z, y, TAGS, wrt=[0])


def test_an_untraceable_loss_trains_with_its_own_backward(rng):
    class LogCosh(Loss):
        traceable = False
        default_activation = "sigmoid"

        def forward(self, y, output):
            return np.log(np.cosh(output - y)).sum(axis=-1)

        def backward(self, y, output):
            return np.tanh(output - y)

    check_gradient(rows(LogCosh()), rng.normal(size=TAGS.shape), TAGS, wrt=[0])
