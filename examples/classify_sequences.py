"""Classify series of unequal length: each digit is the list of its inked pixels."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import lamina as lm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=30)
args = parser.parse_args()

digits = load_digits()
series = [np.column_stack([np.argwhere(image > 2), image[image > 2]]) for image in digits.images]
x, x_test, y, y_test = train_test_split(series, digits.target, random_state=0)
print(f"from {min(map(len, series))} to {max(map(len, series))} steps of (row, column, ink)")

net = lm.Sequential(
    [
        lm.TimeDistributed(lm.Dense(32, activation="relu")),
        lm.Bidirectional(lm.LSTM(32)),
        lm.GlobalMaxPool(),
        lm.Output(10),
    ],
    input=lm.Series(3),
    normalizer=lm.Standardize(),
    updater=lm.Adam(5e-3),
    seed=0,
)
net.fit(x, y, epochs=args.epochs)  # A list of series is padded and masked.
print(f"held-out accuracy: {net.evaluate(x_test, y_test).accuracy:.3f}")
