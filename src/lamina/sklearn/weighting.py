"""Sample weights with scikit-learn's meaning: a weight of 2 is the same row twice."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from lamina.errors import DataError, ShapeError

_FEW_KINDS = 64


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


def canonical(x: Any, y: Any, weights: Any, for_folds: bool = False) -> tuple[Any, Any, Any]:
    """Rows and weights that depend only on how much each distinct row weighs in all.

    Small batches would otherwise tell repeated rows from weighted ones, and one order from another.
    A heavy row is split into copies, so that no batch is ruled by it; the rows at most double.
    `for_folds`, a row stays whole unless it is one of few kinds, or its features come with other
    labels too: a model that validated on copies of its own rows would learn them by heart.
    """
    kept = np.flatnonzero(weights)
    keys = (_sparse_keys if sparse.issparse(x) else _dense_keys)(x[kept], y[kept])
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    totals = np.bincount(groups, weights[kept])
    copies = np.maximum(1, np.round(totals / totals.mean())).astype(int)
    if for_folds and len(firsts) > _FEW_KINDS:
        distinct = x[kept[firsts]]
        keys = _dense_keys(distinct, np.zeros(len(distinct)))
        _, kinds, labels = np.unique(keys, return_inverse=True, return_counts=True)
        copies[labels[kinds] == 1] = 1
    elif for_folds:
        copies = np.maximum(copies, np.minimum(totals, _FEW_KINDS).astype(int))
    rows, shares = np.repeat(kept[firsts], copies), np.repeat(totals / copies, copies)
    return x[rows], y[rows], shares / shares.mean()


def _label_bytes(x: Any, y: np.ndarray) -> np.ndarray:
    """Class indices are spelt in the type of `x`, and targets keep their own."""
    labels = np.ascontiguousarray(y, y.dtype if y.dtype.kind == "f" else x.dtype)
    return labels.reshape(len(y), -1).view(np.uint8)


def _dense_keys(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    table = np.hstack([np.ascontiguousarray(x + 0.0).view(np.uint8), _label_bytes(x, y)])
    return table.view(np.dtype((np.void, table.shape[1]))).ravel()


def _sparse_keys(x: Any, y: np.ndarray) -> np.ndarray:
    """Keys that sort as the dense ones would, so that both forms give the same model."""
    x.sum_duplicates()
    x.eliminate_zeros()
    cells = np.empty(x.nnz, [("from_end", ">u8"), ("value", x.dtype)])
    cells["from_end"], cells["value"] = x.shape[1] - x.indices, x.data
    rows = zip(np.split(cells, x.indptr[1:-1]), _label_bytes(x, y), strict=True)
    return np.array([row.tobytes() + bytes(8) + label.tobytes() for row, label in rows], object)
