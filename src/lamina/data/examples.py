"""Datasets whose examples can be fetched by row, and so shuffled and split."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamina.classes import EncodedLabels, codes_of, number_in
from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.data.prefetch import prefetched
from lamina.data.ragged import Ragged, bucket
from lamina.data.schema import ClassNames, Schema
from lamina.errors import ConfigError, DataError, ShapeError

# Series are sorted by length within this many batches: enough to save most of the padding, few
# enough that the batches still change from epoch to epoch.
SORTED_BATCHES = 8


class Stored(ABC):
    """An array that stays outside memory, or in another form, until rows of it are asked for."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False, repr=False)
class Examples(Dataset):
    """What `lm.data`'s readers return. It has a length, and its rows can be shuffled and split.

    Attributes:
        schema: How the examples were made from raw data.
    """

    stores: Batch  # All the examples. A field is an array, `Stored` or `Ragged`, or a dict of them.
    schema: Schema | None = None
    rows: np.ndarray | None = None  # Those of `stores` that belong to this dataset; `None` for all.
    source: Any = None  # The raw data, to be read again under another model's schema.

    def __post_init__(self) -> None:
        sizes = {name: len(store) for name, store in self._named_stores().items()}
        if len(set(sizes.values())) > 1:
            counts = ", ".join(f"{name} has {size}" for name, size in sizes.items())
            raise ShapeError(f"Every array needs one row per example, but {counts}.")

    def __len__(self) -> int:
        return len(next(iter(self._named_stores().values())) if self.rows is None else self.rows)

    def __repr__(self) -> str:
        classes = self.schema.classes if self.schema else None
        return f"<Examples: {len(self)}" + (f", in {len(classes)} classes>" if classes else ">")

    @property
    def labels(self) -> np.ndarray | None:
        """The labels, if there is one array of them. Classes are given by their indices."""
        y = self.stores.y
        if not isinstance(y, np.ndarray | Stored):
            return None
        labels = np.asarray(y[self._rows()])
        return labels.view(EncodedLabels) if self.schema and self.schema.renumbers else labels

    @property
    def is_lazy(self) -> bool:
        """Whether some array is read, decoded or made dense only as its rows are asked for."""
        return any(isinstance(store, Stored) for store in self._named_stores().values())

    @property
    def lengths(self) -> np.ndarray | None:
        """Each example's longest series, if series differ in length."""
        ragged = [store.lengths[self._rows()] for store in self._ragged()]
        return np.max(ragged, axis=0) if ragged else None

    def batch_count(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def batches(
        self,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        skip: int = 0,
    ) -> Iterator[Batch]:
        requests = self.batch_rows(batch_size, shuffle, seed, epoch, skip)
        return (prefetched if self.is_lazy else map)(self._fetcher(), requests)

    def batch_rows(
        self, batch_size: int, shuffle: bool, seed: int, epoch: int, skip: int
    ) -> Iterator[np.ndarray]:
        """The rows of the stores that make each of `batches`."""
        if batch_size < 1:
            raise ConfigError(f"batch_size must be at least 1, not {batch_size}.")
        order, starts = self._rows(), np.arange(0, len(self), batch_size)
        if shuffle:
            random = np.random.default_rng([seed % 2**64, epoch])
            order = random.permutation(order)
            if ragged := self._ragged():
                window = np.arange(len(order)) // (SORTED_BATCHES * batch_size)
                order = order[np.lexsort((ragged[0].lengths[order], window))]
                random.shuffle(starts)
        return (order[start : start + batch_size] for start in map(int, starts[skip:]))

    def arrays(self) -> Batch:
        """All the examples in memory, as one batch."""
        return self._fetcher()(self._rows())

    def subset(self, rows: Any) -> "Examples":
        """The examples that `rows` selects: indices, booleans or a slice. Nothing is copied."""
        return replace(self, rows=self._rows()[rows])

    def split(
        self, share: float = 0.2, seed: int = 0, stratify: bool = True
    ) -> tuple["Examples", "Examples"]:
        """Split at random into the examples to train on and a held-out `share`.

        With `stratify`, and labels that are classes, each class is split in that proportion and
        keeps at least one example to train on.

        Example:
            >>> train, test = lm.data.from_arrays(np.eye(8), [0, 0, 0, 0, 1, 1, 1, 1]).split(0.25)
            >>> test.labels.tolist()
            [0, 1]
        """
        if not 0 < share < 1:
            raise ConfigError(f"The share to hold out must lie between 0 and 1, not {share}.")
        classes = self._classes() if stratify else None
        if classes is None:
            classes = np.zeros(len(self), np.int64)
        _, classes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
        quotas = _apportion(max(1, round(share * len(self))), sizes)
        if not quotas.any():
            raise DataError(f"{len(self)} examples are too few to hold any out.")
        shuffled = np.random.default_rng(seed % 2**64).permutation(len(self))
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        held = np.zeros(len(self), bool)
        held[by_class] = np.arange(len(self)) < np.repeat(np.cumsum(sizes) - sizes + quotas, sizes)
        return self.subset(~held), self.subset(held)

    def class_weights(self) -> dict[Any, float]:
        """Weights for `fit(class_weight=...)` under which every class counts the same in all.

        Example:
            >>> lm.data.from_arrays(np.eye(6), [0, 0, 0, 0, 1, 1]).class_weights()
            {0: 0.75, 1: 1.5}
        """
        classes = self._classes()
        if classes is None:
            raise DataError("Class weights need labels that are classes.")
        found, sizes = np.unique(classes, return_counts=True)
        labels = found.tolist()
        if self.schema and self.schema.classes:
            labels = list(map(codes_of(self.schema.classes).label_of, labels))
        return dict(zip(labels, (len(self) / len(found) / sizes).tolist(), strict=True))

    def encoded_by(self, schema: Schema, labels: bool = True) -> "Examples":
        if self.schema is None or self.schema == schema:
            return self
        stores = self.stores if labels else replace(self.stores, y=None)
        if self.source is not None and not isinstance(schema, ClassNames):
            labelled = stores.y is not None and bool(self.schema.targets and schema.targets)
            again = schema.load(self.source, labelled)
            if not isinstance(again, Examples) or len(again) != len(stores.x):
                raise DataError(
                    "Other rows of this dataset are dropped under the model's columns. "
                    "Give the model the path instead."
                )
            stores = replace(stores, x=again.stores.x)
            if again.stores.y is not None:
                return replace(self, stores=replace(stores, y=again.stores.y), schema=schema)
        return replace(self, stores=stores)._relabelled(schema)

    def _relabelled(self, schema: Schema) -> "Examples":
        names = self.schema.classes if self.schema else None
        if self.schema and not schema.knows_labels:
            schema = schema.with_fields(classes=names, targets=self.schema.targets)
        if names == schema.classes or not (names or schema.renumbers):
            return replace(self, schema=schema)
        if names and schema.classes is None and None not in map(number_in, names):
            return replace(self.with_numbers_for_classes(), schema=schema)
        if names is None:
            return self.with_labels(schema.encode_labels, schema)
        known = np.array(names)
        return self.with_labels(lambda y: schema.encode_labels(known[y.astype(np.int64)]), schema)

    def with_labels(self, change: Callable[[np.ndarray], np.ndarray], schema: Schema) -> "Examples":
        """With `change` applied to the labels of these examples, which `schema` then describes."""

        def changed(y: Any) -> Any:
            if isinstance(y, dict):
                return {name: changed(one) for name, one in y.items()}
            if y is None or isinstance(y, Ragged):
                return y and y.mapped(change)
            own = change(y[self._rows()])
            every = np.zeros((len(y), *own.shape[1:]), own.dtype)
            every[self._rows()] = own
            return every

        return replace(self, stores=replace(self.stores, y=changed(self.stores.y)), schema=schema)

    def with_numbers_for_classes(self) -> "Examples":
        """With the numbers that name the classes as the labels, and no classes."""
        assert self.schema is not None
        numbers = np.array([number_in(name) for name in self.schema.classes or ()])
        schema = self.schema.with_fields(classes=None)
        return self.with_labels(lambda y: numbers[y.astype(np.int64)], schema)

    def _rows(self) -> np.ndarray:
        return np.arange(len(self)) if self.rows is None else self.rows

    def _named_stores(self) -> dict[str, Any]:
        stores: dict[str, Any] = {}
        for field, value in vars(self.stores).items():
            if isinstance(value, dict):
                stores |= {f"{field}[{name!r}]": store for name, store in value.items()}
            else:
                stores[field] = value
        return {name: store for name, store in stores.items() if store is not None}

    def _ragged(self) -> list[Ragged]:
        return [store for store in self._named_stores().values() if isinstance(store, Ragged)]

    def _classes(self) -> np.ndarray | None:
        """Each example's class, where the labels are indices or one-hot rows."""
        y = self.labels
        if y is None or y.ndim > 2:
            return None
        if y.ndim == 2 and y.shape[1] > 1:
            one_hot = np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()
            return np.asarray(y.argmax(axis=1)) if one_hot else None
        named = self.schema is not None and self.schema.classes is not None
        if named or ((y == np.round(y)).all() and 2 * len(np.unique(y)) <= len(y)):
            return np.asarray(y).ravel().astype(np.int64)
        return None

    def _fetcher(self) -> Callable[[np.ndarray], Batch]:
        """The function from rows to their batch, with every choice made ahead of the loop."""
        fetch = self._fetch_padded if self._ragged() else self._plain_fetcher()
        if self.schema is None or self.stores.y is None or not self.schema.renumbers:
            return fetch
        return lambda rows: _marked_as_encoded(fetch(rows))

    def _plain_fetcher(self) -> Callable[[np.ndarray], Batch]:
        x, y, mask, label_mask, weight = map(_taker, vars(self.stores).values())
        return lambda rows: Batch(
            x and x(rows),
            y and y(rows),
            mask and mask(rows),
            label_mask and label_mask(rows),
            weight and weight(rows),
        )

    def _fetch_padded(self, rows: np.ndarray) -> Batch:
        stores = self.stores
        x, mask = self._padded(stores.x, stores.mask, rows)
        y, label_mask = self._padded(stores.y, stores.label_mask, rows)
        return Batch(x, y, mask, label_mask, self._padded(stores.weight, None, rows)[0])

    def _padded(self, store: Any, mask: Any, rows: np.ndarray) -> tuple[Any, Any]:
        """One field's rows, and its mask with any padding marked absent."""
        if isinstance(store, dict):
            given = mask if isinstance(mask, dict) else dict.fromkeys(store, mask)
            pairs = {name: self._padded(one, given.get(name), rows) for name, one in store.items()}
            masks = {name: pair[1] for name, pair in pairs.items() if pair[1] is not None}
            return {name: pair[0] for name, pair in pairs.items()}, masks or None
        if mask is not None:
            mask = self._padded(mask, None, rows)[0]
        if not isinstance(store, Ragged):
            return (None if store is None else store[rows]), mask
        length = store.longest
        if length not in self._fixed_lengths:
            length = min(length, bucket(int(store.lengths[rows].max())))
        present = store.mask(rows, length)
        if mask is not None and mask.shape != present.shape:
            raise ShapeError(
                f"The mask has shape {mask.shape}, but the series are padded to {present.shape}."
            )
        return store.padded(rows, length), present if mask is None else present * mask

    @functools.cached_property
    def _fixed_lengths(self) -> set[int]:
        """Sizes that may be the time axis of an array padded by the user, which series must fit."""
        arrays = [store for store in self._named_stores().values() if isinstance(store, np.ndarray)]
        return {size for array in arrays for size in array.shape[1:]}


def _marked_as_encoded(batch: Batch) -> Batch:
    y = batch.y
    if isinstance(y, dict):
        y = {name: one.view(EncodedLabels) for name, one in y.items()}
    else:
        y = y.view(EncodedLabels)
    return Batch(batch.x, y, batch.mask, batch.label_mask, batch.weight)


def _taker(store: Any) -> Callable[[np.ndarray], Any] | None:
    if store is None:
        return None
    if isinstance(store, dict):
        takers = {name: _taker(one) for name, one in store.items()}
        return lambda rows: {name: take and take(rows) for name, take in takers.items()}
    if isinstance(store, np.ndarray) and store.flags.c_contiguous:
        # Faster than indexing, but it would first copy the whole of a strided array.
        return lambda rows: store.take(rows, 0)
    return lambda rows: store[rows]


def _apportion(total: int, sizes: np.ndarray) -> np.ndarray:
    """Share `total` among groups by largest remainder, never taking a whole group."""
    exact = total * sizes / max(1, sizes.sum())
    quotas = np.minimum(exact.astype(np.int64), sizes - 1)
    open_groups = np.flatnonzero(quotas < sizes - 1)
    neediest = open_groups[np.argsort((quotas - exact)[open_groups], kind="stable")]
    quotas[neediest[: total - quotas.sum()]] += 1
    return np.asarray(quotas)
