"""What a layer is: parameters and forward arithmetic. Gradients are derived."""

import functools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from lamina.effort import spend
from lamina.engine import Array, Context, foreign, ops
from lamina.engine.foreign import is_ours
from lamina.engine.sizes import LARGEST
from lamina.errors import ConfigError, ShapeError
from lamina.layers.alignment import aligned, restored
from lamina.layers.parameters import Declared, Param, ParameterOptions
from lamina.layers.signal import IN_PLACE, ExampleShape, Signal, select
from lamina.nn.noise import Noise, NoiseLike
from lamina.parts import fields

Parameters: TypeAlias = Mapping[str, Array]
Inputs: TypeAlias = tuple[Signal, ...]


class Memory(Protocol):
    """Keeps recurrent state from one piece of a series to the next."""

    streaming: bool

    def recall(
        self, start: Sequence[Array], growing: bool = False
    ) -> tuple[list[Array], Callable[[Any], None]]:
        """The state to go on from (`start`, in rows that are new), and where to leave the next.

        A `growing` state is a cache, whose steps the state that was recalled just before it counts.
        `start` is (batch, heads, this piece's steps, size), and comes back with room for them all.
        """


@dataclass(frozen=True)
class LayerContext(Context):
    """The context as Lamina's own layers see it.

    Attributes:
        inputs: The layer's inputs, with what is known about them.
        frozen: Whether the layer is inside `Frozen`.
        update: `update(p[key], new)` sets a statistic when the step is committed.
        stored: `stored(p[key])` is the parameter without weight noise.
        require: `require(valid, values, expected)` makes the call fail with a `DataError`, and
            change nothing, unless `valid`, which is shaped like `values`, is true throughout.
        needs_larger_batch: Called by a layer that cannot learn from batches like this one alone.
        memory: Set while streaming, and in truncated backpropagation.
        aligns: Whether a layer that makes a mask moves the series to start at step 0.
        backwards: Tells a layer that `reads_backwards` to go from the last step to the first.
    """

    inputs: Inputs = ()
    frozen: bool = False
    update: Callable[[Array, Array], None] = lambda statistic, new: None
    stored: Callable[[Array], Array] = lambda parameter: parameter
    require: Callable[[Array, Array, str], None] = lambda valid, values, expected: None
    needs_larger_batch: Callable[[], None] = lambda: None
    memory: Memory | None = None
    aligns: bool = False
    backwards: bool = False

    def needs_whole_series(self, remedy: str = "Use predict.") -> None:
        """Called by a layer that looks across time and keeps no state, so cannot be streamed."""
        if self.memory is not None and self.memory.streaming:
            raise ConfigError(f"it needs the whole series, so it cannot be streamed. {remedy}")


