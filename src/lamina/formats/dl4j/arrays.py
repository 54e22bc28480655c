"""ND4J's binary arrays, and the DataSet files that are made of them."""

import math
import os
import struct
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lamina.atomic import replacing
from lamina.data.batch import Batch
from lamina.errors import FormatError
from lamina.formats.dl4j.java_io import DataInput, open_input, text
from lamina.formats.tensors import from_bfloat16

_MAX_RANK = 32
_EMPTY, _UNSIGNED = 1 << 3, 1 << 23
# Allocation mode: how the count of a buffer's elements is stored.
_COUNTS = {"HEAP": "i", "JAVACPP": "i", "DIRECT": "i", "LONG_SHAPE": "q", "MIXED_DATA_TYPES": "q"}
# ND4J's name of a type: NumPy's, and the flag that repeats it among the shape's extras.
_TYPES = {
    "DOUBLE": ("f8", 1 << 14),
    "FLOAT": ("f4", 1 << 13),
    "HALF": ("f2", 1 << 12),
    "LONG": ("i8", 1 << 18),
    "INT": ("i4", 1 << 17),
    "SHORT": ("i2", 1 << 16),
    "BYTE": ("i1", 1 << 15),
    "UINT64": ("u8", 1 << 18 | _UNSIGNED),
    "UINT32": ("u4", 1 << 17 | _UNSIGNED),
    "UINT16": ("u2", 1 << 16 | _UNSIGNED),
    "UBYTE": ("u1", 1 << 15 | _UNSIGNED),
    "BOOL": ("b1", 1 << 19),
}


