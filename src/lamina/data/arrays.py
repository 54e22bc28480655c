"""Making a dataset of whatever `fit`, `evaluate` and `predict` are given."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lamina.data.batch import Batch, Steps
from lamina.data.conversion import (
    Array,
    cast,
    is_frame,
    is_path,
    is_ray_dataset,
    is_text,
    to_array,
    to_numbers,
)
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples, Stored
from lamina.data.ragged import Ragged, is_ragged
from lamina.data.schema import Schema, are_numerals
from lamina.errors import DataError, ShapeError

# A larger array is converted batch by batch: as floats, images take four times their bytes.
CONVERTED_AT_ONCE = 1 << 24


def from_arrays(
    x: Any, y: Any = None, *, mask: Any = None, label_mask: Any = None, weight: Any = None
) -> Examples:
    """Examples of arrays, or of lists of series, to be split or weighted as a reader's are."""
    return _Converter(None, None, False).examples(Batch(x, y, mask, label_mask, weight))


def as_dataset(
    x: Any,
    y: Any = None,
    mask: Any = None,
    label_mask: Any = None,
    weight: Any = None,
    dtype: DTypeLike | None = None,
    *,
    schema: Schema | None = None,
    labels: bool = True,
    channels_first: bool = False,
    shape: Sequence[int | None] = (),
) -> Dataset:
    """The dataset of `x` and what goes with it.

    Args:
        x: An array, a list of examples (series may differ in length), `Steps`, or a dict of those
            by name; a `Batch`, an iterable of batches or a `Dataset`; a frame or a path.
        y: The labels, as numbers or text. For a table, the name of their column will do.
        mask: `(examples, time)`, 1 where an input step is present.
        label_mask: 1 where a label counts.
        weight: Each example's weight in the loss.
        dtype: What to convert arrays to, other than integer labels. `None` leaves them.
        schema: The model's schema, which then reads raw data and encodes text labels.
        labels: `False` where labels are not needed, so that those in raw data cannot be a fault.
        channels_first: Whether a series is `(features, time)`.
        shape: That of the network's input, which pictures are read to fit if there is no schema.
    """
    if is_ray_dataset(x):
        raise DataError("A Ray Dataset is read by workers: add cluster=lm.Ray(workers=...).")
    if is_path(x) or is_frame(x) or isinstance(x, Dataset) or (schema and schema.accepts(x)):
        x, y = _read(x, y, schema, labels, shape)
    given = Batch(x, y, mask, label_mask, weight)
    extras = {name: one for name, one in vars(given).items() if one is not None and name != "x"}
    if isinstance(x, Examples):
        return _joined(x, extras, _Converter(dtype, schema or x.schema, channels_first))
    converter = _Converter(dtype, schema, channels_first)
    if isinstance(x, Batch):
        return converter.examples(replace(x, **extras))
    if isinstance(x, Dataset) or _is_stream(x):
        if extras:
            raise DataError(
                f"Batches carry their own labels, masks and weights, so {', '.join(extras)} "
                "cannot be given beside them. Put them in each lm.Batch."
            )
        return x if isinstance(x, Dataset) else _Stream(x, converter)
    return converter.examples(given)


def _read(
    x: Any, y: Any, schema: Schema | None, labels: bool, shape: Sequence[int | None]
) -> tuple[Any, Any]:
    """Raw data as a dataset, and the labels that are still to be joined to it."""
    label, y = (y, None) if isinstance(y, str) else (None, y)
    if isinstance(x, Dataset):
        return (x if schema is None else x.encoded_by(schema, labels and y is None)), y
    if schema is not None and schema.accepts(x) and (label is None or schema.knows_labels):
        schema = schema if label is None else schema.with_fields(targets=(label,))
        if y is not None and schema.targets and schema.classes:
            y = _as_names(to_array(y, "y"), schema.classes)
        return schema.load(x, labels and y is None), y
    from lamina.data.sources import read_as_given

    dataset = read_as_given(x, label, shape)
    return (dataset if schema is None else dataset.encoded_by(schema, labels)), y


def _as_names(y: Array, classes: tuple[str, ...]) -> Array:
    """Beside a table whose classes were numerals, such as 3 to 8, numbers are those names."""
    return y.astype(str) if are_numerals(classes) and y.dtype.kind in "iu" and y.ndim == 1 else y


def _is_stream(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return bool(x) and isinstance(x[0], Batch)
    array_like = hasattr(x, "__array__") or hasattr(x, "__dlpack__")
    return isinstance(x, Iterable) and not array_like and not isinstance(x, Mapping | range)


def _joined(examples: Examples, extras: dict[str, Any], converter: "_Converter") -> Examples:
    """`examples` in the right dtype, with the labels, masks or weights given beside them."""
    if isinstance(examples.whole.x, np.ndarray):
        examples = replace(examples, whole=converter.examples(examples.whole).whole)
    if not extras:
        return examples
    more = converter.examples(Batch(np.arange(len(examples)), **extras))
    whole = examples.whole if examples.rows is None else examples.arrays()
    whole = replace(whole, **{name: getattr(more.whole, name) for name in extras})
    schema = examples.schema
    if schema is not None and more.schema is not None:
        schema = schema.with_fields(classes=more.schema.classes)
    return Examples(whole, schema or more.schema)


@dataclass(frozen=True)
class _Converter:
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


class _Stream(Dataset):
    """Users' own batches, which keep their size and order."""

    def __init__(self, source: Iterable[Any], converter: _Converter) -> None:
        self._source = source
        self._converter = converter
        self._used = False

    def batch_count(self, batch_size: int) -> int | None:
        return len(self._source) if isinstance(self._source, Sized) else None

    def batches(
        self,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        skip: int = 0,
    ) -> Iterator[Batch]:
        if self._used and isinstance(self._source, Iterator):
            raise DataError(
                "These batches come from a generator, which can be read only once, and another "
                "pass is needed. Give a list, or an object whose __iter__ starts again."
            )
        self._used = True
        return map(self._as_batch, itertools.islice(self._source, skip, None))

    def _as_batch(self, item: Any) -> Batch:
        if isinstance(item, tuple | list) and len(item) == 2:
            item = Batch(*item)
        if not isinstance(item, Batch):
            raise DataError(
                f"An iterable of data must yield lm.Batch objects, not {type(item).__name__}."
            )
        if all(one is None or _is_numeric_array(one) for one in vars(item).values()):
            return item
        examples = self._converter.examples(item)
        if examples.schema is not self._converter.schema:
            raise DataError(
                "A stream of batches cannot have text labels, as one batch may lack a class. "
                "Give class indices."
            )
        return examples.arrays()


def _is_numeric_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"
