"""A list of operators with named results, and how it is traced."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lamina.effort import spend
from lamina.engine import Array
from lamina.engine.dims import Shape
from lamina.engine.sizes import LARGEST
from lamina.engine.tensor import tensor
from lamina.errors import ConfigError, LaminaError, ShapeError
from lamina.layers.base import LayerContext
from lamina.layers.operators.constants import manageable
from lamina.layers.operators.registry import PROVIDED, Definition, find

ElementType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip

_MOST_AXES = 16
_MISUSED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
# Integers are held in 64 bits, so these must wrap the narrow ones themselves.
_OVERFLOWING = {"Add", "Sub", "Mul", "Neg", "Abs", "Pow", "Cast", "Sum", "ReduceSum", "CumSum"}


class Step(NamedTuple):
    """One use of an operator.

    Attributes:
        inputs: Their names, with "" for one that is left out. So too `outputs`.
        attributes: A graph among them is a dict of its "inputs", "steps" and "outputs".
        dtype: NumPy's name for the type of the first result.
    """

    operator: str
    opset: int
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    dtype: str

    def reads(self) -> Iterator[str]:
        """Its inputs, and what its graphs use from outside."""
        yield from filter(None, self.inputs)
        for graph in (one for one in self.attributes.values() if isinstance(one, dict)):
            steps = [Step(*step) for step in graph["steps"]]
            own = {*graph["inputs"], *(name for step in steps for name in step.outputs)}
            used = [*(name for step in steps for name in step.reads()), *graph["outputs"]]
            yield from (name for name in used if name not in own)


def definition_of(operator: str, opset: int) -> Definition | None:
    """Few networks have operators, so the table is filled on first use."""
    import lamina.layers.operators.families  # noqa: F401

    return find(operator, opset)


def run_step(step: Step, values: MutableMapping[str, Array], context: LayerContext) -> None:
    """Add the step's results to `values`."""
    spend()
    if (definition := definition_of(step.operator, step.opset)) is None:
        raise ConfigError(f"there is no operator {step.operator}. A newer Lamina may have it.")
    provided = {"context": context, "dtype": step.dtype, "results": len(step.outputs)}
    options = {name: provided[name] for name in PROVIDED & definition.arguments}
    for name, value in step.attributes.items():
        options[name] = _body(value, values, context) if isinstance(value, dict) else value
    operands = [values[name].copy() if name else None for name in step.inputs]
    try:
        made = definition.function(*operands, **options)
        first, *others = made if isinstance(made, list) else [made]
        results = [converted(tensor(first), step.dtype), *others]
    except LaminaError:
        raise
    except _MISUSED as error:
        listed = ", ".join(str(x.shape) for x in operands if x is not None)
        raise ShapeError(f"{step.operator} cannot take inputs of {listed}: {error}") from error
    if any(step.outputs[len(results) :]):
        raise ConfigError(
            f"only the first {len(results)} of {step.operator}'s results can be used."
        )
    _check_shape(results[0].shape, operands)
    if step.operator in _OVERFLOWING and step.dtype in ("int8", "uint8", "int16", "uint16"):
        limits = np.iinfo(step.dtype)
        results[0] = (results[0] - limits.min) % (1 << limits.bits) + limits.min
    values.update((name, y) for name, y in zip(step.outputs, results, strict=False) if name)


def _check_shape(shape: Shape, operands: Sequence[Array | None]) -> None:
    if len(shape) > _MOST_AXES:
        raise ShapeError(f"its result has {len(shape)} axes, and the limit is {_MOST_AXES}.")
    if math.prod(size for size in shape if isinstance(size, int)) > LARGEST:
        raise ShapeError(f"its result, of shape {shape}, fits in no memory.")
    given = {size for x in operands if x is not None for size in x.shape}
    for size in set(shape) - given:
        manageable(size)


def converted(x: Array, dtype: str) -> Array:
    """As floats, integers or booleans."""
    return x.astype(bool if dtype == "bool" else int if "int" in dtype else float)


def _body(
    graph: Mapping[str, Any], outer: MutableMapping[str, Array], context: LayerContext
) -> Callable[..., list[Array]]:
    # A check would apply to a branch that is not taken, and cannot leave a loop.
    context = LayerContext(training=context.training)

    def body(*arguments: Array) -> list[Array]:
        values = ChainMap(dict(zip(graph["inputs"], arguments, strict=True)), outer)
        for step in graph["steps"]:
            run_step(Step(*step), values, context)
        return [values[name] for name in graph["outputs"]]

    return body
