"""The LSTM, the GRU and the plain recurrence."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.gru import gru as fused_gru
from lamina.engine.composites.lstm import lstm as fused_lstm
from lamina.errors import ConfigError
from lamina.layers.operators.families.products import matmul
from lamina.layers.operators.matching import spread_over_batch
from lamina.layers.operators.registry import find, operator

Activation = Callable[[Array], Array]


class _Pass(NamedTuple):
    """One direction of a recurrence, with the batch first.

    Attributes:
        w: The weights of the input, with a row per unit of each gate. So too `r`, of the state.
        wb: The biases that go with them. So too `rb`.
        usual: Whether its activations are those of the fused kernels.
    """

    x: Array
    w: Array
    r: Array
    wb: Array
    rb: Array
    states: list[Array]
    mask: Array | None
    peepholes: Array | None
    activations: list[Activation]
    usual: bool
    reverse: bool

    def scan(self, cell: Callable[..., list[Array]], z: Array) -> list[Array]:
        """The outputs and the last states of `cell(a step of z, *states)`."""

        def step(old: list[Array], now: list[Array]) -> tuple[list[Array], list[Array]]:
            new = cell(now[0], *old)
            if self.mask is None:
                return new, new[:1]
            present = now[1][:, None]
            kept = [np.where(present, a, b) for a, b in zip(new, old, strict=True)]
            return kept, [np.where(present, new[0], 0)]

        series = [z] if self.mask is None else [z, self.mask]
        last, outputs = ops.scan(step, self.states, series, self.reverse)
        return [*outputs, *last]


def _reordered(x: Array, order: Sequence[int]) -> Array:
    blocks = np.split(x, len(order))
    return np.concatenate([blocks[i] for i in order])


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> list[Activation]:
    given, functions = {"alpha": list(alphas), "beta": list(betas)}, list[Activation]()
    for name in names:
        if (definition := find(name, 1 << 20)) is None:
            raise ConfigError(f"its activation {name} is not supported.")
        options = {k: v.pop(0) for k, v in given.items() if v and k in definition.arguments}
        functions.append(functools.partial(definition.function, **options))
    return functions if clip is None else [_clipping(function, clip) for function in functions]


def _clipping(function: Activation, limit: float) -> Activation:
    return lambda x: function(np.clip(x, -limit, limit))


def _recurrence(name: str, usual: list[str], states: int) -> Callable[[Callable[..., Any]], None]:
    """Enter an operator, given what it does in one direction."""

    def enter(one_way: Callable[..., list[Array]]) -> None:
        @operator(name)
        def both_ways(
            x: Array,
            w: Array,
            r: Array,
            b: Array | None = None,
            lengths: Array | None = None,
            h: Array | None = None,
            c: Array | None = None,
            peepholes: Array | None = None,
            *,
            activation_alpha: Sequence[float] = (),
            activation_beta: Sequence[float] = (),
            activations: Sequence[str] = (),
            clip: float | None = None,
            direction: str = "forward",
            hidden_size: int = 0,
            input_forget: int = 0,
            layout: int = 0,
            linear_before_reset: int = 0,
        ) -> list[Array]:
            if input_forget:
                raise ConfigError("its coupled input and forget gates are not supported.")
            ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
                direction
            ]
            x, names = x if layout else x.swapaxes(0, 1), list(activations or usual * len(ways))
            functions = _activations(names, activation_alpha, activation_beta, clip)
            batch, size, passes = x.shape[0], r.shape[-1], []
            mask = None if lengths is None else ops.arange(x.shape[1], True) < lengths[:, None]
            mask = None if mask is None else spread_over_batch(mask, 0, batch)
            for i, reverse in enumerate(ways):
                own = slice(i * len(usual), (i + 1) * len(usual))
                wb, rb = np.split(ops.full((2 * r.shape[1],), 0) if b is None else b[i], 2)
                first = [
                    ops.full((1, size), 0) if one is None else one[:, i] if layout else one[i]
                    for one in (h, c)[:states]
                ]
                first = [np.broadcast_to(one, (batch, size)) for one in first]
                fused = names[own] == usual and clip is None
                seen = None if peepholes is None else peepholes[i].reshape(3, size)
                given = _Pass(
                    x, w[i], r[i], wb, rb, first, mask, seen, functions[own], fused, reverse
                )
                passes.append(one_way(given, linear_before_reset))
            y, *last = zip(*passes, strict=True)
            series = np.stack(y, 2) if layout else np.stack(y, 2).transpose(1, 2, 0, 3)
            return [series, *(np.stack(one, layout) for one in last)]

    return enter


@_recurrence("RNN", ["Tanh"], states=1)
def _rnn(p: _Pass, _: int) -> list[Array]:
    return p.scan(
        lambda z, h: [p.activations[0](z + h @ p.r.T)], matmul(p.x, p.w.T) + (p.wb + p.rb)
    )


@_recurrence("LSTM", ["Sigmoid", "Tanh", "Tanh"], states=2)
def _lstm(p: _Pass, _: int) -> list[Array]:
    # ONNX's gates are input, output, forget and candidate, and the kernel's the other way round.
    w, r, b = (_reordered(one, (3, 2, 1, 0)) for one in (p.w, p.r, p.wb + p.rb))
    z, seen = matmul(p.x, w.T) + b, None if p.peepholes is None else p.peepholes[::-1]
    if p.usual:
        return fused_lstm.apply(z, r.T, *p.states, p.mask, seen, reset=False, reverse=p.reverse)
    gate, squash_input, squash_output = p.activations

    def cell(z: Array, h: Array, c: Array) -> list[Array]:
        candidate, forget, output, input_ = np.split(z + h @ r.T, 4, axis=1)
        if seen is not None:
            forget, input_ = forget + seen[0] * c, input_ + seen[2] * c
        c = gate(forget) * c + gate(input_) * squash_input(candidate)
        return [gate(output if seen is None else output + seen[1] * c) * squash_output(c), c]

    return p.scan(cell, z)


@_recurrence("GRU", ["Sigmoid", "Tanh"], states=1)
def _gru(p: _Pass, linear_before_reset: int) -> list[Array]:
    # ONNX's gates are update, reset and candidate, and the kernel's start with the reset gate.
    w, r, wb, rb = (_reordered(one, (1, 0, 2)) for one in (p.w, p.r, p.wb, p.rb))
    gates = 2 * r.shape[1]
    z, bias = matmul(p.x, w.T) + (wb + np.pad(rb[:gates], (0, gates // 2))), rb[gates:]
    if p.usual and linear_before_reset:
        return fused_gru.apply(z, r.T, *p.states, p.mask, bias, reset=False, reverse=p.reverse)
    gate, squash = p.activations

    def cell(z: Array, h: Array) -> list[Array]:
        reset, update = np.split(gate(z[:, :gates] + h @ r[:gates].T), 2, axis=1)
        if linear_before_reset:
            candidate = squash(z[:, gates:] + reset * (h @ r[gates:].T + bias))
        else:
            candidate = squash(z[:, gates:] + (reset * h) @ r[gates:].T + bias)
        return [candidate + update * (h - candidate)]

    return p.scan(cell, z)
