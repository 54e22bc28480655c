"""Sample weights with scikit-learn's meaning: a weight of 2 is the same row twice."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from lamina.errors import DataError, ShapeError


def checked_weights(given: Any, rows: int) -> Any:
    """One weight per row."""
    if given is None or np.isscalar(given):
        given = np.full(rows, 1.0 if given is None else given)
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ShapeError(f"sample_weight has shape {weights.shape}, but X has {rows} rows.")
    if weights.min() < 0 or not weights.any():
        raise DataError("sample_weight needs weights of at least zero, and some above zero.")
    return weights


def canonical(x: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Rows and weights that depend only on how much each distinct row weighs in all.

    Small batches would otherwise tell repeated rows from weighted ones, and one order from another.
    A heavy row is split into copies, so that no batch is ruled by it; the rows at most double.
    """
    kept = np.flatnonzero(weights)
    table = np.ascontiguousarray(np.column_stack([x[kept], y[kept].astype(x.dtype)]))
    as_bytes = table.view(np.dtype((np.void, table.itemsize * table.shape[1]))).ravel()
    _, firsts, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    totals = np.bincount(groups, weights[kept])
    copies = np.maximum(1, np.round(totals / totals.mean())).astype(int)
    rows, shares = np.repeat(kept[firsts], copies), np.repeat(totals / copies, copies)
    return x[rows], y[rows], shares / shares.mean()
