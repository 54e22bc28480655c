"""Explaining a failed check on data: which value it was, and where."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from lamina.backends.numpy_backend import NumpyBackend
from lamina.engine import dims, ir
from lamina.engine.primitives.sources import READ
from lamina.engine.simplify import simplify
from lamina.errors import DataError
from lamina.execution.compiler import PERSISTENT, BoundCall
from lamina.execution.feed import Feed
from lamina.network.network import Network


class InvalidValueError(DataError):
    """A value that a check refused. Its arguments: what was found, its index, what is needed."""

    @property
    def index(self) -> list[int]:
        """Where the value is, starting with its example. It may be changed in place."""
        return self.args[1]  # type: ignore[no-any-return]

    def __str__(self) -> str:
        found, index, expected = self.args
        return f"{found} at {index}, where it needs {expected}. Fix or remove that example."


@contextmanager
def located_at(rows: Sequence[int] | np.ndarray) -> Iterator[None]:
    """Report an invalid value in a part of the data, which holds these rows, by its row in all."""
    try:
        yield
    except InvalidValueError as error:
        if error.index and error.index[0] < len(rows):
            error.index[0] = int(rows[error.index[0]])
        raise


def counting_from(row: int) -> AbstractContextManager[None]:
    """As `located_at`, for consecutive rows."""
    return located_at(range(row, sys.maxsize))


def check_values(network: Network, call: BoundCall, feed: Feed, buffers: tuple[Any, ...]) -> None:
    """After a guard has failed: raise for the first of the call's checks that does not hold."""
    names = [*PERSISTENT, *(field.buffer for field in feed), "invalid", "values"]
    backend = NumpyBackend(network.blueprint.options.settings())
    for check in call.traced.checks:
        invalid, values = (
            np.empty(dims.bind_shape(v.shape, call.sizes), network.dtype) for v in check[:2]
        )
        writes = [ir.Write("invalid", 0, check[0]), ir.Write("values", 0, check.values)]
        program = simplify(ir.Program(writes))
        # Only what it reads, since the others may have to be unpacked or fetched from a device.
        read = {node.attrs["buffer"] for node in program.nodes if node.op is READ} | {ir.KEY}
        kept = [
            np.asarray(b if n in read else ()) for n, b in zip(PERSISTENT, buffers, strict=True)
        ]
        backend.plan([program], names, call.sizes).run(*kept, *feed.values(), invalid, values)
        if len(bad := np.argwhere(np.isnan(invalid))):
            value = values[tuple(bad[0])]
            found = "NaN" if np.isnan(value) else f"{value:g}"
            more = f" ({len(bad) - 1} more places are wrong too)" if len(bad) > 1 else ""
            if np.isinf(value) and value.dtype == np.float32:
                more += ". A number beyond 3.4e38 overflows to that, unless dtype='float64'"
            raise InvalidValueError(
                f"{check.subject} has {found}", bad[0].tolist(), check.expected + more
            )
