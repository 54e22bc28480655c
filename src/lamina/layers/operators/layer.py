"""The layers of a graph that was imported from ONNX."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError, DataError, ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.operators.constants import traced
from lamina.layers.operators.matching import pinned
from lamina.layers.operators.steps import ElementType, Step, converted, run_step
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal
from lamina.layers.topology import applied
from lamina.layers.wrappers import unwrapped
from lamina.validation import Coerce, Natural

CHANNELS_FIRST = frozenset(
    {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "BatchNormalization", "LRN"}
    | {"InstanceNormalization", "GroupNormalization", "DepthToSpace", "SpaceToDepth"}
    | {"AveragePool", "MaxPool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"}
)
"""The operators whose inputs and results have their channels on axis 1."""

REARRANGING = frozenset({"Transpose", "Reshape", "MatMul", "Einsum", "LSTM", "GRU", "RNN"})
"""Those whose results do not have their channels where their inputs do."""


@dataclass(frozen=True)
class _Results(Signal):
    """A signal whose `value` is the first of a node's results."""

    others: tuple[Array, ...] = ()


class Operand(NamedTuple):
    """What an `Operator` takes from one of its sources.

    Attributes:
        name: What the steps call it.
        result: Which of the source's results it is.
        batch: For a network's input, the batch size if the steps work for only one, or 0 if they
            take the one example as the whole array.
    """

    name: str
    dtype: str
    result: int = 0
    batch: int | None = None

    def of(self, signal: Signal) -> Array:
        if signal.mask is not None:
            raise DataError(
                "An imported ONNX graph cannot skip masked steps or padding. Give it series of one "
                "length, with the model's own mask as an input if it has one."
            )
        others = signal.others if isinstance(signal, _Results) else ()
        if self.result > len(others):
            raise ConfigError(f"it reads {self.name!r}, which its source does not give.")
        x = others[self.result - 1] if self.result else signal.value
        x = x if self.result else signal.shape.to_outside(x)
        if self.batch is not None:
            x = pinned(x[:1] if self.batch == 0 else x, {0: self.batch or 1})
            # Shapes may be inferred with a stand-in for the batch size.
            x = x if x.shape[0] == (self.batch or 1) else np.repeat(x[:1], self.batch, 0)
        return converted(x[0] if self.batch == 0 else x, self.dtype)


class Weight(NamedTuple):
    """A learned initializer. `lookup` is as for `Param`."""

    shape: tuple[int, ...]
    role: Any = "weight"
    lookup: bool = False


def _each(kind: Any) -> Coerce:
    return Coerce(lambda items: tuple(kind(*item) for item in items))


def _weights(given: Mapping[str, Any]) -> dict[str, Weight]:
    return {name: Weight(tuple(shape), *rest) for name, (shape, *rest) in dict(given).items()}


class Operator(Layer, named="onnx_operator"):
    """A node of an ONNX graph, with the arithmetic on sizes, constants and weights that it needs.

    Attributes:
        steps: The last is the node, and gives the results.
        operands: One for each source.
        weights: Its parameters. Their keys are the file's names.
        constants: The arrays that are not learned.
        shared: For each weight or constant that an earlier layer holds, that layer's name.
    """

    arity = (1, None)
    shares_steps = False
    reads_signals_as_given = True

    steps: Annotated[Any, _each(Step)]
    operands: Annotated[Any, _each(Operand)]
    _: KW_ONLY
    weights: Annotated[Any, Coerce(_weights)] = {}  # noqa: RUF012
    constants: Annotated[Any, Coerce(dict)] = {}  # noqa: RUF012
    shared: Annotated[Any, Coerce(dict)] = {}  # noqa: RUF012

    @property
    def title(self) -> str:
        return str(self.steps[-1].operator)

    @property
    def borrows_from(self) -> Collection[str]:
        return set(self.shared.values())

    def parameters(self, shape: Any) -> dict[str, Param]:
        return {
            name: Param(one.shape, role=one.role, lookup=one.lookup)
            for name, one in self.weights.items()
        }

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        if len(inputs) != len(self.operands):
            raise ConfigError(f"it takes {len(self.operands)} input(s), not {len(inputs)}.")
        context.needs_whole_series()
        values = {one.name: one.of(x) for one, x in zip(self.operands, inputs, strict=True)}
        values |= {name: traced(array) for name, array in self.constants.items()} | dict(p)
        values |= {name: _borrowed(name, owner, context) for name, owner in self.shared.items()}
        for step in self.steps:
            run_step(step, values, context)
        last = self.steps[-1]
        y, *others = (values[name] for name in last.outputs if name)
        first = last.operator in CHANNELS_FIRST or (
            last.operator not in REARRANGING
            and any(x.channels_first and x.value.ndim == y.ndim for x in inputs)
        )
        inside = ExampleShape(y.shape[1:], False, first).to_inside(y)
        return _Results(inside, channels_first=first, others=tuple(others))

    def __repr__(self) -> str:
        return f"Operator({self.title!r})"


def _borrowed(name: str, owner: str, context: LayerContext) -> Array:
    layer, p, _ = applied(owner)
    if name in p:
        return ops.stop_gradient(context.stored(p[name])) if context.frozen else p[name]
    if name not in getattr(holder := unwrapped(layer)[-1], "constants", ()):
        raise ShapeError(f"it shares {name!r} with the layer {owner!r}, which no longer has it.")
    return traced(holder.constants[name])  # type: ignore[attr-defined]


class Result(Layer, named="onnx_result"):
    """Gives a node's result the name of one of the file's outputs. A loss passes through it.

    Attributes:
        dtype: The file's type for it, or None for the network's float.
        result: Which of the node's results it is.
        unused_weights: Those of the PyTorch module that it came from which no output needs.
    """

    reads_signals_as_given = True
    needs_given_steps = True

    dtype: ElementType | None = None
    result: Natural = 0
    unused_weights: tuple[str, ...] = ()

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (signal,) = inputs
        operand = Operand("a further result", self.dtype or "float32", self.result)
        return Signal(operand.of(signal)) if self.result else signal

    def type_of(self, signal: Signal) -> str | None:
        """The file's type for this output, unless an edit has made it another kind of number."""
        kind = converted(signal.value, self.dtype or "float32").dtype
        return self.dtype if kind == signal.value.dtype else None