class Layer(ParameterOptions, family="layer"):
    """One step of a network. A subclass defines `forward` and, if it has any, `parameters`.

    Annotated class attributes are its fields: the constructor takes them, and they are saved.
    `forward` is plain NumPy on channels-last batches. It is traced, so it is as fast as Lamina's
    own layers and its gradient is derived. With several inputs, `shape` and `x` are tuples.

    Code that cannot be traced, or a class that sets `traceable = False`, runs on real arrays. It
    then needs `output_shape` if it changes the shape and, to be trained,
    `backward(self, p, x, epsilon)`, which returns `({key: gradient}, gradient of x)`.

    Attributes:
        name: What the layer is called in its network. By default, its index.
        input_dropout: The share of its input to drop in training, or another kind of noise.
    """

    traceable: ClassVar[bool] = True
    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    # Whether step t of one input goes with step t of the others, which in attention it does not.
    shares_steps: ClassVar[bool] = True
    # Whether it meets labels, makes a mask or moves rows, so needs each step where it was given.
    needs_given_steps: ClassVar[bool] = False
    # Whether it takes its sources' signals untouched: of any rank, and with any loss.
    reads_signals_as_given: ClassVar[bool] = False

    _: KW_ONLY
    name: str | None = None
    input_dropout: NoiseLike | None = None

    def parameters(self, shape: Any) -> Mapping[str, Param]:
        """The parameters by key, in storage order, given the shape of one example of the input."""
        return {}

    def forward(self, p: Parameters, x: Array, context: Any) -> Array:
        """The output, given the parameters by key and a batch."""
        raise ConfigError(f"{type(self).__name__} needs a method forward(self, p, x, context).")

    def output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """For a layer that is not traced: one example's output shape, given its first input's."""
        return shape

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        """`forward`, with masks passed on. Layers that change a mask, or add a loss, replace it."""
        x = one_or_all([signal.value for signal in inputs])
        if is_ours(self.forward):
            return leading(inputs).carrying(self.forward(p, x, context))
        batch, *example = inputs[0].value.shape
        y = foreign.call(
            self.forward,
            (dict(p), x, context),
            label=type(self).__name__,
            like=ops.full((batch, *self.output_shape(tuple(example))), 0),
            backward=getattr(self, "backward", None),
            traceable=self.traceable,
            exact=False,
            wrt=2,
        )
        if y.ndim < 2:
            raise ShapeError(f"it returned shape {y.shape}. It must return (batch, features, ...).")
        return leading(inputs).carrying(y)

    @property
    def reads_backwards(self) -> bool:
        """Whether it heeds `context.backwards`, and so needs no reversed copy of a series."""
        return False

    @property
    def borrows_from(self) -> Collection[str]:
        """The names of the earlier layers whose parameters it uses."""
        return ()

    def restores(self, inputs: Inputs) -> bool:
        """Whether inputs that were moved to start at step 0 must be moved back for this layer."""
        shifts = {signal.shift for signal in inputs if signal.shape.series}
        return self.needs_given_steps or (self.shares_steps and len(shifts) > 1)

    def transposed(self, p: Parameters, x: Signal, source: ExampleShape, context: Any) -> Signal:
        """The layer run backwards with the same weights, onto its own input shape `source`."""
        raise ConfigError(f"{self.title} has no transpose. Dense and convolutional layers do.")

    @property
    def title(self) -> str:
        """The kind of layer, for messages and summaries."""
        return type(self).__name__

    def children(self) -> list["Layer"]:
        """The layers directly inside this one."""
        return [x for name in fields(type(self)) if isinstance(x := getattr(self, name), Layer)]

    def with_children(self, change: Callable[["Layer"], "Layer"]) -> "Layer":
        """A copy with `change` applied to each layer directly inside."""
        inner = {
            n: change(x) for n in fields(type(self)) if isinstance(x := getattr(self, n), Layer)
        }
        return self.with_fields(**inner) if inner else self

    @classmethod
    def adapt(cls, value: Any) -> Any:
        """A list is a chain of layers, and a network is copied in."""
        if isinstance(value, list | tuple):
            return cls.members["subgraph"].chain(value)
        if hasattr(value, "_as_layer"):
            return value._as_layer()
        raise ConfigError(f"Expected a layer, got {value!r:.80}.")


def one_or_all(items: Sequence[Any]) -> Any:
    """A layer with one input gets it as it is, and one with several gets a tuple."""
    return items[0] if len(items) == 1 else tuple(items)


def within(layer: Layer) -> list[Layer]:
    """The layer, and all that lie inside it at any depth."""
    return [layer, *(one for child in layer.children() for one in within(child))]


def throughout(layer: Layer, change: Callable[[Layer], Layer]) -> Layer:
    """A copy with `change` applied to each layer `within` it, from the inside out."""
    return change(layer.with_children(lambda child: throughout(child, change)))


def leading(inputs: Inputs) -> Signal:
    """The input that the output follows: the first series, masked where all masked ones are."""
    first = next((signal for signal in inputs if signal.shape.series), inputs[0])
    masks = [s.mask for s in inputs if s.mask is not None]
    masks = [m for m in masks if m.shape == first.value.shape[: m.ndim] and m.ndim == masks[0].ndim]
    return replace(first, mask=functools.reduce(np.maximum, masks) if masks else None)


