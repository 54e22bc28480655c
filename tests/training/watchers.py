"""Listeners and networks that the tests of training share."""

import signal

import numpy as np

import lamina as lm


class At(lm.Listener):
    """Does something at the nth update that it sees."""

    def __init__(self, nth, action):
        self.left, self.action = nth, action

    def on_step(self, net, logs):
        self.left -= 1
        return self.action() if self.left == 0 else None


class Keep(lm.Listener):
    """Keeps the logs, and the parameters after each update and epoch."""

    def __init__(self):
        self.steps, self.epochs, self.step_params, self.epoch_params = [], [], [], []

    def on_start(self, net, logs):
        self.start, self.first_params = logs, net.params.copy()

    def on_step(self, net, logs):
        self.steps.append(dict(logs))
        self.step_params.append(net.params.copy())

    def on_epoch(self, net, logs):
        self.epochs.append(dict(logs))
        self.epoch_params.append(net.params.copy())

    def on_end(self, net, logs):
        self.end, self.last_params = logs, net.params.copy()


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def crash():
    raise RuntimeError("power cut")


def small(*hidden, **options):
    layers = [lm.Dense(6, activation="tanh"), *hidden, lm.Output(3)]
    return lm.Sequential(layers, 4, **{"seed": 1, "updater": lm.Adam(0.05), **options})


def table(rows=40, seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, 4))
    return x, x[:, :3].argmax(axis=1)
