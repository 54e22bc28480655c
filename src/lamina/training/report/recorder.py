"""A run's loss and the size of its updates, in bounded time and memory however long it is."""

from typing import Any

import numpy as np

from lamina.network.blueprint import Blueprint
from lamina.network.slots import Slot
from lamina.training.listeners.base import Model

MOST_POINTS = 400
"""When the curves have this many points, neighbours are merged and the stride doubles."""
_WATCHED = 2048
"""The most weights of one layer whose updates are measured."""


def weights_of(blueprint: Blueprint) -> dict[str, list[Slot]]:
    """Each layer's weights or, if it has none, all its parameters but the statistics."""
    found = {}
    for node in blueprint.nodes:
        learnt = [slot for slot in blueprint.slots_of(node) if not slot.is_statistic]
        if learnt:
            found[node.name] = [slot for slot in learnt if slot.param.role == "weight"] or learnt
    return found


class Recorder:
    """Makes a point of every `stride` updates.

    Args:
        pretraining: Whether the weights that only pretraining changes are being trained.

    Attributes:
        layers: The names of the layers that can be trained.
        points: Rows of the iteration, the mean loss since the last row, and each layer's ratio: the
            mean size of the last update over that of the weights.
        update: The last measured update of the watched weights.
    """

    def __init__(self, blueprint: Blueprint, pretraining: bool = False) -> None:
        random, watched = np.random.default_rng(0), {}
        for name, slots in weights_of(blueprint).items():
            slots = [s for s in slots if not s.param.frozen]
            if slots := [s for s in slots if pretraining or not s.param.pretrain_only]:
                places = np.concatenate([np.arange(s.offset, s.span.stop) for s in slots])
                watched[name] = np.sort(random.choice(places, min(len(places), _WATCHED), False))
        self.layers = list(watched)
        self._places = np.concatenate([np.zeros(0, int), *watched.values()])
        self._starts = np.cumsum([0, *map(len, watched.values())])[:-1]
        self.points: list[list[float]] = []
        self.update = self._before = np.zeros(0)
        self._stride, self._steps, self._loss = 1, 0, 0.0

    def start(self, net: Model) -> None:
        """Note the weights that the next update will be measured against."""
        self._before = net.params[self._places]

    def step(self, net: Model, iteration: int, loss: float) -> None:
        self._steps, self._loss = self._steps + 1, self._loss + loss
        if self._steps == self._stride:
            self._add_point(net, iteration)
        if self._steps + 1 == self._stride:
            self.start(net)

    def _add_point(self, net: Model, iteration: int) -> None:
        self.update = net.params[self._places] - self._before
        change, size = (
            np.add.reduceat(np.abs(values), self._starts, dtype=np.float64)
            for values in (self.update, self._before)
        )
        ratios = change / np.where(size > 0, size, np.nan)
        self.points.append([iteration, self._loss / self._steps, *ratios.tolist()])
        self._steps, self._loss = 0, 0.0
        if len(self.points) == MOST_POINTS:
            pairs = zip(self.points[::2], self.points[1::2], strict=True)
            self.points = [[b[0], (a[1] + b[1]) / 2, *b[2:]] for a, b in pairs]
            self._stride *= 2

    def table(self) -> Any:
        """`points` as an array."""
        return np.array(self.points, np.float64).reshape(-1, 2 + len(self.layers))

    def updates(self) -> dict[str, Any]:
        """`update`, by layer."""
        parts = np.split(self.update, self._starts[1:]) if len(self.update) else []
        return dict(zip(self.layers, parts, strict=False))

    def get_state(self) -> dict[str, Any]:
        return {
            "layers": self.layers,
            "points": self.table(),
            "update": self.update,
            "before": self._before,
            "partial": [self._stride, self._steps, self._loss],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """The curves start afresh if other layers are trained now."""
        if state["layers"] == self.layers and len(state["before"]) == len(self._places):
            self.points = state["points"].tolist()
            self.update, self._before = state["update"], state["before"]
            self._stride, self._steps, self._loss = state["partial"]
