"""Arrays in files: IDX, as MNIST comes in, and NumPy's own formats."""

import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.conversion import IDX_NAME
from lamina.errors import DataError

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
KEY_PAIRS = (("x", "y"), ("X", "y"), ("features", "labels"), ("images", "labels"))


def read_idx(path: str | PathLike[str]) -> np.ndarray:
    """The array in an IDX file, which may be gzipped.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("labels.idx").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 3, 7, 2, 1]))
        >>> lm.data.read_idx("labels.idx").tolist()
        [7, 2, 1]
    """
    import gzip
    import zlib

    try:
        data = Path(path).read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {error}") from error
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in IDX_TYPES:
        raise DataError(f"{path} is not an IDX file.")
    dtype, start = np.dtype(IDX_TYPES[data[2]]), 4 + 4 * data[3]
    shape = [int.from_bytes(data[at : at + 4]) for at in range(4, start, 4)]
    if len(data) != (size := start + math.prod(shape) * dtype.itemsize):
        raise DataError(f"{path} has {len(data):,} bytes, but its header calls for {size:,}.")
    return np.frombuffer(data, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="))


def read_arrays(path: Path, label: str | None = None) -> Batch:
    """The examples in an array file, and their labels if they can be found.

    `label` is their key in a `.npz` file, and otherwise the path of their own file.
    """
    if path.suffix.lower() == ".npz":
        return _from_archive(path, label)
    x = _array(path)
    if path.suffix.lower() == ".npy":
        return Batch(x, _array(Path(label)) if label else None)
    sibling = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    labels = Path(label) if label else sibling if sibling != path and sibling.exists() else None
    return Batch(x[..., np.newaxis] if x.ndim == 3 else x, _array(labels) if labels else None)


def _array(path: Path) -> Any:
    if IDX_NAME.fullmatch(path.name):
        return read_idx(path)
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{path} cannot be read as an array of numbers or text.") from error


def _from_archive(path: Path, label: str | None) -> Batch:
    import zipfile

    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file))
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read as arrays of numbers or text.") from error
    others = [key for key in arrays if key != label]
    pairs = [pair for pair in KEY_PAIRS if pair[0] in arrays]
    x, y = pairs[0] if pairs else (others[0] if len(others) == 1 else "", "")
    if x not in arrays or (label and label not in arrays):
        raise DataError(
            f"{path} holds {', '.join(arrays) or 'nothing'}. "
            f"It needs the examples as 'x', and any labels as {label or 'y'!r}."
        )
    return Batch(arrays[x], arrays.get(label or y), arrays.get("mask"))
