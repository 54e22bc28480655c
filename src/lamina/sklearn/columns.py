"""What an estimator's columns become: numbers with their gaps filled, or a table's features."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from lamina.data import Sheet, table
from lamina.data.conversion import is_frame
from lamina.data.tables.columns import Number
from lamina.data.tables.reader import TableSchema


def is_mixed_frame(x: Any) -> bool:
    """Whether it is a frame with text, categories or dates among its columns."""
    if not is_frame(x):
        return False
    if hasattr(x, "iloc"):
        return any(dtype.kind not in "biuf" for dtype in x.dtypes)
    return not all(dtype.is_numeric() or str(dtype) == "Boolean" for dtype in x.dtypes)


def learn_columns(x: Any, weights: np.ndarray, embed: bool) -> TableSchema | None:
    """The columns of a mixed frame, or of checked numbers. A sparse matrix is taken as it is."""
    if is_frame(x):
        with _quietly():
            schema = table(x, calendar=True, embed=embed).schema
        assert isinstance(schema, TableSchema)
        return schema
    if sparse.issparse(x):
        return None
    shares = ~np.isnan(x) * weights[:, None]
    # Rounded, so that the order of the rows does not show in the last digit.
    means = (np.nan_to_num(x) * shares).sum(axis=0) / shares.sum(axis=0).clip(1e-300)
    gaps = np.isnan(x[weights > 0]).any(axis=0)
    columns = (
        Number(f"x{at}", float(f"{mean:.12g}"), flag=bool(gaps[at]))
        for at, mean in enumerate(means)
    )
    return TableSchema(tuple(columns), fill=True)


def features(x: Any, schema: TableSchema | None) -> Any:
    """The rows that the network takes."""
    if schema is None or sparse.issparse(x):
        return x
    if is_frame(x):
        with _quietly():
            return np.concatenate([one.x for one in schema.load(Sheet(x), False).batches(4096)])
    if len(schema.features) == x.shape[1] and not np.isnan(x).any():
        return x
    return schema.expand(x).astype(x.dtype)


@contextmanager
def _quietly() -> Iterator[None]:
    """Gaps and new categories are ordinary here, and a search would repeat the warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The frame: ")
        yield
