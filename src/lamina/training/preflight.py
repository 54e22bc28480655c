"""Checking data before the first update, so that an error in it changes nothing."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.ragged import Ragged
from lamina.errors import DataError, ShapeError
from lamina.execution.batching import is_arrays
from lamina.execution.checks import InvalidValueError
from lamina.execution.feed import feed_of, rows_of
from lamina.execution.running import compute
from lamina.execution.tasks import Inspect
from lamina.network.network import Network

# Enough that the calls cost little beside the reading, and few enough to stay in cache.
_ELEMENTS_AT_ONCE = 1 << 18


def check_data(network: Network, data: Dataset, labelled: bool, prefix: str = "") -> None:
    """Raise what any batch would. Data that is read as it goes is checked as it goes."""
    if not is_in_memory(data):
        return
    if not len(data):
        raise DataError(f"{prefix}The data holds no examples.")
    task, done = Inspect(labelled), 0
    try:
        first = feed_of(network.blueprint, next(iter(data.batches(1))), labelled)
        size = max(32, _ELEMENTS_AT_ONCE // sum(array.size for array in first.values()))
        for batch in _in_order(data, size):
            feed = feed_of(network.blueprint, batch, labelled)
            compute(network, task, feed)
            done += rows_of(feed)
    except InvalidValueError as error:
        row = error.index[0] + done
        error.index[0] = row if data.rows is None else int(data.rows[row])
        hint = _naming_hint(network, data) if error.args[0].startswith("y") else ""
        raise DataError(f"{prefix}{error}{hint}") from None
    except ShapeError as error:
        raise _with_given_shapes(network, data, labelled, error, prefix) from None


def _naming_hint(network: Network, data: Examples) -> str:
    """The fix, if the labels have one value for each class, such as 1, 2 and 3."""
    head, *others = network.blueprint.heads.values()
    if others or head.kind == "values" or not head.labels or (labels := data.labels) is None:
        return ""
    if len(np.unique(labels)) != max(2, head.labels[-1]):
        return ""
    return " If the labels name the classes, first set net.schema = lm.data.Schema.of_labels(y)."


def _in_order(data: Examples, size: int) -> Iterator[Batch]:
    """Views where they will do: copying the data costs a fast network a twentieth of an epoch."""
    if data.rows is not None or not is_arrays(data.stores):
        return data.batches(size)
    stores = vars(data.stores).values()
    return (
        Batch(*(None if one is None else one[start : start + size] for one in stores))
        for start in range(0, len(data), size)
    )


def _with_given_shapes(
    network: Network, data: Examples, labelled: bool, error: ShapeError, prefix: str
) -> ShapeError:
    """The same error, with the shapes that users gave rather than those of a batch."""
    try:
        if is_arrays(data.stores):
            feed_of(network.blueprint, data.stores, labelled)
    except ShapeError as restated:
        error = restated
    return ShapeError(f"{prefix}{error}")


def is_in_memory(data: Dataset) -> TypeGuard[Examples]:
    return isinstance(data, Examples) and all(map(_in_memory, vars(data.stores).values()))


def _in_memory(store: Any) -> bool:
    if isinstance(store, Mapping):
        return all(map(_in_memory, store.values()))
    return store is None or type(store) is np.ndarray or isinstance(store, Ragged)
