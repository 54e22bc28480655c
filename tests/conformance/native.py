"""Networks declared in Lamina's own way, which the writer must rearrange for DL4J."""

from dataclasses import replace

import numpy as np
from layers.harness import all_cases, has_loss

import lamina as lm

IMAGE, SERIES, VOLUME = lm.Image(5, 6, 2), lm.Series(3, 6), lm.Volume(3, 4, 3, 2)


def _chain(input, *layers, **options):
    return lambda: lm.Sequential(list(layers), input=input, **_OPTIONS | options)


def _graph(inputs, **nodes):
    outputs = [name for name in nodes if name.startswith("out")]
    return lambda: lm.Graph(inputs=inputs, nodes=nodes, outputs=outputs, **_OPTIONS)


_OPTIONS = {"dtype": "float64", "seed": 1, "updater": lm.Adam(0.01, epsilon=1e-3), "bias_init": 0.1}
_OUT = lm.Output(2, loss="mse")
_CONV = lm.Conv2D(3, kernel=(2, 3), activation="tanh")
_CONV1D = lm.Conv1D(4, kernel=2, activation="tanh")
_RNN = lm.SimpleRNN(4)

NETWORKS = {
    "mlp": _chain(4, lm.Dense(5, "tanh", l2=0.1), lm.Output(3), l1=0.01, bias_l2=0.1),
    "lenet": _chain(
        IMAGE, _CONV, lm.MaxPool2D(2), lm.BatchNorm(activation="tanh"), lm.Dense(4), lm.Output(3)
    ),
    "channels-first": _chain(lm.Image(5, 6, 2, channels_first=True), _CONV, lm.Flatten(), _OUT),
    "free-size": _chain(lm.Image(None, None, 2), _CONV, lm.GlobalAvgPool(), _OUT),
    "reshaped": _chain(12, lm.Reshape((2, 3, 2)), _CONV, lm.Reshape((3, 1)), _RNN, _OUT),
    "pixels": _chain(
        IMAGE, lm.ConvTranspose2D(2, 2, 2), lm.Cropping2D(1), lm.SeparableConv2D(2), _OUT
    ),
    "hidden-softmax": _chain(
        lm.Image(5, 6, 2, channels_first=True), lm.Conv2D(3, activation="softmax"), _OUT
    ),
    "volume": _chain(
        VOLUME, lm.ConvTranspose3D(3, 2), lm.ZeroPadding3D(1), lm.Conv3D(2), lm.AvgPool3D(2), _OUT
    ),
    "series": _chain(lm.Series(3), lm.LSTM(4), lm.Dense(3, "tanh"), lm.BatchNorm(), lm.Output(3)),
    "conv1d": _chain(
        SERIES, _CONV1D, lm.MaxPool1D(2, padding=1), lm.Upsampling1D(), lm.GlobalMaxPool(), _OUT
    ),
    "pooled-series": _chain(SERIES, _RNN, lm.GlobalMaxPool(), _OUT),
    "pooled-image": _chain(IMAGE, _CONV, lm.GlobalMaxPool(), _OUT),
    "pooled-volume": _chain(VOLUME, lm.Conv3D(3, 2), lm.GlobalMaxPool(), _OUT),
    "causal": _chain(SERIES, lm.Conv1D(2, 2, padding="causal", dilation=2), _OUT),
    "flattened-series": _chain(SERIES, _CONV1D, lm.Flatten(), _OUT),
    "tokens": _chain(
        lm.Tokens(), lm.Embedding(7, 3), lm.LastTimeStep(lm.Bidirectional(lm.LSTM(2))), _OUT
    ),
    "each-step": _chain(
        lm.Series(12),
        lm.TimeDistributed([lm.Reshape((2, 3, 2)), _CONV, lm.Flatten(), lm.Dense(3)]),
        _RNN,
        _OUT,
    ),
    "repeated": _chain(3, lm.Dense(2), lm.RepeatVector(4), _RNN, _OUT),
    "frozen": _chain(
        4,
        lm.Frozen(lm.Dense(3), backprop=False),
        lm.Dense(3),
        lm.Frozen([lm.Dense(3, "tanh"), lm.Dropout(0.5)]),
        _OUT,
        l2=0.1,
    ),
    "frozen-base": _chain(IMAGE, lm.Frozen([_CONV, lm.BatchNorm(), lm.MaxPool2D(2)]), _OUT),
    "scaled": _chain(4, lm.Dense(3), lm.ScaleBy(2), _OUT),
    "clipped": _chain(
        4,
        lm.Dense(3, constraints=lm.UnitNorm(), updater=lm.Nesterovs(0.1)),
        _OUT,
        gradient_normalization=lm.ClipL2(0.1),
        weight_decay=0.1,
    ),
    "normalized": _chain(
        2,
        _OUT,
        normalizer=lm.MinMax(
            min=(0, -1), max=(2, 3), labels=True, label_min=(1, 1), label_max=(3, 1)
        ),
    ),
    # DL4J takes a deviation of 1e-5 or less for a constant column's, and no range is smaller.
    "at-the-floor": _chain(2, _OUT, normalizer=lm.Standardize(mean=(0, 1), std=(2, 1e-5))),
    "below-the-floor": _chain(2, _OUT, normalizer=lm.Standardize(mean=(0, 1), std=(2, 1e-7))),
    "narrow-range": _chain(2, _OUT, normalizer=lm.MinMax(min=(0, 0), max=(2, 1e-7))),
    "residual": _graph(
        {"x": IMAGE},
        conv=(lm.Conv2D(2, padding="same"), "x"),
        added=(lm.Add(), "conv", "x"),
        both=(lm.Merge(), "added", "conv"),
        some=(lm.Subset(1, 4), "both"),
        out=(_OUT, "some"),
    ),
    "u-net": _graph(
        {"x": lm.Image(None, None, 2)},
        skip=(lm.Conv2D(2, padding="same"), "x"),
        down=(lm.MaxPool2D(2), "skip"),
        up=(lm.Upsampling2D(2), "down"),
        both=(lm.Merge(), "up", "skip"),
        out=(lm.LossLayer("mse"), "both"),
    ),
    "two-heads": _graph(
        {"a": 4, "b": lm.Series(3)},
        rnn=(_RNN, "b"),
        last=(lm.LastStep(), "rnn"),
        both=(lm.Merge(), "a", "last"),
        out=(_OUT, "both"),
        out_steps=(_OUT, "rnn"),
    ),
    "attention": _chain(SERIES, lm.MultiHeadAttention(2, head_size=2), _OUT),
    "local1d": _chain(SERIES, lm.LocallyConnected1D(2, 3, 2, "same", activation="tanh"), _OUT),
}
# That reshape needs its series' length, for which a DL4J file has no place.
LAYER_CASES = {case.name: case for case in all_cases() if case.name != "reshape batch"}


