"""Reading a safetensors file, in any of its usual float types."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from lamina.errors import FormatError

# NumPy has no bfloat16, which is the upper half of a float32.
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class WeightsFile:
    """A file's tensors. Each is converted when it is taken, and is then dropped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            tensors = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise FormatError(f"{path} cannot be read as weights: {error}") from error
        self._stored: dict[str, Any] = dict(tensors)

    def remaining(self) -> list[str]:
        """The names of the tensors that have not been taken."""
        return sorted(self._stored)

    def take(self, name: str) -> np.ndarray | None:
        """The tensor of this name, if there is one."""
        if (stored := self._stored.pop(name, None)) is None:
            return None
        if stored["dtype"] not in _FLOATS:
            raise FormatError(
                f"{self.path} holds {name} as {stored['dtype']}. Use a copy of the model that is "
                f"not quantised, with one of {', '.join(_FLOATS)}."
            )
        array = np.frombuffer(stored["data"], _FLOATS[stored["dtype"]]).reshape(stored["shape"])
        if stored["dtype"] == "BF16":
            return (array.astype(np.uint32) << 16).view(np.float32)
        return array
