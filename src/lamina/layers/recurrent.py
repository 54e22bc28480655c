"""Recurrent layers. Each gives its output at every step; `LastTimeStep` keeps only the last."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites import gru, lstm
from lamina.errors import ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, require_series
from lamina.layers.dense import affine, standardized, vector_width
from lamina.layers.parameters import Param
from lamina.layers.signal import Signal, select
from lamina.layers.wrappers import each
from lamina.nn.activations import ActivationLike, Sigmoid, Tanh, activate
from lamina.nn.initializers import Initializer, InitializerLike
from lamina.nn.noise import Plain, RateLike
from lamina.nn.schedules import Fixed
from lamina.validation import Count

State = Sequence[Array]
# Among the parameters that a cell gets in training: the factors of recurrent dropout.
_KEPT = "#kept"


class Recurrent(Layer, abstract=True):
    """The loop over time, with masks and state. A second input, a state, is where it starts from.

    Attributes:
        units: The width of the state and the output.
        recurrent_init: The initialiser of `RW`. By default, `init`.
        masked_state: At a masked step the state is carried over, or reset to 0 as in DL4J. The
            output there is 0 either way. With "ignore" it is a step like any other, as it is to
            most of DL4J's LSTMs, and the mask is only passed on.
        recurrent_dropout: The share of the output to drop in training before it is fed back, the
            same at every step (Gal and Ghahramani 2016, arXiv:1512.05287).
    """

    arity: ClassVar[tuple[int, int | None]] = (1, 2)
    states: ClassVar[int] = 1

    units: Count
    activation: ActivationLike = "tanh"
    _: KW_ONLY
    recurrent_init: InitializerLike | None = None
    masked_state: Literal["carry", "reset", "ignore"] = "carry"
    recurrent_dropout: RateLike = 0.0

    @property
    def reads_backwards(self) -> bool:
        return self.built_in

    def project(self, p: Parameters, x: Array) -> Array:
        """What does not depend on the state, for all steps at once."""
        return affine(p, x)

    def cell(self, p: Parameters, z: Array, state: State, context: LayerContext) -> State:
        """The next state, which starts with the output, from one step of the projected input."""
        raise NotImplementedError

    def recur(
        self, p: Parameters, z: Array, mask: Array | None, state: State, context: LayerContext
    ) -> tuple[Array, State]:
        """The outputs, and the final state."""

        def step(old: State, steps: Sequence[Array]) -> tuple[State, State]:
            present = steps[1] if steps[1:] else None
            new = self.cell(p, steps[0], old, replace(context, mask=present))
            kept = [x if self.masked_state == "carry" else 0.0 for x in old]
            return [select(present, a, b) for a, b in zip(new, kept, strict=True)], new[:1]

        final, (y,) = ops.scan(step, state, [z] if mask is None else [z, mask], context.backwards)
        return y, final

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x, start = inputs[0], self._start(inputs)
        keep = None
        if context.memory is not None:
            start, keep = context.memory.recall(start)
        z = self.project(p, x.flattened())
        if context.training and self.recurrent_dropout != Fixed(0):
            kept = Plain(self.recurrent_dropout).forward(np.ones_like(start[0]), context)
            p = {**p, _KEPT: kept}
        ignored = self.masked_state == "ignore"
        mask = None if ignored else x.step_mask()
        y, state = self.recur(p, z, mask, start, context)
        if keep is not None:
            keep(state)
        return replace(x.carrying(y), state=tuple(state), filled=ignored)

    def _start(self, inputs: Inputs) -> list[Array]:
        """The state given, or a plain vector as the output's part of it; the rest is zeros."""
        shape = (inputs[0].value.shape[0], self.units)
        given = list(inputs[1].state or [inputs[1].value]) if inputs[1:] else []
        if given and given[0].shape != shape:
            raise ShapeError(
                f"it has {self.units} units, but the state that it is given has shape "
                f"{given[0].shape[1:]}. Give it '<name>.state' of a layer with as many units."
            )
        return (given + [ops.full(shape, 0)] * self.states)[: self.states]

    def width(self, shape: Any) -> int:
        """The width of a step of the input."""
        require_series(each(shape)[0])
        return vector_width(each(shape)[0])


