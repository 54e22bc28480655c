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
    @property
    def packing(self) -> tuple[int, str, list[int], bool, int] | None:
        """The fields of `Packing` in native/runtime/kernel.h, if it can take an operand packed."""
    def prepack(self, operand_address: int, packed_address: int, /) -> None: ...
    def expect_packed(self) -> None: ...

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
    def confine(self, rooms: Sequence[tuple[int, int]], /) -> None:
        """Only in builds for the address sanitizer: see native/runtime/routine.h."""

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
def weigh_terms(
    utf32: bytes, kinds: bytes, hashes: object, idf: object, has_characters: bool, most: int, /
) -> bytes:
    """One text's `most` heaviest terms, as pairs of a float32 index and weight."""

def core_count() -> int: ...
def cache_sizes() -> list[int]: ...
def has_bfloat16(instruction_set: str, /) -> bool: ...
def measure_peak(instruction_set: str, threads: int, /) -> float: ...

class memory:
    """The submodule built from native/memory/."""

    class Arena:
        def __init__(self, name: str, /) -> None: ...
        def open(self) -> None: ...
        def close(self) -> None: ...
        def set_limit(self, size: int, /) -> None: ...
        @property
        def handler(self) -> object:
            """The capsule through which NumPy allocates from it."""
        @property
        def on_own_thread(self) -> bool: ...
        @property
        def depth(self) -> int: ...
        @property
        def size(self) -> int: ...
        @property
        def used(self) -> int: ...
        @property
        def spilled(self) -> int: ...

    @staticmethod
    def swap_handler(handler: object) -> object:
        """Sets NumPy's handler for this context (None for its default), and returns the last."""
    @staticmethod
    def name_at(address: int, /) -> str | None: ...
    @staticmethod
    def allocation_count() -> int: ...
    @staticmethod
    def reserved_bytes() -> dict[str, int]: ...
