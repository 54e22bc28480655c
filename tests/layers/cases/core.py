import numpy as np
from layers.harness import Case

import lamina as lm
from lamina.layers.array_function import ArrayFunction
from lamina.layers.augmenting import RandomAffine, RandomFlip, RandomLight
from lamina.layers.bridges import AsSeries, AsState, PerParameter, StateMember
from lamina.layers.masking import FillMasked, IgnoreMask
from lamina.layers.prepared import FixedSize, Prepared
from lamina.layers.scaling import LayerScale
from lamina.layers.scored_attention import ScoredAttention
from lamina.layers.subgraph import Rescale

SERIES = lm.Series(3)
IMAGE = lm.Image(3, 2, 2)
FIRST = lm.Image(3, 2, 2, channels_first=True)
INNER = lm.Sequential(
    [lm.Dense(3, "tanh"), lm.BatchNorm()], 4, seed=0, normalizer=lm.ImageScaler(max_pixel=2)
)

CASES = [
    Case("dense", lm.Dense(3, "tanh"), 4),
    Case("dense, no bias, one unit", lm.Dense(1, bias=False), 1),
    Case("dense, layer norm", lm.Dense(3, layer_norm=True), 4),
    Case("dense on an image", lm.Dense(3), FIRST),
    Case("dense on a series", lm.Dense(2, "sigmoid"), lm.Series(3, channels_first=True)),
    Case("activation", lm.ActivationLayer("swish"), IMAGE),
    Case("output, classes", lm.Output(3), 4),
    Case("output, flags", lm.Output(2, "sigmoid"), 4),
    Case("output per step", lm.Output(2, loss="mse", loss_weight=0.5), SERIES),
    Case("loss per pixel", lm.LossLayer("cross_entropy"), FIRST),
    Case("batch norm", lm.BatchNorm(), 3),
    Case("batch norm, image, relu", lm.BatchNorm(activation="relu"), IMAGE),
    Case("batch norm, series, fixed", lm.BatchNorm(learned=False, gamma=2, beta=1), SERIES),
    Case("reshape", [lm.Reshape((2, -1, 1)), lm.Flatten(), lm.Dense(2)], FIRST),
    Case("prepared", Prepared(lm.Dense(2), [FixedSize((2, 3, 2)), lm.Flatten()]), FIRST),
    Case("layer scale", LayerScale(), IMAGE),
    Case("rescale", Rescale((1, 2, 3), (2,), (0.5,)), 3),
    Case("dropout", [lm.Dense(4, input_dropout=0.3), lm.Dropout(0.4), lm.Dense(2)], 3),
    Case("noise", [lm.GaussianNoise(0.2), lm.GaussianDropout(0.2), lm.AlphaDropout(0.2)], SERIES),
    Case("spatial dropout", lm.SpatialDropout(0.5), IMAGE),
    Case("weight noise", lm.Dense(3, weight_noise=lm.DropConnect(0.3)), 4),
    Case("simple rnn", lm.SimpleRNN(4), SERIES),
    Case("simple rnn, layer norm", lm.SimpleRNN(4, layer_norm=True), SERIES),
    Case("gru", lm.GRU(2), SERIES),
    Case("gru, reset first", lm.GRU(2, reset_after=False, gate_bias=True), SERIES),
    Case("recurrent dropout", [lm.GRU(2, recurrent_dropout=0.3)], SERIES),
    Case(
        "masked steps filled",
        [FillMasked(), IgnoreMask(PerParameter(lm.Dense(2))), lm.MaskLayer()],
        SERIES,
    ),
    Case(
        "augmentation",
        [
            lm.Conv2D(2, 1),
            RandomFlip(),
            RandomLight((0.5, 2), limits=(-9, 9)),
            RandomAffine(turns=(0, 1)),
        ],
        lm.Image(None, 3, 2),
    ),
    Case(
        "scored attention",
        {"out": (ScoredAttention("concat", scaled=True, causal=True), "a", "a", "a")},
        {"a": SERIES},
    ),
    Case("array function", [ArrayFunction("divide", (None, [1, 2, 4])), AsSeries(False)], 3),
    Case(
        "state taken apart",
        {
            "first": (lm.LastTimeStep(lm.LSTM(2)), "a"),
            "cell": (StateMember(1), "first.state"),
            "swapped": (AsState(), "cell", "first"),
            "second": (lm.LSTM(2), "a", "swapped.state"),
        },
        {"a": SERIES},
    ),
    Case("lstm", lm.LSTM(2), SERIES),
    Case("lstm, peepholes", lm.LSTM(2, peepholes=True), lm.Series(3, channels_first=True)),
    Case("lstm, reset", lm.LSTM(2, masked_state="reset"), SERIES, masked=False),
    Case("lstm, softsign", lm.LSTM(2, "softsign", peepholes=True), SERIES),
    Case("bidirectional", lm.Bidirectional(lm.LSTM(2)), SERIES),
    Case("bidirectional peepholes", lm.Bidirectional(lm.LSTM(2, peepholes=True)), SERIES),
    Case("gru, softsign", lm.Bidirectional(lm.GRU(2, "softsign")), SERIES),
    Case("bidirectional last", lm.Bidirectional(lm.LastTimeStep(lm.GRU(2)), "mul"), SERIES),
    Case("last time step", [lm.LastTimeStep(lm.SimpleRNN(3)), lm.Output(2)], SERIES),
    Case("time distributed", lm.TimeDistributed([lm.Dense(3), lm.BatchNorm()]), SERIES),
    Case("time distributed output", lm.TimeDistributed(lm.Output(2)), lm.Series(FIRST)),
    Case("frozen", [lm.Dense(3), lm.Frozen(lm.Dense(3, "tanh")), lm.Frozen(lm.Output(2))], 2),
    Case(
        "shared",
        [lm.Dense(3, "tanh", name="a"), lm.Shared("a"), lm.Shared("a", transpose=True)],
        3,
    ),
    Case("network as a layer", [INNER, lm.Dense(2)], 4),
    Case("vae", lm.VAE(2, (3,), (3,), "tanh"), 4),
    Case("autoencoder", lm.AutoEncoder(2), 4),
    Case(
        "encoder and decoder",
        {
            "encoder": (lm.Bidirectional(lm.LSTM(1)), "a"),
            "decoder": (lm.LSTM(2), "b", "encoder.state"),
        },
        {"a": SERIES, "b": lm.Series(2)},
        x=lambda rng, n, t: {"a": rng.normal(size=(n, t + 2, 3)), "b": np.ones((n, t, 2))},
    ),
]
