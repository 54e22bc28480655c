"""Usage: results.py FILE.npz. Records what each instruction set computes, to compare systems."""

import itertools
import sys

import numpy as np

import lamina as lm
from lamina import _native
from lamina.backends import native

SAME = {"padding": "same", "activation": "tanh"}
NETWORKS = {
    "dense": (lm.Vector(70), (70,), [lm.Dense(300, "gelu"), lm.Dropout(0.2), lm.Dense(37, "tanh")]),
    "convolutions": (
        lm.Image(16, 16, 3),
        (16, 16, 3),
        [
            lm.Conv2D(64, 3, **SAME),
            lm.Conv2D(64, 3, **SAME),
            lm.BatchNorm(),
            lm.AvgPool2D(2),
            lm.SeparableConv2D(19, 3, **SAME),
            lm.MaxPool2D(2),
        ],
    ),
    "recurrences": (
        lm.Series(5),
        (9, 5),
        [lm.Bidirectional(lm.GRU(21)), lm.LastTimeStep(lm.LSTM(40))],
    ),
    "attention": (
        lm.Tokens(33),
        (33,),
        [lm.Embedding(50, 48), lm.TransformerBlock(4), lm.GlobalAvgPool()],
    ),
}


def results_of(name, dtype):
    kind, shape, layers = NETWORKS[name]
    x = np.random.default_rng(0).integers(50, size=(24, *shape))
    x, y = x if isinstance(kind, lm.Tokens) else x / 25 - 1, np.arange(24) % 3
    updater = lm.Adam(0.001, epsilon=0.001)
    net = lm.Sequential([*layers, lm.Output(3)], kind, updater=updater, dtype=dtype, seed=1)
    yield "loss", net.compute_gradients(x, y)
    yield "gradients", net.gradients.copy()
    for _ in range(3):
        net.step(x, y)
    yield "parameters", net.params
    yield "predictions", net.predictor()(x)


def record(path):
    arrays = {"caches": _native.cache_sizes(), "cores": _native.core_count()}
    cases = native.instruction_sets(), ("float32", "float64"), (1, 3), NETWORKS
    for instruction_set, dtype, threads, name in itertools.product(*cases):
        native.set_instruction_set(instruction_set)
        native.set_threads(threads)
        for what, value in results_of(name, dtype):
            arrays[f"{instruction_set} {dtype} {threads} {name} {what}"] = value
    np.savez(path, **arrays)


if __name__ == "__main__":
    record(sys.argv[1])
