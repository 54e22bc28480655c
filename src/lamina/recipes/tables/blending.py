"""Weighing and calibrating the ensemble's groups, by their outputs on rows they did not see."""

from dataclasses import dataclass, replace

import numpy as np

from lamina.engine.ops import softmax
from lamina.layers.tabular import Blend
from lamina.recipes.tables.labels import Labels

# Priors, in nats: on equal shares, and on a scale of 1. They decide only where the rows are few.
_EVEN, _UNSCALED = 1.0, 50.0
_STEPS, _LEAST_SHARE, _MOST_VALUES = (0.32, 0.16, 0.08, 0.04, 0.02, 0.01), 1e-6, 100_000


@dataclass(frozen=True)
class Mixture:
    """Each group's share, and a factor on how far outputs lie from the `centre`."""

    shares: np.ndarray
    scale: float
    centre: np.ndarray

    @classmethod
    def fitted(cls, outputs: np.ndarray, labels: Labels) -> "Mixture":
        """The best for `(groups, rows, outputs)`, by a search in ever smaller steps."""
        rows = slice(max(1000, _MOST_VALUES // labels.outputs))
        even = np.full(len(outputs), 1 / len(outputs))
        best = cls(even, 1.0, labels.constant())
        outputs, labels = outputs[:, rows], labels.subset(rows)
        count = labels.weights.sum() ** 2 / np.square(labels.weights).sum()

        def cost(one: Mixture) -> float:
            loss = labels.loss(one.apply(outputs, labels.classifies))
            nats = count * (loss if labels.classifies else np.log(loss + 1e-12) / 2)
            uneven = np.square(one.shares - even).sum()
            return float(nats + _EVEN * uneven + _UNSCALED * (one.scale - 1) ** 2)

        for step in _STEPS:
            while (better := min([best, *best._neighbours(step)], key=cost)) is not best:
                best = better
        return best

    def _neighbours(self, step: float) -> list["Mixture"]:
        found = [replace(self, scale=max(0.0, self.scale + one)) for one in (step, -step)]
        units = np.eye(len(self.shares))
        for giver, share in zip(units, self.shares, strict=True):
            moved = min(step, share - _LEAST_SHARE) * (units[giver == 0] - giver)
            found += [replace(self, shares=self.shares + one) for one in moved if share > 1e-3]
        return found

    def apply(self, outputs: np.ndarray, classes: bool) -> np.ndarray:
        """What `layer` makes of the groups' outputs."""
        z = self.centre + self.scale * (outputs - self.centre)
        if classes:
            return np.asarray(np.log(np.tensordot(self.shares, softmax(z), 1) + 1e-300))
        return np.tensordot(self.shares, z, 1)

    def layer(self, groups: list[int], classes: bool) -> Blend:
        """The same in a network, for groups of these sizes."""
        shift = (1 - self.scale) * self.centre
        shares, scale = self.shares.tolist(), float(self.scale)
        return Blend(tuple(groups), shares, classes=classes, scale=scale, shift=shift.tolist())
