"""A parameter's place in the flat vector, with every option that applies to it resolved."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from lamina.data.conversion import to_numbers
from lamina.engine import Array
from lamina.errors import ConfigError, ShapeError
from lamina.layers.parameters import Declared
from lamina.layers.topology import Node, error_context
from lamina.nn.constraints import Constraint
from lamina.nn.initializers import Initializer
from lamina.nn.schedules import Fixed, Schedule
from lamina.nn.updaters import Adam, Updater

_FIRST_VALUES = {"weight": "xavier", "bias": "zeros", "gain": "ones", "statistic": "zeros"}

# A table with no more elements stays in the cache, where its dense gradient costs little.
_SMALL_TABLE = 1 << 16


@dataclass(frozen=True, eq=False)
class Slot:
    """One parameter of a network.

    Attributes:
        key: Its key in its layer.
        offset: Where it starts in the flat vector.
        place: Where the buffer "gradients" holds its gradient or, for a statistic, its change.
        options: Its layer's options over the network's.
    """

    node: Node
    key: str
    offset: int
    place: int
    param: Declared
    options: Mapping[str, Any]

    @property
    def full_key(self) -> str:
        return f"{self.node.name}_{self.key}"

    @cached_property
    def size(self) -> int:
        return math.prod(self.param.shape)

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)

    @property
    def is_statistic(self) -> bool:
        return self.param.role == "statistic"

    @property
    def is_table(self) -> bool:
        """Whether it is updated by itself, from the rows of its gradient if possible."""
        param = self.param
        return param.lookup and len(param.shape) == 2 and (param.sparse or self.size > _SMALL_TABLE)

    def shaped(self, flat: Array) -> Array:
        """Its stretch of a flat vector, in its own shape; a view, for a NumPy array."""
        return flat.reshape(self.param.shape, order=self.param.order)

    def flattened(self, shaped: Array) -> Array:
        return shaped.reshape(self.size, order=self.param.order)

    def view(self, vector: Array) -> Array:
        return self.shaped(vector[self.span])

    def _by_role(self, name: str) -> Any:
        prefix = {"weight": "", "bias": "bias_"}.get(self.param.role or "")
        return None if prefix is None else self.options.get(prefix + name)

    @cached_property
    def updater(self) -> Updater:
        return Updater.of(self._by_role("updater") or self.options.get("updater") or Adam())

    def _coefficient(self, name: str) -> Schedule | None:
        schedule: Schedule | None = self._by_role(name)
        return None if isinstance(schedule, Fixed) and schedule.constant == 0 else schedule

    @property
    def l1(self) -> Schedule | None:
        return self._coefficient("l1")

    @property
    def l2(self) -> Schedule | None:
        return self._coefficient("l2")

    @property
    def weight_decay(self) -> Any:
        return self._by_role("weight_decay")

    @property
    def constraints(self) -> list[Constraint]:
        kinds = ("all", {"weight": "weights", "bias": "biases"}.get(self.param.role or ""))
        return [
            constraint
            for constraint in self.options.get("constraints", ())
            if (
                not {self.key, self.param.key}.isdisjoint(constraint.on)
                if isinstance(constraint.on, tuple)
                else constraint.on in kinds
            )
        ]

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes that feed one output unit."""
        rank = len(self.param.shape)
        return tuple(range(rank - (rank > 1))) if self.param.axes is None else self.param.axes

    def first_values(self, seed: int) -> Array:
        """They depend on the seed and the parameter's place, and not on the other layers."""
        shape, start = self.param.shape, self.param.init
        if start is None:
            start = self._by_role("init") or _FIRST_VALUES[self.param.role or "weight"]
        with error_context(f"{self.node.label}, parameter {self.key!r}"):
            if not isinstance(start, np.ndarray | list | tuple):
                fans = self.param.fans or (math.prod(shape[:-1] or shape), math.prod(shape[-1:]))
                rng = np.random.default_rng([seed % 2**64, self.node.index, *self.key.encode()])
                start = Initializer.of(start).sample(shape, fans[0], fans[1], rng)
            if np.shape(start) != shape:
                raise ConfigError(f"its first values have shape {np.shape(start)}, not {shape}.")
        return start

    def penalty(self, params: Array, iteration: int, epoch: int) -> float:
        """Its L1, L2 and decay terms, in supervised training."""
        halved = [self.l2, self.weight_decay and self.weight_decay.coefficient]
        if self.param.frozen or self.param.pretrain_only or not (self.l1 or any(halved)):
            return 0.0
        w = params[self.span].astype(np.float64)
        squares = sum(schedule.value(iteration, epoch) for schedule in halved if schedule)
        absolute = self.l1.value(iteration, epoch) if self.l1 else 0.0
        return float(absolute * np.abs(w).sum() + squares * (w * w).sum() / 2)


def leading(slots: Sequence[Slot]) -> list[Slot]:
    """The slots that start a tensor on a device, where each tensor costs time in every step.

    Neighbouring vectors that change alike, such as a bias and batch norm's gain, lie in one.
    """

    def kind(slot: Slot) -> object:
        return (slot.is_statistic, slot.param.frozen) if len(slot.param.shape) == 1 else slot

    return [next(group) for _, group in itertools.groupby(slots, kind)]


def table(slots: Iterable[Slot], vector: Array, prefixed: bool = True) -> dict[str, Array]:
    """Views of a flat vector, by key."""
    return _Table({slot.full_key if prefixed else slot.key: slot.view(vector) for slot in slots})


class _Table(dict[str, Any]):
    """Assigning to a key writes into its view, where a plain dict would quietly lose the values."""

    def __setitem__(self, key: str, values: Any) -> None:
        view, values = self[key], to_numbers(values, key)
        if values.ndim and np.squeeze(values).shape != np.squeeze(view).shape:
            raise ShapeError(f"{key!r} has shape {view.shape}, so it cannot take {values.shape}.")
        view[...] = values.reshape(view.shape) if values.ndim else values

    def update(self, *given: Any, **named: Any) -> None:
        for key, values in dict(*given, **named).items():
            self[key] = values

    def __ior__(self, given: Any) -> Self:  # type: ignore[misc, override]
        self.update(given)
        return self

    def __missing__(self, key: str) -> Any:
        raise KeyError(f"There is no parameter {key!r}. The keys are: {', '.join(self)}.")

    def __reduce__(self) -> Any:
        return dict, (dict(self),)
