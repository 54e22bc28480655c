"""The spatial layers' values, against JAX's lax and formulas written out with loops."""

import itertools

import jax
import numpy as np
import pytest
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import lamina as lm
from lamina import ConfigError, ShapeError

SHAPES = {1: (9, 4), 2: (6, 7, 4), 3: (4, 5, 6, 4)}


def declared(shape, free=False):
    sizes = [None if free else size for size in shape[:-1]]
    if len(shape) == 2:
        return lm.Series(shape[1], sizes[0])
    return (lm.Image if len(shape) == 3 else lm.Volume)(*sizes, shape[-1])


def network(layers, source):
    net = lm.Sequential(layers, input=source, dtype="float64")
    net.params[:] = np.random.default_rng(1).normal(size=net.params.size)
    return net


def applied(layer, shape=None, free=False):
    """A random batch, the layer's parameters and its output."""
    shape = shape or SHAPES[layer.rank]
    net, x = (
        network([layer], declared(shape, free)),
        np.random.default_rng(0).normal(size=(2, *shape)),
    )
    return x, net[0].param_table, net.predict(x)


def lax_conv(x, w, strides, padding, **options):
    """Channels-last data, and weights as (outputs, inputs, *kernel)."""
    with jax.enable_x64():
        y = lax.conv_general_dilated(np.moveaxis(x, -1, 1), w, strides, padding, **options)
    return np.moveaxis(np.asarray(y), 1, -1)


def close(actual, expected):
    assert_allclose(actual, expected, atol=1e-11, strict=True)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("layer", "strides", "padding", "options"),
    [
        (lm.Conv1D(3, 3, 2, "causal", dilation=2), (2,), [(4, 0)], {"rhs_dilation": (2,)}),
        (lm.Conv1D(3, 2, 1, (1, 3)), (1,), [(1, 3)], {}),
        (lm.Conv2D(3, (4, 5), (2, 3), "same"), (2, 3), "SAME", {}),
        (lm.Conv2D(3, (1, 2), 3, "same"), (3, 3), "SAME", {}),
        (
            lm.Conv2D(6, 2, 1, (1, (0, 2)), groups=2),
            (1, 1),
            [(1, 1), (0, 2)],
            {"feature_group_count": 2},
        ),
        (lm.Conv3D(2, (1, 2, 3), (1, 2, 1)), (1, 2, 1), "VALID", {}),
    ],
)
def test_convolution(layer, strides, padding, options, free):
    x, p, y = applied(layer, free=free)
    assert list(p) == ["b", "W"]
    close(y, lax_conv(x, p["W"], strides, padding, **options) + p["b"])


@pytest.mark.parametrize(
    ("layer", "crop"),
    [
        (lm.ConvTranspose1D(3, 3, 2), np.s_[:, :]),
        (lm.ConvTranspose1D(3, 5, 2, "causal"), np.s_[:, :-3]),
        (lm.ConvTranspose2D(3, (3, 5), 2, "same"), np.s_[:, :-1, 1:-2]),
        (lm.ConvTranspose2D(3, 2, 2, (1, (0, 2)), dilation=2), np.s_[:, 1:-1, :-2]),
        (lm.ConvTranspose3D(1, 2, 2), np.s_[:, :]),
    ],
)
def test_transposed_convolution_adds_a_kernel_for_each_input(layer, crop):
    x, p, y = applied(layer, free=True)
    full = np.zeros((2, *(2 * np.array(x.shape[1:-1]) - 2 + layer.extents), layer.filters))
    for at, tap in itertools.product(np.ndindex(x.shape[1:-1]), np.ndindex(p["W"].shape[2:])):
        full[:, *(2 * np.array(at) + layer.dilation * np.array(tap))] += (
            x[:, *at] @ p["W"][..., *tap]
        )
    close(y, full[crop] + p["b"])


def test_kernel_first_weights():
    x, p, y = applied(lm.Conv1D(3, 2, kernel_first=True))
    close(y, x[:, :-1] @ p["W"][0] + x[:, 1:] @ p["W"][1] + p["b"])
    x, p, y = applied(lm.ConvTranspose3D(3, (1, 1, 2), (1, 1, 2), kernel_first=True))
    close(y[:, :, :, 1::2], x @ p["W"][0, 0, 1].T + p["b"])


