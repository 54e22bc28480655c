"""Safetensors, whole or sharded and in any float type, read straight into their places."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import safetensors

from lamina.errors import FormatError
from lamina.formats.hub.files import Files
from lamina.formats.tensors import entries, from_bfloat16, header_of

WEIGHTS = "model.safetensors"
_INDEX = f"{WEIGHTS}.index.json"

# NumPy lacks the last three, which are read as their bits.
_FLOATS = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "F8_E5M2": "u1",
    "F8_E4M3": "u1",
}
_CHUNK = 1 << 18


class StoredTensor(NamedTuple):
    """A tensor in a file, whose bytes start at `offset`."""

    name: str
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        """Its values, as float32."""
        self.read_into(array := np.empty(self.shape, np.float32))
        return array

    def read_into(self, target: np.ndarray) -> None:
        """Fill an array of its shape, with no second copy of it in memory."""
        if self.dtype not in _FLOATS:
            raise FormatError(
                f"{self.path} holds {self.name} as {self.dtype}. Use a copy of the model that is "
                f"not quantised, with one of {', '.join(_FLOATS)}."
            )
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if target.dtype == _FLOATS[self.dtype] and target.flags.c_contiguous:
                file.readinto(target.data)
                return
            rows = max(1, _CHUNK // math.prod(target.shape[1:]))
            for start in range(0, len(target), rows):
                part = target[start : start + rows]
                stored = np.fromfile(file, _FLOATS[self.dtype], part.size)
                part[...] = _decoded(stored, self.dtype).reshape(part.shape)


def _decoded(stored: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "BF16":
        return from_bfloat16(stored)
    if dtype == "F8_E5M2":  # The upper half of a float16.
        return (stored.astype(np.uint16) << 8).view(np.float16)
    if dtype == "F8_E4M3":  # A float16's sign and lower exponents, with a bias of 7 and not 15.
        bits = stored.astype(np.uint16)
        values = ((bits & 0x80) << 8 | (bits & 0x7F) << 7).view(np.float16) * np.float32(256)
        return np.where(stored & 0x7F == 0x7F, np.nan, values)
    return stored


def stored_tensors(files: Files, folder: str = "") -> dict[str, StoredTensor]:
    """The tensors of the checkpoint in a subfolder (which ends in a slash, or is empty)."""
    if path := files.find(folder + WEIGHTS):
        return _listed(path)
    if not (index := files.find(folder + _INDEX)):
        raise FormatError(
            f"{files} has no {folder}{WEIGHTS}. Lamina reads only safetensors, since a pickle such "
            "as pytorch_model.bin can run code. Convert the weights, or choose another revision."
        )
    try:
        shards = sorted(
            {folder + name for name in json.loads(index.read_bytes())["weight_map"].values()}
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"The {_INDEX} of {files} has no valid weight_map.") from error
    found: dict[str, StoredTensor] = {}
    for shard in shards:
        if not (path := files.find(shard)):
            raise FormatError(f"{files} has no {shard}, which its {_INDEX} lists.")
        found |= _listed(path)
    return found


def write_tensors(file: BinaryIO, tensors: Mapping[str, np.ndarray]) -> None:
    """Write a safetensors file of float32, a tensor at a time. The library would copy them all."""
    file.write(header_of(tensors, {"format": "pt"}, np.float32))
    for array in tensors.values():
        file.write(np.ascontiguousarray(array, "<f4").data)


def _listed(path: Path) -> dict[str, StoredTensor]:
    try:
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
            return {
                name: StoredTensor(name, path, one.offset, one.dtype, one.shape)
                for name, one in entries(file).items()
            }
    except safetensors.SafetensorError as error:
        raise FormatError(
            f"{path} cannot be read as weights ({error}). It may be cut short, or a Git LFS "
            "pointer: fetch it again."
        ) from error
