"""What all evaluations share: taking in batches, and showing the result."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from lamina.errors import DataError, ShapeError
from lamina.evaluation.display import Table

# A gain of a share below this, over the number of examples, is within reach of chance.
_CHANCE, _MOST_CHANCE = 4, 0.05


class Evaluation(ABC):
    """Metrics over the batches that were added. It prints as a table.

    Attributes:
        loss: The mean loss, which `evaluate` fills in.
        count: The number of examples, or of time steps, that were added and not masked.
    """

    def __init__(self) -> None:
        self.loss: float | None = None
        self.count = 0
        self._width: int | None = None

    @abstractmethod
    def add(self, labels: Any, outputs: Any, mask: Any = None) -> Self:
        """Take in a batch of channels-last outputs. Where `mask` is 0, nothing is looked at."""

    def merge(self, other: Self) -> Self:
        """Take in all that `other` has seen, as if it had been added here."""
        if other._width is not None:
            self._set_width(other._width)
            self._absorb(other)
        if self.count == 0:
            self.loss = other.loss
        elif self.loss is not None and other.loss is not None:
            self.loss += (other.loss - self.loss) * other.count / (self.count + other.count)
        self.count += other.count
        return self

    @abstractmethod
    def scores(self) -> dict[str, float]:
        """The headline metrics, which are cheap enough to log after every epoch."""

    @property
    def baseline(self) -> dict[str, float]:
        """Some metrics of the best constant answer for these labels, which a model has to beat."""
        prefix, figures = "baseline_", self._summary().items()
        return {name.removeprefix(prefix): one for name, one in figures if name.startswith(prefix)}

    @property
    @abstractmethod
    def beats_baseline(self) -> bool:
        """Whether the model is better than that answer in some way."""

    @property
    @abstractmethod
    def verdict(self) -> str | None:
        """A sentence on where the model is no better than that answer; `None` if it is better."""

    def title_of(self, metric: str) -> str:
        """The metric's name as it is shown: with its class, if it is that of one class."""
        return metric

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON. A metric that is undefined is `None`."""
        summary = {"count": self.count, "loss": self.loss, **self._summary(), **self._details()}
        summary |= {"beats_baseline": self.beats_baseline, "verdict": self.verdict}
        return {name: _plain(value) for name, value in summary.items()}

    def __str__(self) -> str:
        verdict = [self.verdict] if self.count and self.verdict else []
        return "\n\n".join([*(table.text() for table in self._all_tables()), *verdict])

    def __repr__(self) -> str:
        scores = self.scores() if self.count else {}
        shown = "".join(f", {self.title_of(name)}={value:.4g}" for name, value in scores.items())
        return f"{type(self).__name__}(count={self.count}{shown})"

    def _repr_html_(self) -> str:
        verdict = f"<p>{self.verdict}</p>" if self.count and self.verdict else ""
        return f"<div>{''.join(table.html() for table in self._all_tables())}{verdict}</div>"

    @abstractmethod
    def _absorb(self, other: Self) -> None: ...

    @abstractmethod
    def _details(self) -> dict[str, Any]: ...

    @abstractmethod
    def _tables(self) -> list[Table]: ...

    def _summary(self) -> dict[str, float]:
        return self.scores()

    def _all_tables(self) -> list[Table]:
        if not self.count:
            return [Table((), [("count", 0)])]
        loss = {} if self.loss is None else {"loss": float(self.loss)}
        summary = {"count": self.count, **loss, **self._summary()}
        rows = [
            (self.title_of(name), value, summary.get(f"baseline_{name}", ""))
            for name, value in summary.items()
            if not (math.isnan(value) or name.startswith("baseline_"))
        ]
        return [Table(("", "model", "baseline"), rows), *self._tables()]

    def _is_lower(self, error: float, baseline: float) -> bool:
        """Whether a loss is below the baseline's by more than chance would put it."""
        return error < baseline * (1 - min(_MOST_CHANCE, _CHANCE / self.count))

    def _set_width(self, width: int) -> None:
        if self._width not in (None, width):
            raise ShapeError(f"These outputs have {width} columns; earlier ones had {self._width}.")
        self._width = width

    def _require_examples(self) -> None:
        if not self.count:
            raise DataError("There is nothing to evaluate: no unmasked examples were added.")


def as_outputs(outputs: Any) -> np.ndarray:
    """`outputs` with a last axis of columns, which a flat array lacks."""
    array = np.asarray(outputs)
    return array.reshape(-1, 1) if array.ndim < 2 else array


def presence(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Booleans of `shape` from a mask over its leading axes, or over all of them."""
    if mask is None:
        return np.ones(shape, bool)
    present = np.asarray(mask) != 0
    try:
        trailing = (1,) * (len(shape) - present.ndim)
        return np.broadcast_to(present.reshape(present.shape + trailing), shape)
    except ValueError:
        raise ShapeError(
            f"A mask of shape {present.shape} does not fit outputs of shape {shape}."
        ) from None


def aligned_rows(labels: Any, outputs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels shaped like the outputs, the outputs, and what is present, as `(rows, columns)`.

    Absent entries hold 0.
    """
    outputs, labels = as_outputs(outputs), np.asarray(labels)
    if labels.dtype.kind not in "biufO":
        raise DataError(f"These labels must be numbers, not {labels.dtype} values.")
    if labels.shape != outputs.shape and (*labels.shape, 1) != outputs.shape:
        raise ShapeError(
            f"Labels of shape {labels.shape} do not fit outputs of shape {outputs.shape}."
        )
    rows = (-1, outputs.shape[-1])
    present = presence(mask, outputs.shape).reshape(rows)
    labels = np.where(present, labels.reshape(rows), 0).astype(np.float64)
    outputs = np.where(present, outputs.reshape(rows), 0)
    require_finite(labels=labels, outputs=outputs)
    return labels, outputs, present


def require_finite(**arrays: np.ndarray) -> None:
    """Refuse NaN and infinity, which would make a metric silently meaningless."""
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise DataError(f"The {name} hold NaN or infinity. Mask or drop those examples.")


def names_for(given: Sequence[str] | None, count: int) -> tuple[str, ...]:
    """The names of `count` classes or columns: those given, or else their numbers."""
    if given is not None and len(given) != count:
        raise ShapeError(f"{len(given)} names were given, but the outputs call for {count}.")
    return tuple(map(str, range(count) if given is None else given))


def ratio(part: Any, total: Any) -> np.ndarray:
    """`part / total`, and 0 where `total` is 0."""
    return np.asarray(part / np.where(total == 0, 1, total))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