@pytest.mark.parametrize(
    "layer",
    [
        lm.Conv2D(6, 3, 2, bias=False, groups=2),
        lm.Conv2D(2, 4, 3, "same", bias=False),
        lm.ConvTranspose2D(2, 3, 2, 1, bias=False),
    ],
)
def test_a_shared_transpose_is_the_adjoint(layer):
    x, _, y = applied(layer)
    net = network([layer, lm.Shared("0", transpose=True)], declared(x.shape[1:]))
    assert np.vdot(x, net.predict(x)) == pytest.approx(np.vdot(y, y))


def test_depthwise_and_separable_convolution():
    x, p, y = applied(lm.DepthwiseConv2D((2, 3), multiplier=2))
    windows = sliding_window_view(x, (2, 3), axis=(1, 2))
    close(y, np.einsum("nhwcab,abcm->nhwcm", windows, p["W"]).reshape(y.shape) + p["b"])
    x, p, y = applied(lm.SeparableConv2D(3, (2, 3), multiplier=2, activation="tanh"))
    z = np.einsum("nhwcab,mcab,ocm->nhwo", windows, p["W"], p["pW"].reshape(3, 4, 2))
    close(y, np.tanh(z + p["b"]))


@pytest.mark.parametrize("column_major", [False, True])
def test_locally_connected(column_major):
    layer = lm.LocallyConnected2D(3, (2, 3), (1, 2), column_major_patches=column_major)
    x, p, y = applied(layer)
    for k in range(15):
        row, column = (k % 5, k // 5) if column_major else divmod(k, 3)
        patch = x[:, row : row + 2, 2 * column : 2 * column + 3].transpose(0, 3, 1, 2)
        close(y[:, k // 3, k % 3], patch.reshape(2, -1) @ p["W"][k] + p["b"])


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("kind", "options", "reduce"),
    [
        ("Max", {}, lambda w: np.nanmax(w, -1)),
        ("Sum", {}, lambda w: np.nansum(w, -1)),
        ("Avg", {}, lambda w: np.nanmean(w, -1)),
        ("Avg", {"count_padding": True}, lambda w: np.nansum(w, -1) / w.shape[-1]),
        ("PNorm", {"p": 3}, lambda w: np.cbrt(np.nansum(abs(w) ** 3, -1))),
    ],
)
def test_pooling_leaves_padding_out(rank, kind, options, reduce):
    x, _, y = applied(getattr(lm, f"{kind}Pool{rank}D")(3, 2, 1, **options))
    padded = np.pad(x, [(0, 0), *[(1, 1)] * rank, (0, 0)], constant_values=np.nan)
    windows = sliding_window_view(padded, [3] * rank, axis=tuple(range(1, rank + 1)))
    close(y, reduce(windows[:, *[slice(None, None, 2)] * rank].reshape(*y.shape, -1)))


def test_poolings_stride_is_its_kernel():
    x, _, y = applied(lm.MaxPool2D((2, 3)))
    close(y, x[:, :, :6].reshape(2, 3, 2, 2, 3, 4).max(axis=(2, 4)))


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (lm.GlobalMaxPool(), lambda x: x.max((1, 2))),
        (lm.GlobalAvgPool(keep_axes=True), lambda x: x.mean((1, 2), keepdims=True)),
        (lm.GlobalSumPool(axes=1), lambda x: x.sum(2)),
        (lm.GlobalPNormPool(3), lambda x: np.cbrt((abs(x) ** 3).sum((1, 2)))),
        (lm.Upsampling2D((2, 3)), lambda x: np.kron(x, np.ones((1, 2, 3, 1)))),
        (lm.ZeroPadding2D((1, (0, 2))), lambda x: np.pad(x, [(0, 0), (1, 1), (0, 2), (0, 0)])),
        (lm.Cropping2D(((1, 0), 2)), lambda x: x[:, 1:, 2:-2]),
        (
            lm.SpaceToDepth(2),
            lambda x: np.concatenate([x[:, i::2, j::2] for i, j in np.ndindex(2, 2)], -1),
        ),
        (
            lm.SpaceToBatch((2, 3)),
            lambda x: np.concatenate([x[:, i::2, j::3] for i, j in np.ndindex(2, 3)]),
        ),
        (
            lm.LocalResponseNorm(3, alpha=0.4, beta=0.6, k=1.5),
            lambda x: x / (1.5 + 0.4 * x**2 @ sum(np.eye(5, k=k) for k in (-1, 0, 1))) ** 0.6,
        ),
    ],
    ids=lambda value: getattr(value, "title", ""),
)
@pytest.mark.parametrize("free", [False, True])
def test_layers_with_a_plain_formula(layer, formula, free):
    x, _, y = applied(layer, (4, 6, 5), free)
    close(y, formula(x))


