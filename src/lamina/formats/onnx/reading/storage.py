"""Reading an ONNX file and its tensors, which may lie in other files of its folder."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from lamina.errors import FormatError
from lamina.extras import require
from lamina.formats import limits

onnx = require("onnx", "onnx")

_LARGEST_FILE = 2**31
_TYPES = {
    "FLOAT": "float32",
    "DOUBLE": "float64",
    "FLOAT16": "float16",
    "BOOL": "bool",
    **{
        f"{sign}INT{bits}": f"{sign.lower()}int{bits}"
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
}
# Weights of these types are widened as they are read. Nothing computes in them.
_STORED_TYPES = {"INT4": "int8", "UINT4": "uint8"}


def parse(path: Path) -> Any:
    """The file's model, without its external data."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    limits.check_limit(str(path), path.stat().st_size, _LARGEST_FILE, "bytes")
    try:
        return onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise FormatError(
            f"{path} is a damaged or incomplete ONNX file. Use another copy."
        ) from None


def type_name(code: int) -> str:
    """NumPy's name for an element type that Lamina computes in, or else ONNX's, in capitals."""
    name: str = onnx.TensorProto.DataType.Name(code)
    return _TYPES.get(name, name)


def is_supported(dtype: str) -> bool:
    return dtype in _TYPES.values()


def type_code(dtype: str) -> int:
    name = next((key for key, value in _TYPES.items() if value == dtype), dtype)
    return int(onnx.TensorProto.DataType.Value(name))


class Tensors:
    """Turns a model's tensors into arrays, up to the limit on their total size.

    Args:
        path: The model's file, or None if it has none, and so no external data.
    """

    def __init__(self, path: Path | None) -> None:
        self._path, self._elements = path, 0

    def array(self, tensor: Any) -> tuple[np.ndarray | None, str]:
        """The tensor's elements, or None if their type is not supported, and that type."""
        stored = type_name(tensor.data_type)
        dtype = _STORED_TYPES.get(stored, stored)
        if not is_supported(dtype):
            return None, dtype
        if min(tensor.dims, default=0) < 0:
            raise FormatError(f"the tensor {tensor.name!r} has a negative size.")
        self._elements += math.prod(tensor.dims)
        limits.check_limit("it", self._elements, limits.MAX_PARAMETERS, "weights and constants")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            inline = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
            inline.raw_data = self._external(tensor, dtype, packed=stored != dtype)
            tensor = inline
        return np.asarray(onnx.numpy_helper.to_array(tensor), dtype), dtype

    def _external(self, tensor: Any, dtype: str, packed: bool) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, count = entries.get("location", ""), math.prod(tensor.dims)
        length = (count + 1) // 2 if packed else count * np.dtype(dtype).itemsize
        with self._inside_folder(location).open("rb") as file:
            offset = int(entries.get("offset", 0))
            if not 0 <= offset <= file.seek(0, 2) - length:
                raise FormatError(
                    f"its data file {location!r} is too short for {tensor.name!r}. Copy it again."
                )
            file.seek(offset)
            return file.read(length)

    def _inside_folder(self, location: str) -> Path:
        """A cache of downloads links both files into one folder, which then counts too."""
        if self._path is None:
            raise FormatError(f"its weights are in {location!r}, but it has no folder.")
        named, folders = Path(location), (self._path.parent.resolve(), self._path.resolve().parent)
        # On Windows, merely resolving another machine's path would connect to it.
        is_relative = not named.anchor and ".." not in named.parts
        target = (self._path.parent / named).resolve() if is_relative else named
        if not (is_relative and any(map(target.is_relative_to, folders))):
            raise FormatError(
                f"it names the data file {location!r}, which lies outside the model's folder. "
                "Lamina reads external data only from inside it."
            )
        if not target.is_file():
            raise FormatError(f"its weights are in {location!r}. Put that file beside the model.")
        return target
