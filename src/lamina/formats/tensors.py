"""What several formats share: the header of a safetensors file, and bfloat16.

The `safetensors` library checks a file. It would copy every array that it reads or writes, and
cannot give bfloat16 to NumPy, so the arrays' bytes are moved without it.
"""

import json
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np


class Entry(NamedTuple):
    """A tensor in a safetensors file, whose bytes start at `offset`. `dtype` is as in "F32"."""

    dtype: str
    shape: tuple[int, ...]
    offset: int


def header_of(
    arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str], dtype: Any = None
) -> bytes:
    """What a file starts with if these arrays follow in order, in `dtype` or else their own."""
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for key, array in arrays.items():
        stored = np.dtype(dtype or array.dtype)
        name = "BOOL" if stored.kind == "b" else f"{stored.kind.upper()}{8 * stored.itemsize}"
        start, end = end, end + array.size * stored.itemsize
        header[key] = {"dtype": name, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def entries(file: BinaryIO) -> dict[str, Entry]:
    """The tensors of a file that the library has checked."""
    length = int.from_bytes(file.read(8), "little")
    return {
        key: Entry(one["dtype"], tuple(one["shape"]), 8 + length + one["data_offsets"][0])
        for key, one in json.loads(file.read(length)).items()
        if key != "__metadata__"
    }


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """The float32 values whose upper halves these 16-bit integers are."""
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
