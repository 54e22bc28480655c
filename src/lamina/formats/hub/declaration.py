"""What a family makes of a config: a graph, and the table of its weights' names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lamina.layers.base import Layer
from lamina.network.inputs import Input

Tensors = Callable[[np.ndarray], dict[str, np.ndarray]]
"""Gives views of a parameter under the names, and in the shapes, that a checkpoint has them.

Reading fills the views, and exporting writes them out. A name may start with a subfolder.
"""


@dataclass
class Declaration:
    """A graph that ends at its last node.

    Attributes:
        tensors: For each node, the `Tensors` of each of its keys.
        prefix: What the trunk's tensors start with in a checkpoint that has a head.
        unused: Patterns for the stored tensors that the graph does not need.
        kept: Patterns for those that it does not need either, but that an export must hold.
        tied: Stored tensors that only repeat another, with that one's name.
        learning_rate: A rate at which fine-tuning keeps what the weights have learnt.
    """

    inputs: dict[str, Input] = field(default_factory=dict)
    nodes: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    tensors: dict[str, dict[str, Tensors]] = field(default_factory=dict)
    prefix: str = ""
    unused: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    tied: dict[str, str] = field(default_factory=dict)
    learning_rate: float = 1e-4

    @property
    def last(self) -> str:
        return next(reversed(self.nodes))

    def add(self, name: str, layer: Layer, *sources: str, **tensors: Tensors) -> str:
        """Add a node, which by default reads the last, and return its name.

        `tensors` may have keys that the layer lacks, such as a bias that it is without.
        """
        self.nodes[name] = (layer, *(sources or [self.last]))
        self.tensors[name] = tensors
        return name


def tensor(name: str, view: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Tensors:
    """One tensor, which is this view of the parameter."""
    return lambda array: {name: view(array)}


def linear(*names: str, key: str = "", shares: Sequence[int] = ()) -> dict[str, Tensors]:
    """`<key>W` and `<key>b`, from PyTorch's `Linear`s of these names, side by side.

    Their widths are in the proportions of `shares`, or equal.
    """
    bounds = np.cumsum(shares or [1] * len(names))

    def split(suffix: str) -> Tensors:
        def views(array: np.ndarray) -> dict[str, np.ndarray]:
            parts = np.split(array.T, bounds[:-1] * array.shape[-1] // bounds[-1])
            return {f"{name}.{suffix}": part for name, part in zip(names, parts, strict=True)}

        return views

    return {f"{key}W": split("weight"), f"{key}b": split("bias")}


def norm(name: str, key: str = "") -> dict[str, Tensors]:
    """`<key>gamma` and `<key>beta`, from PyTorch's norm of this name."""
    return {f"{key}gamma": tensor(f"{name}.weight"), f"{key}beta": tensor(f"{name}.bias")}