ALONG_TIME = [
    lm.Conv1D(3, 3),
    lm.Conv1D(3, 2, 2, dilation=2),
    lm.Conv1D(3, 4, 1, "same"),
    lm.Conv1D(3, 3, 2, "same"),
    lm.Conv1D(3, 6, 4, "same"),
    lm.Conv1D(3, 3, 2, "causal"),
    lm.Conv1D(3, 2, 2, (1, 3)),
    lm.ConvTranspose1D(3, 5, 2),
    lm.ConvTranspose1D(3, 3, 2, "same"),
    lm.ConvTranspose1D(3, 2, 3),
    lm.SeparableConv1D(3, 3, 1, 1),
    lm.MaxPool1D(2),
    lm.MaxPool1D(3, 2, "same"),
    lm.AvgPool1D(4, 2, "same"),
    lm.AvgPool1D(3, 1, 1),
    lm.PNormPool1D(3, 1, "causal"),
    lm.Upsampling1D(3),
    lm.ZeroPadding1D((1, 2)),
    lm.Cropping1D((1, 2)),
]


@pytest.mark.parametrize("layer", ALONG_TIME, ids=repr)
def test_a_padded_series_gives_what_it_would_alone(layer, rng):
    lengths, x = np.array([4, 5, 6, 7, 10]), rng.normal(size=(5, 10, 2))
    mask = np.arange(10) < lengths[:, None]
    net = network([layer, lm.GlobalAvgPool()], lm.Series(2))
    together = net.activations(x, mask=mask)
    for row, length in enumerate(lengths):
        alone = net.activations(x[row : row + 1, :length])
        close(together["0"][row, : alone["0"].shape[1]], alone["0"][0])
        close(together["1"][row], alone["1"][0])


@pytest.mark.parametrize(
    ("layer", "reduce"),
    [
        (lm.GlobalMaxPool(), np.max),
        (lm.GlobalAvgPool(), np.mean),
        (lm.GlobalSumPool(), np.sum),
        (lm.GlobalPNormPool(), np.linalg.norm),
    ],
)
def test_global_pooling_leaves_masked_steps_out(layer, reduce, rng):
    x, mask = rng.normal(size=(2, 4, 3)) - 3, np.array([[1, 0, 1, 0], [0, 0, 0, 0]])
    y = network([layer], lm.Series(3)).predict(x, mask=mask)
    close(y, np.stack([reduce(x[0, ::2], axis=0), np.zeros(3)]))


@pytest.mark.parametrize(("loose", "present"), [(False, [1, 0, 0]), (True, [1, 1, 0])])
def test_a_loose_mask_keeps_windows_that_are_partly_masked(loose, present):
    net = network([lm.SumPool1D(2, loose_mask=loose)], lm.Series(1))
    y = net.predict(np.ones((1, 6, 1)), mask=[[1, 1, 1, 0, 0, 0]])
    assert_array_equal(y[0, :, 0] > 0, present)


def test_a_p_norm_of_zeros_has_a_finite_gradient():
    net = network([lm.PNormPool2D(), lm.GlobalPNormPool(), lm.LossLayer("mse")], lm.Image(4, 4, 1))
    assert_array_equal(net.input_gradient(np.zeros((1, 4, 4, 1)), np.ones((1, 1))), 0)