def read_array(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The array in a file that `Nd4j.saveBinary` or `Nd4j.write` made. bfloat16 becomes float32.

    Example:
        >>> lm.dl4j.write_array("x.bin", [[1.0, 2.0]])
        >>> lm.dl4j.read_array("x.bin")
        array([[1., 2.]])
    """
    with open_input(Path(path)) as stream:
        return next_array(stream)


def write_array(path: str | os.PathLike[str], array: ArrayLike) -> None:
    """Write an array of numbers or booleans so that `Nd4j.readBinary` reads it.

    Args:
        path: The file. An old one is replaced only once the new one is complete.
        array: Of any shape. It keeps its type.
    """
    with replacing(path) as file:
        file.write(array_bytes(array))


def read_dataset(path: str | os.PathLike[str]) -> Batch:
    """The features, labels and masks in a file that `DataSet.save` or `MultiDataSet.save` made.

    Arrays keep DL4J's axis order. A MultiDataSet gives a tuple of arrays in each field, in the
    order of the graph's inputs and outputs, except that a single array stands alone.
    """
    with open_input(Path(path)) as stream:
        # A MultiDataSet starts with a small 32-bit count; a DataSet with flags that are never 0.
        flags = stream.number("B", "the DataSet's flags")
        return _dataset(stream, flags) if flags else _multi_dataset(stream)


def _dataset(stream: DataInput, flags: int) -> Batch:
    x, y, mask, label_mask = (next_array(stream) if flags & bit else None for bit in (1, 2, 8, 16))
    if x is None:
        raise FormatError(f"{stream.place} is not a DataSet with features.")
    if flags & 32:
        note = "its examples' metadata is a Java object, which is never interpreted. It is left out"
        warnings.warn(f"{stream.place}: {note}.", stacklevel=3)
    return Batch(x, x if flags & 4 else y, mask, label_mask)


def _multi_dataset(stream: DataInput) -> Batch:
    counts = [int.from_bytes(stream.read(size, "a count of arrays")) for size in (3, 4, 4, 4)]
    groups: list[list[Any]] = [[next_array(stream) for _ in range(count)] for count in counts]
    for masks in groups[2:]:
        masks[:] = [None if mask.size == 1 and mask.item() == -1 else mask for mask in masks]
    if not groups[0]:
        raise FormatError(f"{stream.place} is not a MultiDataSet with features.")
    return Batch(*(_packed(group) for group in groups))


def _packed(arrays: list[Any]) -> Any:
    if all(array is None for array in arrays):
        return None
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


class Layout(NamedTuple):
    """What comes before an array's values. Strides count elements."""

    shape: list[int]
    strides: list[int]
    is_empty: bool

    @property
    def size(self) -> int:
        return 0 if self.is_empty else math.prod(self.shape)


def next_array(stream: DataInput) -> NDArray[Any]:
    """The stream's next array, as a row-major copy."""
    view = next_values(stream, next_layout(stream))
    return view.astype(view.dtype.newbyteorder("="), order="C")


def next_layout(stream: DataInput) -> Layout:
    """The first half of an array, which tells its size before its values are read."""
    header = _next_buffer(stream, "the array's shape", most=2 * _MAX_RANK + 8)
    rank = int(header[0]) if header.size and header.dtype.kind == "i" else -1
    if not 0 <= rank <= _MAX_RANK or header.size < 2 * rank + 4:
        raise FormatError(f"{stream.place} is damaged: it does not start with an array's shape.")
    shape, strides = header[1 : 1 + 2 * rank].reshape(2, rank).tolist()
    # Only the strides tell the layout: the order letter is often wrong.
    strides = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    return Layout(shape, strides, bool(int(header[1 + 2 * rank]) & _EMPTY) and not stream.remaining)


def next_values(stream: DataInput, layout: Layout) -> NDArray[Any]:
    """The second half of an array, as a view of the file's bytes."""
    shape, strides, is_empty = layout
    if is_empty:
        return np.empty(0, np.float32)
    values = _next_buffer(stream, "the array's values")
    if not layout.size and min(shape) == 0 and math.prod(filter(None, shape)) < 2**31:
        return np.empty(shape, values.dtype)
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if min([0, *shape, *strides]) < 0 or not 0 < layout.size <= values.size or last >= values.size:
        raise FormatError(
            f"{stream.place} is damaged: {values.size:,} values do not fill an array of shape "
            f"{shape} with strides {strides}."
        )
    return np.lib.stride_tricks.as_strided(values, shape, [s * values.itemsize for s in strides])


def _next_buffer(stream: DataInput, what: str, most: float = math.inf) -> NDArray[Any]:
    length = stream.number("H", what)
    mode = length in map(len, _COUNTS) and stream.read(length, what).decode("latin-1")
    if mode not in _COUNTS or (count := stream.number(_COUNTS[str(mode)], what)) > most:
        raise FormatError(f"{stream.place} is not an ND4J array, or is damaged at {what}.")
    kind = stream.text(what)
    if kind == "BFLOAT16":
        halves = np.frombuffer(stream.read(2 * count, what), ">u2")
        return from_bfloat16(halves)
    if kind not in _TYPES:
        raise FormatError(
            f"{stream.place} holds an array of type {kind[:40]!r}, which Lamina does not read. "
            "In Java, save it as uncompressed numbers."
        )
    dtype = np.dtype(f">{_TYPES[kind][0]}")
    return np.frombuffer(stream.read(count * dtype.itemsize, what), dtype)


def array_bytes(array: ArrayLike) -> bytes:
    """An array as `next_array` and ND4J read it."""
    array = np.asarray(array)
    kind = next((kind for kind, (code, _) in _TYPES.items() if code == array.dtype.str[1:]), None)
    if kind is None:
        raise FormatError(f"ND4J has no arrays of type {array.dtype}. Convert it to numbers first.")
    strides = [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
    extras = _TYPES[kind][1] | (0 if array.size else _EMPTY)
    header = [array.ndim, *array.shape, *strides, extras, 1, ord("c")]
    return _buffer_bytes(np.array(header), "LONG") + _buffer_bytes(array, kind)


def _buffer_bytes(values: NDArray[Any], kind: str) -> bytes:
    head = text("MIXED_DATA_TYPES") + struct.pack(">q", values.size) + text(kind)
    return head + values.astype(f">{_TYPES[kind][0]}").tobytes()
