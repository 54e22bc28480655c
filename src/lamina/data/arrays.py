"""Examples made of arrays, lists of series and the like."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lamina.classes import codes_of
from lamina.data.batch import Batch, Steps
from lamina.data.conversion import (
    cast,
    is_sparse,
    is_text,
    to_array,
    to_numbers,
)
from lamina.data.examples import Examples, Stored
from lamina.data.ragged import Ragged, is_ragged
from lamina.data.schema import Schema
from lamina.errors import DataError, ShapeError

# A larger array is converted batch by batch: as floats, images take four times their bytes.
CONVERTED_AT_ONCE = 1 << 24


def from_arrays(
    x: Any, y: Any = None, *, mask: Any = None, label_mask: Any = None, weight: Any = None
) -> Examples:
    """Examples of arrays, or of lists of series, to be split or weighted as a reader's are.

    Args:
        x: One row per example: an array, a SciPy sparse matrix or a list of series.
        y: The labels, as numbers or text.
        mask: `(examples, time)`, 1 where an input step is present.
        label_mask: 1 where a label counts.
        weight: `(examples,)`, each example's weight in the loss.

    Example:
        >>> train, test = lm.data.from_arrays(np.zeros((10, 2)), ["a", "b"] * 5).split(0.2)
        >>> len(train), len(test), test.schema.classes
        (8, 2, ('a', 'b'))
    """
    return Converter().examples(Batch(x, y, mask, label_mask, weight))


@dataclass(frozen=True)
class Converter:
    """Turns users' values into the stores that `Examples` holds.

    Attributes:
        dtype: What to convert inputs, masks and weights to. `None` leaves them, as labels are left.
        schema: The model's, whose classes the labels are encoded by.
        channels_first: Whether a series is `(features, time)`.
        exact: Whether inputs that `dtype` would round stay as they are, to be scaled first.
        class_axes: The axes of an array of class labels: 1, or 2 with a label per step, and so on.
            Labels with one more are rows. `None` if labels cannot be classes.
    """

    dtype: DTypeLike | None = None
    schema: Schema | None = None
    channels_first: bool = False
    exact: bool = False
    class_axes: int | None = 1

    def examples(self, given: Batch) -> Examples:
        if given.x is None or (isinstance(given.x, Mapping) and not given.x):
            raise DataError(f"x is {given.x}. Give the examples as an array, or as a dataset.")
        if isinstance(given.weight, Mapping):
            raise DataError(
                "The weights are one number per example. For classes, use class_weight."
            )
        schema, y = self.schema, given.y
        stored = isinstance(y, Mapping | Steps | Stored | Ragged) or is_sparse(y) or is_ragged(y)
        text = y is not None and not stored and is_text(y := to_array(y, "y"))
        ends = None
        if stored and is_ragged(y) and is_text(to_array(y[0], "y")):
            text, ends = True, np.cumsum([len(one) for one in y])
            y = np.concatenate([to_array(one, "y") for one in y])
        if text:
            if schema is None or schema.classes is None:
                schema = Schema.of_labels(y)
            y = schema.encode_labels(y)
            y = y if ends is None else np.split(y, ends[:-1])
        fields = vars(given) | {"y": y}
        stores = Batch(*(self._store(one, name) for name, one in fields.items()))
        if not text and schema is not None and schema.renumbers:
            stores = replace(stores, y=self._encoded(stores.y, (stores.label_mask, stores.mask)))
        return Examples(stores, schema)

    def _encoded(self, y: Any, masks: tuple[Any, ...]) -> Any:
        """Class indices in place of numbers that name classes. Rows of labels stay as they are."""
        assert self.schema is not None and self.schema.classes is not None
        codes, axes = codes_of(self.schema.classes), self.class_axes
        if y is None or axes is None or not len(y):
            return y
        if isinstance(y, dict):
            return {name: self._encoded(one, masks) for name, one in y.items()}
        if isinstance(y, Ragged):
            return y.mapped(codes.encode) if y.step[axes - 2 :] in ((), (1,)) else y
        shape = y[np.arange(1)].shape
        if len(shape) > axes and shape[1 if self.channels_first else -1] > 1:
            return y
        y = y[np.arange(len(y))] if isinstance(y, Stored) else y
        for mask in (one for m in masks for one in (m.values() if isinstance(m, dict) else [m])):
            if isinstance(mask, np.ndarray) and mask.size == y.size:
                return codes.encode(y, mask.reshape(y.shape) != 0)
        return codes.encode(y)

    def _store(self, value: Any, name: str) -> Any:
        if value is None or isinstance(value, Stored | Ragged):
            return value
        if isinstance(value, Mapping):
            return {key: self._store(one, f"{name}[{key!r}]") for key, one in value.items()}
        if is_sparse(value):
            return _Sparse(value.tocsr())
        if is_ragged(value):
            exact = name.startswith("y") or (self.exact and name.startswith("x"))
            return Ragged(value, name, None if exact else self.dtype, self.channels_first)
        if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
            value = value.tolist()
        array = self._stacked(value, name) if isinstance(value, Steps) else to_numbers(value, name)
        if array.ndim == 0:
            raise ShapeError(f"{name} is a single number. Its first axis must count the examples.")
        rounded = self.dtype is not None and not np.can_cast(array.dtype, self.dtype)
        exact = name.startswith("y") or (self.exact and rounded and name.startswith("x"))
        dtype = None if exact else self.dtype
        converts = dtype is not None and array.dtype != dtype
        if isinstance(array, np.memmap) or (converts and array.size > CONVERTED_AT_ONCE):
            return _Converted(array, dtype)
        return cast(array, dtype)

    def _stacked(self, steps: Steps, name: str) -> np.ndarray:
        arrays = [to_numbers(step, name) for step in steps.arrays]
        shapes = {array.shape for array in arrays}
        if len(shapes) != 1 or shapes == {()}:
            raise ShapeError(
                f"The Steps of {name} need one shape, with the batch first, not {sorted(shapes)}."
            )
        return np.stack(arrays, axis=2 if self.channels_first and arrays[0].ndim == 2 else 1)


@dataclass(frozen=True, eq=False)
class _Converted(Stored):
    """A memory map or large array, read and converted one batch at a time."""

    array: np.ndarray
    dtype: DTypeLike | None

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return cast(np.asarray(self.array[rows]), self.dtype)


@dataclass(frozen=True, eq=False)
class _Sparse(Stored):
    """A SciPy matrix in compressed rows, made dense one batch at a time."""

    matrix: Any

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.matrix[rows].toarray())
