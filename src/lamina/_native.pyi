"""The extension module, built from native/."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

OPCODES: list[str]
"""The elementwise machine's opcodes, in the order of their numbers."""

class Kernel:
    """One operation at fixed shapes."""

    @property
    def scratch_bytes(self) -> int: ...
    def prepack(self, addresses: Sequence[int], /) -> None:
        """Offer the addresses of the constant operands, with 0 for the others."""

def kernel(
    instruction_set: str,
    name: str,
    itemsize: int,
    threads: int,
    ints: Mapping[str, Sequence[int]],
    reals: Mapping[str, Sequence[float]],
    /,
) -> Kernel: ...
def guard(itemsize: int, /) -> Kernel: ...
def loop(
    body: Routine, count: int, reverse: bool, steps: Sequence[int], scratch_bytes: int, /
) -> Kernel: ...
def host_call(
    function: Callable[[list[bytearray]], Sequence[Any]],
    input_bytes: Sequence[int],
    output_bytes: Sequence[int],
    /,
) -> Kernel:
    """The caller must keep `function` alive."""

class Routine:
    """Kernels in order. An address is a region and a byte offset."""

    def append(
        self, kernel: Kernel, operands: Sequence[tuple[int, int]], scratch: tuple[int, int], /
    ) -> None: ...

class Plan:
    """A routine, its workspaces' bytes, and each buffer's name, dtype, size and whether written."""

    def __init__(
        self,
        routine: Routine,
        workspaces: Sequence[int],
        buffers: Sequence[tuple[str, np.dtype[Any], int, bool]],
        /,
    ) -> None: ...
    def run(self, *buffers: Any) -> bool:
        """False if a guard ended the run."""
    def time(self, *buffers: Any) -> list[float]:
        """Run, and return the seconds of each instruction."""

def instruction_sets() -> list[str]: ...
def measure_peak(instruction_set: str, threads: int, /) -> float: ...

