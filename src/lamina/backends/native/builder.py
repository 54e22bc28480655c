"""Instructions, and the list that lowering adds them to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lamina import _native
from lamina.backends.native.constants import Weights, view_of
from lamina.backends.native.views import Ints, Storage, View, dense
from lamina.engine.ir import Scope

# No machine has this much, and refusing more keeps sizes and offsets within 64 bits.
_MOST_BYTES = 2**52


class Target(NamedTuple):
    """What kernels are built for."""

    dtype: np.dtype[Any]
    instruction_set: str
    threads: int
    precision: str | None


@dataclass(eq=False, slots=True)
class Instruction:
    """A kernel and its operands, in the kernel's order.

    Attributes:
        outputs: The operands that it writes.
        in_place: (output, input) pairs that may be the very same memory.
    """

    name: str
    kernel: _native.Kernel
    operands: Sequence[View | None]
    outputs: Sequence[View]
    scope: Scope
    flops: float = 0
    in_place: Sequence[tuple[View, View]] = ()


class Builder:
    """Collects instructions.

    Attributes:
        scope: Whose work is being added.
        retained: What the kernels point to without owning.
    """

    def __init__(self, target: Target, retained: list[Any]) -> None:
        self.target, self.retained = target, retained
        self.instructions: list[Instruction] = []
        self.scope = Scope("", "forward")

    def temporary(self, shape: Ints, phase: str | None = None, integer: bool = False) -> View:
        size = math.prod(shape)
        if (needed := size * self.target.dtype.itemsize) > _MOST_BYTES:
            raise MemoryError(
                f"An array of shape {shape} needs {needed:,} bytes. Use smaller data."
            )
        return dense(Storage(size, phase or self.scope.phase, integer=integer), 0, shape)

    def constant(self, value: Any, integer: bool = False) -> View:
        """A view of an array that never changes, in the order that it already has in memory."""
        if isinstance(value, Weights):
            self.retained.append(value)
            return value.view
        with np.errstate(over="ignore"):
            view = view_of(np.asarray(value, np.int64 if integer else self.target.dtype))
        self.retained.append(view.storage.array)
        return view

    def contiguous(self, x: View) -> View:
        if x.contiguous:
            return x
        if (array := x.storage.array) is not None and x.size <= array.size:
            return array.contiguous(x)  # type: ignore[no-any-return]
        return self.copy(x, self.temporary(x.shape, integer=x.storage.integer))

    def reshaped(self, x: View, shape: Ints) -> View:
        if view := x.reshaped(shape):
            return view
        x = self.contiguous(x)
        return dense(x.storage, x.offset, shape)

    def copy(self, source: View, destination: View) -> View:
        source = source.broadcast(destination.shape)
        spec = {
            "shape": source.shape,
            "from_strides": source.strides,
            "to_strides": destination.strides,
        }
        self.launch("copy", [source, destination], [destination], spec, flops=0, moved=source)
        return destination

    def zeros(self, shape: Ints, integer: bool = False) -> View:
        return self.copy(self.constant(0, integer), self.temporary(shape, integer=integer))

    def launch(
        self,
        name: str,
        operands: Sequence[View | None],
        outputs: Sequence[View | None],
        ints: Mapping[str, Sequence[int]],
        reals: Mapping[str, Sequence[float]] | None = None,
        flops: float | None = None,
        in_place: Sequence[tuple[View | None, View | None]] = (),
        moved: View | None = None,
    ) -> None:
        """Add a kernel of native/kernels by name, unless it has nothing to write.

        `flops` defaults to one per element of the largest operand. A kernel that only moves
        elements is built for the size of those in `moved`.
        """
        written = [y for y in outputs if y]
        if not any(y.size for y in written):
            return
        dtype, instruction_set, threads, _ = self.target
        itemsize = moved.storage.itemsize(dtype.itemsize) if moved else dtype.itemsize
        kernel = _native.kernel(instruction_set, name, itemsize, threads, ints, reals or {})
        if flops is None:
            flops = max(x.size for x in operands if x)
        if packing := kernel.packing:
            operands = list(operands)
            if (w := operands[packing[0]]) and w.storage.array is not None:
                operands[packing[0]] = w.storage.array.packed(w, kernel, instruction_set)
                kernel.expect_packed()
        for x in operands:
            # Pinned now, a tied table is not given up for its packed form and then unpacked again.
            constant_address(x)
        pairs = [(y, x) for y, x in in_place if y and x and _read_only_as(x, operands)]
        self.instructions.append(
            Instruction(name, kernel, operands, written, self.scope, flops, pairs)
        )

    def kernel(
        self, name: str, ints: Mapping[str, Sequence[int]], reals: Mapping[str, Sequence[float]]
    ) -> _native.Kernel:
        """A kernel to `add`, for a rule that packs its constants itself."""
        dtype, instruction_set, threads, _ = self.target
        return _native.kernel(instruction_set, name, dtype.itemsize, threads, ints, reals)

    def add(
        self,
        name: str,
        kernel: _native.Kernel,
        inputs: Sequence[View | None],
        outputs: Sequence[View],
        flops: float = 0,
    ) -> None:
        """Add a kernel that is already built, and that takes its inputs and then its outputs."""
        operands = [*inputs, *outputs]
        self.instructions.append(Instruction(name, kernel, operands, outputs, self.scope, flops))


def constant_address(x: View | None) -> int:
    """Where a view of a constant begins, or 0 for any other operand."""
    if x is None or (array := x.storage.array) is None:
        return 0
    return int(array.address() + x.offset * array.dtype.itemsize)


def _read_only_as(x: View, operands: Sequence[View | None]) -> bool:
    """Whether `x` is the one operand that reaches its temporary. `stores` checks buffers."""
    if not x.storage.temporary:
        return x.contiguous and operands.count(x) == 1
    return x.fills_storage and sum(other.storage is x.storage for other in operands if other) == 1