def test_yolo_output_and_loss(rng):
    priors = np.array([[1, 1.5], [2, 0.75]])
    net = network([lm.Yolo2Output(priors.tolist(), coordinate_weight=3)], lm.Image(2, 3, 14))
    x, labels = rng.normal(size=(1, 2, 3, 14)) / 2, np.zeros((1, 2, 3, 6))
    labels[0, 1, 2] = [1.6, 0.9, 2.9, 1.8, 0, 1]
    z = x.reshape(2, 3, 2, 7)
    parts = [
        expit(z[..., :2]),
        priors * np.exp(z[..., 2:4]),
        expit(z[..., 4:5]),
        softmax(z[..., 5:], -1),
    ]
    boxes = np.concatenate(parts, -1)
    close(net.predict(x), boxes.reshape(x.shape))

    def overlap(box):
        x, y, w, h = 2 + box[0], 1 + box[1], *box[2:4]
        shared = (min(x + w / 2, 2.9) - max(x - w / 2, 1.6)) * (
            min(y + h / 2, 1.8) - max(y - h / 2, 0.9)
        )
        return shared / (w * h + 1.3 * 0.9 - shared)

    best = max(boxes[1, 2], key=overlap)
    expected = (
        3 * np.sum((best[:2] - [0.25, 0.35]) ** 2 + (best[2:4] ** 0.5 - np.sqrt([1.3, 0.9])) ** 2)
        + (overlap(best) - best[4]) ** 2
        + np.sum((best[5:] - [0, 1]) ** 2)
        + 0.5 * (np.sum(boxes[..., 4] ** 2) - best[4] ** 2)
    )
    assert net.loss(x, labels) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("layer", "source", "advice"),
    [
        (lm.Conv2D(2), lm.Series(lm.Image(5, 5, 1)), "TimeDistributed"),
        (lm.Conv2D(2), 784, "lm.Image"),
        (lm.MaxPool2D(), lm.Series(3), "1D layer"),
        (lm.Conv1D(2), lm.Tokens(), "Embedding"),
        (lm.Conv2D(2, 7), lm.Image(5, 5, 1), "smaller kernel"),
        (lm.Conv2D(2, groups=2), lm.Image(5, 5, 3), "3 input channels"),
        (lm.LocallyConnected1D(2), lm.Series(3), "free size"),
        (lm.Cropping2D(3), lm.Image(6, 9, 1), "Crop less"),
        (lm.SpaceToDepth(2), lm.Image(5, 4, 1), "Pad or crop"),
        (lm.GlobalMaxPool(), 5, "Leave the layer out"),
        (lm.GlobalMaxPool(axes=3), lm.Image(2, 2, 1), "no axis 3"),
        (lm.Yolo2Output([(1, 1), (2, 2)]), lm.Image(2, 2, 13), r"2 \* \(5 \+ classes\)"),
    ],
)
def test_an_input_that_does_not_fit_gets_the_fix(layer, source, advice):
    with pytest.raises(ShapeError, match=rf"layer 0 \({layer.title}\).*{advice}"):
        lm.Sequential([layer], input=source)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: lm.Conv2D(2, (1, 2, 3)), "each of its 2 axes"),
        (lambda: lm.Conv2D(2, padding="causal"), "for 1D"),
        (lambda: lm.Conv2D(3, groups=2), "3 filters"),
        (lambda: lm.Conv2D(3, stride=0), "stride"),
        (lambda: lm.MaxPool2D(2, padding=2), "only padding"),
        (lambda: lm.GlobalSumPool(axes=(0, 0)), "each axis once"),
    ],
)
def test_options_that_do_not_go_together(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


@pytest.mark.parametrize("layer", [lm.Conv1D(2, 2), lm.GlobalAvgPool(), lm.ZeroPadding1D()])
def test_looking_across_time_cannot_be_streamed(layer):
    with pytest.raises(ConfigError, match="whole series"):
        network([layer], lm.Series(2)).stream()(np.zeros((1, 4, 2)))