def declare(layer: Layer, shapes: Sequence[ExampleShape]) -> dict[str, Declared]:
    """The layer's parameters, checked, with their roles and the layer's options filled in."""
    _check_arity(layer, len(shapes))
    kind = type(layer)
    if kind.apply is not Layer.apply and is_ours(kind.apply) and not is_ours(kind.forward):
        raise ConfigError("the class that it extends never calls forward. Extend lm.Layer instead.")
    for name in fields(type(layer)) if layer.built_in else ():
        if _overflows(value := getattr(layer, name)):
            raise ConfigError(f"{name} cannot be {value!r:.60}: sizes must be below 2**31.")
    try:
        declared, options = layer.parameters(one_or_all(shapes)), layer.parameter_options()
    except TypeError as error:
        if not any(None in shape for shape in shapes) or "NoneType" not in str(error):
            raise
        listed = " and ".join(str(shape.outside) for shape in shapes)
        raise ShapeError(f"its parameters depend on a free size in {listed}. Fix it.") from error
    if options and not declared:
        raise ConfigError(f"it has no parameters, so it cannot take {', '.join(options)}.")
    found = {}
    for key, param in declared.items():
        if not isinstance(param, Param):
            raise ConfigError(f"its parameter {key!r} must be an lm.Param, not {param!r:.60}.")
        sizes = param.shape if isinstance(param.shape, tuple | list) else (param.shape,)
        if any(size is None or size < 1 for size in sizes):
            raise ShapeError(
                f"its parameter {key!r} would have shape {tuple(sizes)}. Fix the input's sizes."
            )
        if math.prod(sizes) > LARGEST:
            raise ShapeError(f"its parameter {key!r}, of shape {tuple(sizes)}, fits in no memory.")
        stated = {"key": key, "options": {}, **vars(param)}
        stated["shape"] = tuple(map(operator.index, sizes))
        stated["role"] = param.role or ("bias" if key in ("b", "bias") else "weight")
        stated["options"] = {**options, **stated["options"]}
        found[key] = Declared(**stated)
    return found


def _overflows(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_overflows, value))
    return isinstance(value, int) and abs(value) >= 1 << 31


def run(layer: Layer, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
    """Apply a layer, with its input dropout before it and its masked steps zeroed after it."""
    spend()
    _check_arity(layer, len(inputs))
    moved_back = any(signal.shift for signal in inputs) and layer.restores(inputs)
    if moved_back:
        inputs = tuple(map(restored, inputs))
    if layer.input_dropout is not None:
        noise = Noise.of(layer.input_dropout)
        inputs = tuple(
            s if i and s.state else _zero_masked(replace(s, value=noise.forward(s.value, context)))
            for i, s in enumerate(inputs)
        )
    result = layer.apply(p, inputs, replace(context, inputs=inputs, mask=leading(inputs).mask))
    result = _zero_masked(replace(result, filled=True) if not p and inputs[0].filled else result)
    if result.shift is None:
        followed = next((s for s in inputs if s.time_mask is not None), leading(inputs))
        result = replace(result, shift=IN_PLACE if moved_back else followed.shift)
    scored = result.objective or result.autoencoder
    return aligned(result) if result.shift is IN_PLACE and not scored else result


def _zero_masked(signal: Signal) -> Signal:
    return signal if signal.filled else replace(signal, value=select(signal.mask, signal.value))


def _check_arity(layer: Layer, count: int) -> None:
    least, most = layer.arity
    if (layer.built_in or layer.arity != Layer.arity) and not least <= count <= (most or count):
        wanted = least if least == most else f"{least} to {most}" if most else f"at least {least}"
        hint = " Join them with lm.Merge() first." if most == 1 else ""
        raise ConfigError(f"it takes {wanted} input(s), not {count}.{hint}")


def require_series(shape: ExampleShape) -> None:
    if not shape.series:
        raise ShapeError(
            f"it needs a series, but its input has shape {shape.outside}. "
            "Declare the input as lm.Series, or reshape it."
        )
