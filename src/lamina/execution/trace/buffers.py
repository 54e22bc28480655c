"""What a program reads, checks and writes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.engine import Array, dims, ir
from lamina.engine.primitives import sources
from lamina.engine.rewrites.recognition import Recogniser
from lamina.engine.tensor import Tensor, value_of
from lamina.execution.feed import Field
from lamina.execution.scalars import Scalars
from lamina.network.blueprint import Blueprint


class Check(NamedTuple):
    """A condition on data: `invalid` is NaN where `values` is not what is `expected`, else 0."""

    invalid: ir.Value
    values: ir.Value
    subject: str
    expected: str


class Buffers:
    """Collects what a program reads, checks and writes.

    Args:
        fields: The arrays that the program is given.
        sizes: What stands for "batch" and each free size: a symbol, or a number.
        integers: The fields whose arrays are int64.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        fields: Collection[Field],
        sizes: Mapping[str, dims.Size],
        scalars: Scalars,
        integers: Collection[Field] = (),
    ) -> None:
        self.blueprint, self.fields, self.sizes, self.scalars = blueprint, fields, sizes, scalars
        self.batch, self.integers = sizes["batch"], integers
        self.shapes: dict[Field, dims.Shape] = {}
        self.outputs: dict[str, ir.Value] = {}
        self.writes: list[ir.Write] = []
        self.checks: list[Check] = []
        self.recogniser = Recogniser()

    def read(self, field: Field, shape: Sequence[Any]) -> Any:
        """The array of that field, which must then have this shape; None if it is not given.

        It comes as floats, from which `astype(int)` gets integers back exactly.
        """
        if field not in self.fields:
            return None
        self.shapes[field] = tuple(shape)
        dtype = ir.INT if field in self.integers else ir.FLOAT
        return Tensor(sources.read(field.buffer, 0, tuple(shape), dtype)).astype(float)

    def mask(self, field: Field, shape: Sequence[Any]) -> Any:
        """As `read`, but true wherever the array is not 0."""
        mask = self.read(field, shape)
        if mask is None:
            return None
        self.require_finite(mask, field)
        return mask != 0

    def output(self, name: str, tensor: Array) -> None:
        """As floats, unless it is an output that the network declares to be integers."""
        exact = "int" in self.blueprint.output_types.get(name.removeprefix("y:"), "")
        self.outputs[name] = Tensor.astype(tensor, int).value if exact else value_of(tensor)  # type: ignore[arg-type]

    def require(self, valid: Array | None, values: Array, expected: str, subject: str = "") -> None:
        invalid = values * 0 if valid is None else np.where(valid, 0, np.nan)
        subject = subject or f"the input of {ir.current_layer()}"
        self.checks.append(Check(value_of(invalid), value_of(values), subject, expected))

    def require_finite(self, values: Array, field: Field) -> None:
        self.require(None, values, "a finite number", field.title(self.blueprint))

    def program(self) -> ir.Program:
        writes = [ir.Write(f"out:{name}", 0, value) for name, value in self.outputs.items()]
        sums = [Tensor(check.invalid).sum() for check in self.checks]
        guard = value_of(sum(sums)) if sums else None
        return self.recogniser.finished(ir.Program(self.writes + writes, guard))