def sandwiched(case):
    """A layer's own case, between a layer that shows the error that it passes back and a loss."""
    net = case.build(**_OPTIONS)
    given, *others = net.inputs.values()
    shape = given.shape
    if not (others or case.x or isinstance(given, lm.Tokens) or isinstance(case.input, dict)):
        kind = lm.Dense if len(shape) < 3 else (lm.Conv2D, lm.Conv3D)[len(shape) > 3]
        first = kind(shape[-1], **({} if kind is lm.Dense else {"kernel": 1}))
        layers = case.layers if isinstance(case.layers, list) else [case.layers]
        if not any(isinstance(layer, lm.Shared) for layer in layers):
            net = replace(case, layers=[first, *layers]).build(**_OPTIONS)
    if has_loss(net):
        return net
    return net.append(
        _OUT if net._network.blueprint.shapes[net.outputs[0]].series else lm.LossLayer("mse")
    )


def batch_for(net, rng):
    """Three examples for each input, and labels for each output that suit any loss."""
    x = {}
    for name, given in net.inputs.items():
        shape = [3, *(size or 6 for size in given.shape.outside)]
        x[name] = (
            rng.integers(0, 7, shape) * 1.0
            if isinstance(given, lm.Tokens)
            else rng.normal(size=shape)
        )
    outputs = net.predict(x)
    outputs = outputs.values() if isinstance(outputs, dict) else [outputs]
    return list(x.values()), [rng.dirichlet(np.ones(y.shape[-1]), y.shape[:-1]) for y in outputs]