class SimpleRNN(Recurrent):
    """`h = activation(x @ W + h @ RW + b)`.

    Attributes:
        layer_norm: Standardises the two products, each with its half of the gain `g`.

    Example:
        >>> net = lm.Sequential([lm.SimpleRNN(4, "relu")], input=lm.Series(3))
        >>> net.predict(np.ones((2, 5, 3))).shape
        (2, 5, 4)
    """

    _: KW_ONLY
    layer_norm: bool = False

    def parameters(self, shape: Any) -> dict[str, Param]:
        n = self.units
        return {
            "W": Param((self.width(shape), n), order="F"),
            "RW": Param((n, n), self.recurrent_init, order="F"),
            "b": Param((n,)),
        } | ({"g": Param((2 * n,), role="gain")} if self.layer_norm else {})

    def project(self, p: Parameters, x: Array) -> Array:
        if self.layer_norm:
            return standardized(x @ p["W"]) * p["g"][: self.units] + p["b"]
        return affine(p, x)

    def cell(self, p: Parameters, z: Array, state: State, context: LayerContext) -> State:
        carried = _fed_back(p, state[0]) @ p["RW"]
        if self.layer_norm:
            carried = standardized(carried) * p["g"][self.units :]
        return [activate(self.activation, z + carried, context)]


class GRU(Recurrent):
    """The gated recurrent unit, in PyTorch's form (Cho et al. 2014, arXiv:1406.1078).

    The column blocks of `W`, `RW` and `b` are the reset gate r, the update gate u and the
    candidate: `n = activation(x @ Wn + bn + r * (h @ RWn + rb))`, and `h = (1 - u) * n + u * h`.
    With tanh and sigmoid it runs as one fused kernel.

    Attributes:
        reset_after: False selects the paper's form, with `(r * h) @ RWn` and no `rb`.
        gate_bias: Gives the two gates a second bias `gb`, as PyTorch and Keras do. It computes
            nothing new, but their biases then learn twice as fast.

    Example:
        >>> net = lm.Sequential([lm.GRU(4)], input=lm.Series(3))
        >>> net.predict(np.ones((2, 5, 3))).shape
        (2, 5, 4)
    """

    _: KW_ONLY
    gate_activation: ActivationLike = "sigmoid"
    reset_after: bool = True
    gate_bias: bool = False

    def parameters(self, shape: Any) -> dict[str, Param]:
        n, width = self.units, self.width(shape)
        return {
            "W": Param((width, 3 * n), order="F", fans=(width, n)),
            "RW": Param((n, 3 * n), self.recurrent_init, order="F", fans=(n, n)),
            "b": Param((3 * n,)),
            **({"rb": Param((n,), role="bias")} if self.reset_after else {}),
            **({"gb": Param((2 * n,), role="bias")} if self.gate_bias else {}),
        }

    def project(self, p: Parameters, x: Array) -> Array:
        bias = p["b"] + np.pad(p["gb"], (0, self.units)) if self.gate_bias else p["b"]
        return affine({"W": p["W"], "b": bias}, x)

    def cell(self, p: Parameters, z: Array, state: State, context: LayerContext) -> State:
        (h,), (activation, gate) = state, _activations(self, context)
        if self.reset_after and _KEPT not in p:
            return gru.cell(z, h, p["RW"], p["rb"], activation, gate)[:1]
        seen, gates, rw = _fed_back(p, h), 2 * self.units, p["RW"].T
        reset, update = np.split(gate(z[:, :gates] + seen @ rw[:gates].T), 2, axis=1)
        if self.reset_after:
            carried = reset * (seen @ rw[gates:].T + p["rb"])
        else:
            carried = (reset * seen) @ rw[gates:].T
        candidate = activation(z[:, gates:] + carried)
        return [candidate + update * (h - candidate)]

    def recur(
        self, p: Parameters, z: Array, mask: Array | None, state: State, context: LayerContext
    ) -> tuple[Array, State]:
        if not (self.reset_after and _has_kernel(self, GRU, p)):
            return super().recur(p, z, mask, state, context)
        y, *last = gru.gru.apply(z, p["RW"], *state, mask, p["rb"], **_order(self, context))
        return y, last


