"""The cases that every layer is taken through, on every backend and into every format."""

import importlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import lamina as lm
from lamina.network.inputs import Input


@dataclass(frozen=True)
class Case:
    """A small network around the layers under test.

    `layers` is a layer or a list of them, on `input`. If `input` is a dict, `layers` is one layer
    that reads them all, or a graph's nodes with the output last. `x` and `y` make the inputs and
    labels from `(rng, batch, free size)`, where random numbers will not do. `masked` is False where
    masked padding after a series is meant to change its result, and `differentiable` where the
    gradient is not meant to be the loss's.
    """

    name: str
    layers: Any
    input: Any
    x: Any = None
    y: Any = None
    masked: bool = True
    differentiable: bool = True
    options: dict = field(default_factory=dict)

    def build(self, **options):
        """The network, with the same parameters on every backend, none of them 0 or 1."""
        options = {"seed": 1, "dtype": "float64", **self.options, **options}
        if isinstance(self.input, dict):
            nodes = self.layers
            if not isinstance(nodes, dict):
                nodes = {"out": (nodes, *self.input)}
            net = lm.Graph(self.input, nodes, list(nodes)[-1:], **options)
        else:
            net = lm.Sequential(self.layers, self.input, **options)
        net.params += np.random.default_rng(2).uniform(0.02, 0.2, len(net.params))
        return net

    def inputs(self, batch=4, free=5, seed=3):
        rng = np.random.default_rng(seed)
        if self.x:
            return self.x(rng, batch, free)

        def array(given):
            given = Input.of(given)
            shape = (batch, *(free if size is None else size for size in given.shape.outside))
            return (
                rng.integers(3, size=shape)
                if isinstance(given, lm.Tokens)
                else rng.normal(size=shape)
            )

        if isinstance(self.input, dict):
            return {name: array(given) for name, given in self.input.items()}
        return array(self.input)

    def labels(self, net, x, batch=4, free=5):
        """Labels for a network that has a loss."""
        rng = np.random.default_rng(4)
        if self.y:
            return self.y(rng, batch, free)
        (head,) = net._network.blueprint.heads.values()
        if head.labels is None:
            return None
        y = head.labels.to_inside(rng.uniform(0.1, 0.9, net.predict(x).shape))
        return head.labels.to_outside(y / y.sum(-1, keepdims=True) if head.kind == "classes" else y)


def has_loss(net):
    return bool(net._network.blueprint.heads)


def all_cases():
    files = sorted((Path(__file__).parent / "cases").glob("*.py"))
    return [
        case
        for file in files
        for case in importlib.import_module(f"layers.cases.{file.stem}").CASES
    ]
