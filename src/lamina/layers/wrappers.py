"""Layers that change how another layer is applied, and know nothing about what they wrap."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.alignment import aligned, restored
from lamina.layers.base import (
    Inputs,
    Layer,
    LayerContext,
    Parameters,
    declare,
    require_series,
    run,
    within,
)
from lamina.layers.embedding import starts_with_embedding
from lamina.layers.parameters import Declared
from lamina.layers.signal import ExampleShape, Signal, select
from lamina.parts import fields
from lamina.validation import Coerce

LayerLike = Annotated[Any, Coerce(Layer.of)]
"""A layer, a list of layers, or a network."""


def each(shape: Any) -> tuple[ExampleShape, ...]:
    """The shapes of a layer's inputs, whether it has one or several."""
    return (shape,) if isinstance(shape, ExampleShape) else tuple(shape)


class Wrapper(Layer, abstract=True):
    """A layer around `inner`, with its parameters and keys. Unnamed, it takes its name too."""

    shares_steps = False
    arity: ClassVar[tuple[int, int | None]] = (1, None)

    inner: LayerLike

    def parameters(self, shape: Any) -> dict[str, Declared]:
        return declare(self.inner, each(shape))

    def transposed(self, p: Parameters, x: Signal, source: ExampleShape, context: Any) -> Signal:
        return Layer.of(self.inner).transposed(p, x, source, context)

    @property
    def title(self) -> str:
        return f"{type(self).__name__}({self.inner.title})"


def unwrapped(layer: Layer) -> list[Layer]:
    """The layer, and each that it wraps, from the outside in."""
    return [layer, *unwrapped(layer.inner)] if isinstance(layer, Wrapper) else [layer]


def unwrap(wrapper: Wrapper) -> Layer:
    """The layer inside, with the wrapper's name, and with its options where it has none."""
    inner: Layer = wrapper.inner
    own = {
        name: value
        for name, value in wrapper.given().items()
        if name in fields(Layer) and (name == "name" or getattr(inner, name) is None)
    }
    return inner.with_fields(**own) if own else inner


def name_of(layer: Layer) -> str | None:
    return next((one.name for one in unwrapped(layer) if one.name is not None), None)


class Frozen(Wrapper):
    """A layer whose parameters never change, and which always runs as it does at inference.

    Attributes:
        backprop: Whether the gradient passes through it to the layers before.

    Example:
        >>> net = lm.Sequential([lm.Frozen(lm.Dense(4)), lm.Output(2)], input=3)
        >>> before = net.param_table["0_W"].copy()
        >>> loss = net.step(np.ones((5, 3)), np.zeros(5, int))
        >>> np.array_equal(net.param_table["0_W"], before)
        True
    """

    backprop: bool = True

    @property
    def reads_backwards(self) -> bool:
        return Layer.of(self.inner).reads_backwards

    def parameters(self, shape: Any) -> dict[str, Declared]:
        return {key: replace(p, frozen=True) for key, p in super().parameters(shape).items()}

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        if not self.backprop:
            inputs = tuple(_detached(signal) for signal in inputs)
        return run(self.inner, p, inputs, replace(context, training=False, frozen=True))


def _detached(signal: Signal) -> Signal:
    state = tuple(map(ops.stop_gradient, signal.state))
    return replace(signal, value=ops.stop_gradient(signal.value), state=state)


class TimeDistributed(Wrapper):
    """Applies a layer, or a list of layers, to every step of a series, as one large batch.

    To an `Embedding`, a step of several numbers is a series of tokens, such as a sentence's words.

    Example:
        >>> net = lm.Sequential([lm.TimeDistributed(lm.Dense(4))], input=lm.Series(3))
        >>> net.predict(np.ones((2, 5, 3))).shape
        (2, 5, 4)
    """

    shares_steps = True

    def parameters(self, shape: Any) -> dict[str, Declared]:
        for one in each(shape):
            require_series(one)
        return declare(self.inner, [self._step_shape(one) for one in each(shape)])

    def _step_shape(self, series: ExampleShape) -> ExampleShape:
        step = series.step or ExampleShape((1,))
        if len(step) == 1 and step != (1,) and starts_with_embedding(self.inner):
            return ExampleShape(step, True, step.channels_first)
        return step

    def restores(self, inputs: Inputs) -> bool:
        return super().restores(inputs) or any(one.needs_given_steps for one in within(self.inner))

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        batch, time = inputs[0].value.shape[:2]

        def fold(x: Array | None) -> Any:
            return None if x is None else x.reshape(batch * time, *x.shape[2:])

        def unfold(x: Array) -> Array:
            return x.reshape(batch, time, *x.shape[1:])

        def steps(signal: Signal) -> Signal:
            value = signal.value if signal.value.ndim > 2 else signal.value[..., None]
            series = self._step_shape(signal.shape).series and value.ndim == 3
            return Signal(fold(value), fold(signal.step_mask()), series, signal.channels_first)

        y = run(self.inner, p, tuple(map(steps, inputs)), replace(context, memory=None))
        result = Signal(unfold(y.value), context.mask, True, y.channels_first)
        if inner := y.objective:
            objective = replace(
                inner,
                rows=lambda labels, present: unfold(inner.rows(fold(labels), fold(present))),
                labels=inner.labels and (batch, time, *inner.labels[1:]),
            )
            result = replace(result, objective=objective)
        if autoencoder := y.autoencoder:
            result = replace(result, autoencoder=lambda question: unfold(autoencoder(question)))
        return result


