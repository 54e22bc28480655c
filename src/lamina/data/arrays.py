"""Examples made of arrays, lists of series and the like."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lamina.data.batch import Batch, Steps
from lamina.data.conversion import (
    Array,
    cast,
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
    """Examples of arrays, or of lists of series, to be split or weighted as a reader's are."""
    return Converter(None, None, False).examples(Batch(x, y, mask, label_mask, weight))


@dataclass(frozen=True)
class Converter:
    """Turns users' values into the stores that `Examples` holds."""

    dtype: DTypeLike | None
    schema: Schema | None
    channels_first: bool

    def examples(self, given: Batch) -> Examples:
        if given.x is None or (isinstance(given.x, Mapping) and not given.x):
            raise DataError(f"x is {given.x}. Give the examples as an array, or as a dataset.")
        schema, y = self.schema, given.y
        if (
            y is not None
            and not isinstance(y, Mapping | Steps | Stored | Ragged)
            and not is_ragged(y)
        ):
            y = to_array(y, "y")
            if is_text(y):
                if schema is None or schema.classes is None:
                    schema = Schema.of_labels(y)
                y = schema.encode_labels(y)
        fields = vars(given) | {"y": y}
        return Examples(Batch(*(self._store(one, name) for name, one in fields.items())), schema)

    def _store(self, value: Any, name: str) -> Any:
        if value is None or isinstance(value, Stored | Ragged):
            return value
        if isinstance(value, Mapping):
            return {key: self._store(one, f"{name}[{key!r}]") for key, one in value.items()}
        if is_ragged(value):
            dtype = None if name.startswith("y") else self.dtype
            return Ragged(value, name, dtype, self.channels_first)
        if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
            value = value.tolist()
        array = self._stacked(value, name) if isinstance(value, Steps) else to_numbers(value, name)
        if array.ndim == 0:
            raise ShapeError(f"{name} is a single number. Its first axis must count the examples.")
        dtype = None if name.startswith("y") and array.dtype.kind in "iu" else self.dtype
        converts = dtype is not None and array.dtype != dtype
        if isinstance(array, np.memmap) or (converts and array.size > CONVERTED_AT_ONCE):
            return _Converted(array, dtype)
        return cast(array, dtype)

    def _stacked(self, steps: Steps, name: str) -> Array:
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

    array: Array
    dtype: DTypeLike | None

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Array) -> Array:
        return cast(np.asarray(self.array[rows]), self.dtype)
