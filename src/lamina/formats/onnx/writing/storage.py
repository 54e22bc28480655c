"""Writing an ONNX model with its constants: in one file or, if they are too large, in two."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from lamina.atomic import replacing
from lamina.formats.onnx.writing.graph import onnx

LARGEST_FILE = 2**31 - 2**24
"""The bytes that a protocol buffer can hold, less room for the constants' names and shapes."""

# Smaller constants stay in the model, where tools look for shapes. Others start on such a border,
# so that a runtime can map them.
_PAGE = 4096


def save(model: Any, constants: Mapping[str, np.ndarray], path: str | os.PathLike[str]) -> None:
    """Past 2 GB the weights go to `<path>.data`. Nothing is replaced until both are complete."""
    size = model.ByteSize() + sum(array.nbytes for array in constants.values())
    external = Path(f"{os.fspath(path)}.data")
    with ExitStack() as files:
        file = files.enter_context(replacing(path))
        data = files.enter_context(replacing(external)) if size > LARGEST_FILE else None
        model.graph.initializer.extend(
            _external(name, array, data, external.name)
            if data and array.nbytes >= _PAGE
            else onnx.numpy_helper.from_array(array, name)
            for name, array in constants.items()
        )
        file.write(model.SerializeToString())
        file.flush()


def _external(name: str, array: np.ndarray, data: IO[bytes], location: str) -> Any:
    data.write(bytes(-data.tell() % _PAGE))
    tensor = onnx.TensorProto(
        name=name,
        dims=array.shape,
        data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
    )
    for key, value in {"location": location, "offset": data.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    data.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return tensor
