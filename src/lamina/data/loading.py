"""Making a dataset of whatever `fit`, `evaluate` and `predict` are given."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lamina.data.arrays import Converter
from lamina.data.batch import Batch, Steps
from lamina.data.conversion import (
    is_frame,
    is_numeric,
    is_path,
    is_ray_dataset,
    is_sparse,
    to_array,
)
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.ragged import is_ragged
from lamina.data.readers.sources import read_as_given
from lamina.data.readers.text import read_by
from lamina.data.schema import Schema, read_by_schema
from lamina.data.texts.corpus import TextExamples, padded_to
from lamina.data.texts.items import holds_texts
from lamina.data.texts.schema import StringSchema
from lamina.errors import DataError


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
    exact: bool = False,
    class_axes: int | None = 1,
    learning: bool = True,
) -> Dataset:
    """The dataset of `x` and what goes with it.

    Args:
        x: An array, a list of examples (series may differ in length), `Steps`, or a dict of those
            by name; a `Batch`, an iterable of batches or a `Dataset`; a frame or a path.
        y: The labels, as numbers or text. For a table, the name of their column will do.
        mask: `(examples, time)`, 1 where an input step is present.
        label_mask: 1 where a label counts.
        weight: Each example's weight in the loss.
        dtype: What to convert arrays to, other than labels. `None` leaves them.
        schema: The model's schema, which then reads raw data and encodes text labels.
        labels: `False` where labels are not needed, so that those in raw data cannot be a fault.
        channels_first: Whether a series is `(features, time)`.
        shape: That of the network's input, which images are read to fit if there is no schema.
        exact: Whether inputs that `dtype` would round stay as they are, to be scaled first.
        class_axes: As for `Converter`.
        learning: Whether a table without a schema may fill its gaps with its own means.
    """
    if is_ray_dataset(x):
        raise DataError("A Ray Dataset is read by workers: add cluster=lm.Ray(workers=...).")
    if isinstance(schema, StringSchema) and isinstance(x, Batch) and holds_texts(x.x):
        beside = vars(Batch(None, y, mask, label_mask, weight))
        x, y, mask, label_mask, weight = (
            own if beside[name] is None else beside[name] for name, own in vars(x).items()
        )
    if isinstance(schema, StringSchema) and not isinstance(x, Dataset) and schema.accepts(x):
        x, y = read_by(schema, x, y, labels, per_token=class_axes == 2)
    elif is_path(x) or is_frame(x) or isinstance(x, Dataset) or (schema and schema.accepts(x)):
        x, y = _read(x, y, schema, labels, shape, learning and labels)
    if isinstance(x, TextExamples) and len(shape) == 1 and shape[0]:
        x = padded_to(x, shape[0])
    if isinstance(y, str):
        raise DataError(f"y is {y!r:.60}, but only a table has named columns. Give the labels.")
    if (
        labels
        and y is None
        and isinstance(x, list | tuple)
        and _is_pair(tuple(x))
        and x[1].ndim < 2
    ):
        raise DataError("x seems to be the pair (x, y). Give them as two arguments.")
    given = Batch(x, y, mask, label_mask, weight)
    extras = {name: one for name, one in vars(given).items() if one is not None and name != "x"}
    converter = Converter(dtype, schema, channels_first, exact, class_axes)
    if isinstance(x, Examples):
        return _joined(x, extras, replace(converter, schema=schema or x.schema))
    if isinstance(x, Batch):
        return converter.examples(replace(x, **extras))
    if isinstance(x, Dataset) or is_stream(x):
        if extras:
            raise DataError(
                f"Batches carry their own labels, masks and weights, so {', '.join(extras)} "
                "cannot be given beside them. Put them in each lm.Batch. If x yields single "
                "examples, give list(x)."
            )
        return x if isinstance(x, Dataset) else _BatchStream(x, converter)
    return converter.examples(given)


def batch_of(arrays: Sequence[Any]) -> Batch:
    """`(x, y)` or `(x, y, weights)` as a batch."""
    return Batch(**dict(zip(("x", "y", "weight"), arrays, strict=False)))


@read_by_schema.register
def _read_by_schema(schema: Schema, x: Any, y: Any) -> Dataset:
    return as_dataset(x, y, schema=schema, class_axes=_class_axes(schema, y))


def _class_axes(schema: Schema, y: Any) -> int | None:
    """With no network to tell: each label is a class, unless they are rows of probabilities."""
    if y is None or not schema.renumbers or isinstance(y, Mapping | Steps | str) or is_sparse(y):
        return 1
    uneven = is_ragged(y)
    labels = to_array(y[0] if uneven else y, "y")
    if is_numeric(labels) and labels.ndim > 1 and labels.min(initial=0) >= 0:
        for axis in -1, 0 if uneven else 1:
            wide = labels.shape[axis] >= len(schema.classes or ())
            if wide and (labels.sum(axis) < 1.001).all():
                return None
    return uneven + labels.ndim


def _read(
    x: Any, y: Any, schema: Schema | None, labels: bool, shape: Sequence[int | None], learning: bool
) -> tuple[Any, Any]:
    """Raw data as a dataset, and the labels that are still to be joined to it."""
    label, y = (y, None) if isinstance(y, str) else (None, y)
    if isinstance(x, Dataset):
        return (x if schema is None else x.encoded_by(schema, labels and y is None)), y
    if schema is not None and schema.accepts(x) and (label is None or schema.knows_labels):
        schema = schema if label is None else schema.with_fields(targets=(label,))
        return schema.load(x, labels and y is None), y
    dataset = read_as_given(x, label, shape, trained=not learning)
    return (dataset if schema is None else dataset.encoded_by(schema, labels)), y


def is_stream(x: Any) -> bool:
    """Whether `x` yields batches, rather than being or listing examples."""
    if isinstance(x, list | tuple):
        return bool(x) and (isinstance(x[0], Batch) or _is_pair(x[0]))
    array_like = hasattr(x, "__array__") or hasattr(x, "__dlpack__") or is_sparse(x)
    return isinstance(x, Iterable) and not array_like and not isinstance(x, Mapping | range)


def _is_pair(item: Any) -> bool:
    """Whether it is `(x, y)`, or that and weights. The steps of a series would share a shape."""
    if not isinstance(item, tuple) or len(item) not in (2, 3):
        return False
    x, y = (getattr(one, "shape", ()) for one in item[:2])
    return len(x) > 1 and x != y and x[:1] == y[:1]


def _joined(examples: Examples, extras: dict[str, Any], converter: Converter) -> Examples:
    """`examples` in the right dtype, with the labels, masks or weights given beside them."""
    if examples.schema is None and converter.schema is not None and converter.schema.renumbers:
        examples = replace(converter.examples(examples.stores), rows=examples.rows)
    elif isinstance(examples.stores.x, np.ndarray | dict):
        # Under a schema of their own, the labels are encoded already.
        converted = replace(converter, schema=None).examples(examples.stores)
        examples = replace(examples, stores=converted.stores)
    if not extras:
        return examples
    more = replace(converter, dtype=None).examples(Batch(np.arange(len(examples)), **extras))
    stores = examples.stores if examples.rows is None else examples.arrays()
    stores = replace(stores, **{name: getattr(more.stores, name) for name in extras})
    schema = examples.schema
    if schema is not None and more.schema is not None:
        schema = schema.with_fields(classes=more.schema.classes)
    return Examples(stores, schema or more.schema)


class _BatchStream(Dataset):
    """Users' own batches, which keep their size and order."""

    def __init__(self, source: Iterable[Any], converter: Converter) -> None:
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
        if isinstance(item, tuple | list) and len(item) in (2, 3):
            item = batch_of(item)
        if not isinstance(item, Batch):
            raise DataError(
                f"An iterable of data must yield lm.Batch objects or (x, y) pairs, "
                f"not {type(item).__name__}."
            )
        if np.isscalar(item.y):
            raise DataError(
                "An iterable of data must yield batches, but this yields single examples. "
                "Give them as two arrays, x and y."
            )
        if all(one is None or is_numeric(one) for one in vars(item).values()):
            return item
        if isinstance(schema := self._converter.schema, StringSchema) and holds_texts(item.x):
            return self._of_texts(item, schema)
        examples = self._converter.examples(item)
        if examples.schema is not self._converter.schema:
            raise DataError(
                "A stream of batches cannot have text labels, as one batch may lack a class. "
                "Name the classes first: net.schema = lm.data.Schema.of_labels(names)."
            )
        return examples.arrays()

    def _of_texts(self, item: Batch, schema: StringSchema) -> Batch:
        examples = as_dataset(item, schema=schema, class_axes=self._converter.class_axes)
        assert isinstance(examples, Examples) and examples.schema is not None
        if examples.schema.classes != schema.classes:
            raise DataError(
                "A stream of batches cannot have text labels, as one batch may lack a class. "
                "Name the classes first: net.schema = net.schema.with_fields(classes=names)."
            )
        return examples.arrays()
