"""Trains, saves and predicts with only the core dependencies, then prints the instruction sets."""

import tempfile
from pathlib import Path

import numpy as np

import lamina as lm
from lamina.backends import native

NETWORKS = [
    (lm.Vector(5), (5,), [lm.Dense(40, activation="tanh"), lm.Dropout(0.1)]),
    (
        lm.Image(6, 6, 3),
        (6, 6, 3),
        [lm.Conv2D(9, kernel=3, activation="relu"), lm.BatchNorm(), lm.MaxPool2D(2)],
    ),
    (lm.Series(3), (4, 3), [lm.LastTimeStep(lm.LSTM(9))]),
]


def main():
    random = np.random.default_rng(0)
    for kind, shape, layers in NETWORKS:
        y = np.arange(64) % 2
        x = random.normal(size=(64, *shape)) + (4 * y - 2).reshape(-1, *[1] * len(shape))
        net = lm.Sequential([*layers, lm.Output(2)], input=kind, updater=lm.Adam(0.01), seed=1)
        net.fit(x, y, epochs=10, batch_size=16, progress=False)
        assert net.evaluate(x, y).accuracy > 0.95
        with tempfile.TemporaryDirectory() as folder:
            net.save(path := Path(folder, "net.lamina"))
            expected = lm.load(path, backend="numpy").predict(x)
        np.testing.assert_allclose(net.predict(x), expected, atol=1e-5)
    print(*native.instruction_sets())


if __name__ == "__main__":
    main()