class LSTM(Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber 1997). Its state is (h, c).

    The column blocks of `W`, `RW` and `b` are DL4J's: the candidate, then the forget, output and
    input gates. With tanh and sigmoid it runs as one fused kernel.

    Attributes:
        peepholes: Lets the gates see c (Graves 2013, arXiv:1308.0850), through three more columns
            of `RW`: forget, output and input.
        forget_bias: The first value of the forget gate's bias.

    Example:
        >>> net = lm.Sequential([lm.LastTimeStep(lm.LSTM(4))], input=lm.Series(3))
        >>> net.predict(np.ones((2, 5, 3))).shape
        (2, 4)
    """

    states: ClassVar[int] = 2

    _: KW_ONLY
    peepholes: bool = False
    forget_bias: float = 1.0
    gate_activation: ActivationLike = "sigmoid"

    def parameters(self, shape: Any) -> dict[str, Param]:
        n, width = self.units, self.width(shape)
        fans = (n, width + n)
        return {
            "W": Param((width, 4 * n), order="F", fans=fans),
            "RW": Param((n, 4 * n + 3 * self.peepholes), self.recurrent_init, order="F", fans=fans),
            "b": Param((4 * n,), _ForgetBias(self.forget_bias)),
        }

    def _split(self, rw: Array) -> tuple[Array, Array | None]:
        gates = 4 * self.units
        return rw.T[:gates].T, rw.T[gates:] if self.peepholes else None

    def recur(
        self, p: Parameters, z: Array, mask: Array | None, state: State, context: LayerContext
    ) -> tuple[Array, State]:
        if not _has_kernel(self, LSTM, p):
            return super().recur(p, z, mask, state, context)
        rw, peepholes = self._split(p["RW"])
        y, *last = lstm.lstm.apply(z, rw, *state, mask, peepholes, **_order(self, context))
        return y, last

    def cell(self, p: Parameters, z: Array, state: State, context: LayerContext) -> State:
        (h, c), (rw, peepholes) = state, self._split(p["RW"])
        return lstm.cell(z + _fed_back(p, h) @ rw, c, peepholes, *_activations(self, context))[:2]


def _fed_back(p: Parameters, h: Array) -> Array:
    return h * p[_KEPT] if _KEPT in p else h


def _has_kernel(layer: GRU | LSTM, kind: type[GRU | LSTM], p: Parameters) -> bool:
    """Whether its cell is the usual one, which a subclass, dropout or other activations change."""
    activations = type(layer.activation), type(layer.gate_activation)
    return type(layer).cell is kind.cell and activations == (Tanh, Sigmoid) and _KEPT not in p


def _order(layer: Recurrent, context: LayerContext) -> dict[str, bool]:
    """How a kernel goes through the steps."""
    return {"reset": layer.masked_state == "reset", "reverse": context.backwards}


def _activations(layer: GRU | LSTM, context: LayerContext) -> list[Callable[[Array], Array]]:
    return [
        partial(activate, f, context=context) for f in (layer.activation, layer.gate_activation)
    ]


class _ForgetBias(Initializer, abstract=True):
    value: float

    def sample(self, shape: tuple[int, ...], fan_in: float, fan_out: float, rng: Any) -> Array:
        return np.repeat([0, self.value, 0, 0], shape[0] // 4)