class Bidirectional(Wrapper):
    """Two copies of a layer, one of which reads the series backwards.

    The keys of their parameters start with `f` and `b`. Its state is the two states side by side.

    Attributes:
        mode: How the two outputs are joined. "concat" puts the forward one first.

    Example:
        >>> net = lm.Sequential([lm.Bidirectional(lm.LSTM(4))], input=lm.Series(3))
        >>> net.predict(np.ones((2, 5, 3))).shape
        (2, 5, 8)
    """

    shares_steps = True

    mode: Literal["concat", "add", "mul", "average"] = "concat"

    def parameters(self, shape: Any) -> dict[str, Declared]:
        require_series(each(shape)[0])
        inner = super().parameters(shape)
        return {way + key: param for way in "fb" for key, param in inner.items()}

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        context.needs_whole_series()
        ahead, back = (self._read(way, p, inputs, replace(context, memory=None)) for way in "fb")
        if ahead.objective:
            raise ConfigError("an output layer cannot be bidirectional. Put it after this layer.")
        flipped = back.shape.series and not self.inner.reads_backwards
        a, b = ahead.value, back.value[:, ::-1] if flipped else back.value
        if self.mode == "concat":
            y = np.concatenate([a, b], axis=-1)
        else:
            y = {"add": a + b, "mul": a * b, "average": (a + b) / 2}[self.mode]
        state = tuple(
            np.concatenate(pair, -1) for pair in zip(ahead.state, back.state, strict=True)
        )
        return replace(ahead.carrying(y), state=state, filled=ahead.filled)

    def _read(self, way: str, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        given = [_directed(replace(s, shift=None), way, i == 0) for i, s in enumerate(inputs)]
        if way == "b" and self.inner.reads_backwards:
            context = replace(context, backwards=True)
        elif way == "b":
            given = [_reversed(s) if i == 0 or s.shape.series else s for i, s in enumerate(given)]
            # Now the padding comes first. A recurrent layer steps over it as it is.
            if context.aligns and not hasattr(unwrapped(self.inner)[-1], "cell"):
                given = [aligned(signal) for signal in given]
        own = {key[1:]: value for key, value in p.items() if key[0] == way}
        return restored(run(self.inner, own, tuple(given), context))


def _directed(signal: Signal, way: str, first: bool) -> Signal:
    if not first and not signal.shape.series:
        halves = tuple(np.split(x, 2, axis=-1)[way == "b"] for x in signal.state)
        return replace(signal, state=halves)
    return signal


def _reversed(signal: Signal) -> Signal:
    mask = signal.step_mask()
    return replace(
        signal, value=signal.value[:, ::-1], mask=None if mask is None else mask[:, ::-1]
    )


class LastTimeStep(Wrapper):
    """The last step of a layer's output that is not masked; zeros if all are.

    Example:
        >>> net = lm.Sequential([lm.LastTimeStep(lm.GRU(4))], input=lm.Series(3))
        >>> net.predict(np.ones((2, 5, 3))).shape
        (2, 4)
    """

    @property
    def reads_backwards(self) -> bool:
        return Layer.of(self.inner).reads_backwards

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        y = run(self.inner, p, inputs, context)
        if not y.shape.series or y.objective:
            raise ShapeError(f"it must wrap a hidden layer that gives a series, not {y.shape}.")
        return replace(last_step(y, context.backwards), state=y.state, autoencoder=y.autoencoder)


def last_step(series: Signal, backwards: bool = False) -> Signal:
    x, mask = series.value, series.mask
    if mask is None or mask.ndim == 1:
        return Signal(x[:, 0 if backwards else -1], mask, False, series.channels_first)
    steps = ops.arange(x.shape[1])
    places = np.where(mask, ops.scalar(x.shape[1]) - steps if backwards else steps + 1, 0)
    last = (places == places.max(axis=1, keepdims=True)) & (places > 0)
    return Signal(select(last, x).sum(axis=1), None, False, series.channels_first)
