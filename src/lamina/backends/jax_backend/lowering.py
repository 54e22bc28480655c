"""Each primitive in JAX's operations. The NumPy backend defines what they must compute."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lamina.backends.base import Settings
from lamina.backends.jax_backend import windows
from lamina.backends.jax_backend.host_calls import HostCalls
from lamina.backends.jax_backend.pieces import Pieces, as_array, piecewise
from lamina.backends.randomness import uniform
from lamina.engine.dims import Dim, bind, bind_shape
from lamina.engine.ir import INT, KEY, OpNode, Primitive, Value
from lamina.engine.primitives.elementwise import ELEMENTWISE, ERF, SIGMOID
from lamina.engine.primitives.moves import REDUCE
from lamina.engine.primitives.windows import Window

_ELEMENTWISE: dict[Primitive, Callable[..., Any]] = {
    op: {SIGMOID: lax.logistic, ERF: lax.erf}.get(op) or getattr(jnp, op.function.__name__)
    for op in ELEMENTWISE
}


@dataclass(frozen=True)
class JaxLowering:
    """Traces nodes. Each primitive is the method of its name, given the node and its inputs.

    Attributes:
        buffers: Arrays of any shape, or `Pieces`, by name.
    """

    buffers: Mapping[str, Any]
    sizes: Mapping[str, int]
    settings: Settings
    host_calls: HostCalls

    def evaluate(self, node: OpNode, values: dict[Value, Any]) -> None:
        """Add the node's results to `values`, which holds its inputs."""
        inputs = [values[x] for x in node.inputs]
        if any(isinstance(x, Pieces) for x in inputs):
            results = self._in_pieces(node, inputs)
        else:
            results = self._apply(node, *inputs)
        listed = results if isinstance(results, list) else [results]
        values.update(zip(node.outputs, listed, strict=True))

    def _apply(self, node: OpNode, *inputs: Any) -> Any:
        if node.op in _ELEMENTWISE:
            return _ELEMENTWISE[node.op](*inputs).astype(self.dtype(node))
        return node.op.rule_in(self)(node, *inputs)

    def _in_pieces(self, node: OpNode, inputs: Sequence[Any]) -> Any:
        """What an update does to long vectors keeps them apart. Anything else joins them."""
        if node.op in _ELEMENTWISE and len(self.shape(node)) == 1:
            return piecewise(functools.partial(self._apply, node), inputs)
        if node.op is REDUCE:
            return self.reduce(node, jnp.hstack([self.reduce(node, x) for x in inputs[0].parts]))
        return self._apply(node, *map(as_array, inputs))

    def shape(self, node: OpNode) -> tuple[int, ...]:
        return bind_shape(node.outputs[0].shape, self.sizes)

    def dtype(self, node: OpNode) -> Any:
        return np.int64 if node.outputs[0].dtype is INT else self.settings.dtype

    # Sources

    def read(self, node: OpNode) -> Any:
        buffer, shape = self.buffers[node.attrs["buffer"]], self.shape(node)
        start, size = node.attrs["offset"], math.prod(shape)
        if not size:
            return jnp.zeros(shape, self.dtype(node))
        if buffer.size == size and not isinstance(buffer, Pieces):
            return buffer.reshape(shape)
        return Pieces(Pieces.of(buffer).between(start, start + size)).shaped(shape)

    def constant(self, node: OpNode) -> Any:
        value = node.attrs["value"]
        with np.errstate(over="ignore"):
            number = np.asarray(bind(value, self.sizes) if isinstance(value, Dim) else value)
            return number.astype(self.dtype(node))

    array = constant

    def iota(self, node: OpNode) -> Any:
        return jnp.arange(self.shape(node)[0], dtype=self.dtype(node))

    def random(self, node: OpNode) -> Any:
        shape, per_row = self.shape(node), bind(node.attrs["per_row"], self.sizes)
        places = jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
        draws = uniform(self.buffers[KEY], node.attrs["site"], per_row, places)
        return draws.reshape(shape).astype(self.settings.dtype)

    def host_call(self, node: OpNode, *inputs: Any) -> Any:
        shapes = [bind_shape(y.shape, self.sizes) for y in node.outputs]
        return self.host_calls.emit(node.attrs["function"], inputs, shapes)

    # Moves

    def cast(self, node: OpNode, x: Any) -> Any:
        bounded = jnp.clip(jnp.nan_to_num(x), -(2.0**62), 2.0**62) if x.dtype.kind == "f" else x
        return bounded.astype(self.dtype(node))

    def reshape(self, node: OpNode, x: Any) -> Any:
        return x.reshape(self.shape(node))

    def transpose(self, node: OpNode, x: Any) -> Any:
        return x.transpose(node.attrs["axes"])

    def broadcast(self, node: OpNode, x: Any) -> Any:
        return jnp.broadcast_to(x, self.shape(node))

    def _block(self, node: OpNode, shape: Sequence[int]) -> tuple[list[int], list[Any]]:
        """The axes that a strided block runs backwards on, and its (first, end, step) forwards."""
        starts, steps = bind_shape(node.attrs["start"], self.sizes), node.attrs["step"]
        spans = []
        for start, step, count in zip(starts, steps, shape, strict=True):
            first, last = sorted((start, start + (count - 1) * step))
            spans.append((first, last + 1, abs(step)) if count else (0, 0, 1))
        return [axis for axis, step in enumerate(steps) if step < 0], spans

    def slice(self, node: OpNode, x: Any) -> Any:
        backwards, spans = self._block(node, self.shape(node))
        return lax.rev(lax.slice(x, *zip(*spans, strict=True)), backwards)

    def pad(self, node: OpNode, x: Any) -> Any:
        backwards, spans = self._block(node, x.shape)
        gaps = [
            (first, size - end, step - 1)
            for (first, end, step), size in zip(spans, self.shape(node), strict=True)
        ]
        return lax.pad(lax.rev(x, backwards), np.zeros((), x.dtype), gaps)

    def concat(self, node: OpNode, *parts: Any) -> Any:
        return jnp.concatenate(parts, node.attrs["axis"])

    def gather(self, node: OpNode, table: Any, indices: Any) -> Any:
        return jnp.take(table, jnp.clip(indices, 0, len(table) - 1), axis=0, mode="clip")

    def scatter_add(self, node: OpNode, updates: Any, indices: Any) -> Any:
        zeros = jnp.zeros(self.shape(node), updates.dtype)
        return zeros.at[jnp.clip(indices, 0, len(zeros) - 1)].add(updates, mode="clip")

    # Reductions and products

    def reduce(self, node: OpNode, x: Any) -> Any:
        if node.attrs["kind"] == "sum":
            return jnp.sum(x, node.attrs["axes"], keepdims=True)
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return jnp.max(x, node.attrs["axes"], keepdims=True, initial=lowest)

    def cumsum(self, node: OpNode, x: Any) -> Any:
        return lax.cumsum(jnp.asarray(x), node.attrs["axis"], node.attrs["reverse"])

    def softmax(self, node: OpNode, x: Any) -> Any:
        return jax.nn.log_softmax(x) if node.attrs["log"] else jax.nn.softmax(x)

    def _rounded(self, *operands: Any) -> list[Any]:
        return [x.astype(self.settings.precision or x.dtype) for x in operands]

    def matmul(self, node: OpNode, a: Any, b: Any) -> Any:
        return jnp.matmul(*self._rounded(a, b), preferred_element_type=self.settings.dtype)

    def batch_norm(self, node: OpNode, x: Any, gamma: Any, beta: Any) -> Any:
        rows = tuple(range(x.ndim - 1))
        mean, variance = jnp.mean(x, rows), jnp.var(x, rows)
        scale = gamma * lax.rsqrt(variance + node.attrs["eps"])
        return [(x - mean) * scale + beta, mean, variance]

    def batch_norm_grad(
        self, node: OpNode, x: Any, gamma: Any, mean: Any, variance: Any, dy: Any
    ) -> Any:
        rows, count = tuple(range(x.ndim - 1)), math.prod(x.shape[:-1])
        inverse, centred = lax.rsqrt(variance + node.attrs["eps"]), x - mean
        dgamma, dbeta = jnp.sum(dy * centred, rows) * inverse, jnp.sum(dy, rows)
        dx = (dy - dbeta / count - centred * (dgamma * inverse / count)) * (gamma * inverse)
        return [dx, dgamma, dbeta]

    # Windows

    def _window(self, node: OpNode) -> Window:
        window = Window._make(node.attrs[name] for name in Window._fields)
        padding: Any = tuple(bind_shape(pair, self.sizes) for pair in window.padding)
        return window._replace(padding=padding)

    def conv(self, node: OpNode, *operands: Any) -> Any:
        geometry = self.shape(node), self._window(node), node.attrs["groups"]
        y = node.op.rule_in(windows)(*self._rounded(*operands), *geometry)
        return y.astype(self.settings.dtype)

    conv_input_grad = conv_weight_grad = conv

    def pool(self, node: OpNode, *operands: Any) -> Any:
        return node.op.rule_in(windows)(*operands, node.attrs["kind"], self._window(node))

    pool_grad = pool

    # Recurrences

    def scan(self, node: OpNode, *inputs: Any) -> Any:
        count, body = node.attrs["carries"], node.attrs["body"]
        fixed = count + node.attrs["sequences"]

        def step(states: list[Any], steps: list[Any]) -> Any:
            arguments = [*states, *steps, *inputs[fixed:]]
            inner = replace(self, buffers={f"in{i}": x for i, x in enumerate(arguments)})
            values: dict[Value, Any] = {}
            for one in body.nodes:
                inner.evaluate(one, values)
            results = [values[y] for y in body.results]
            return results[:count], results[count:]

        series = [x.swapaxes(0, 1) for x in inputs[count:fixed]]
        final, stacked = lax.scan(step, list(inputs[:count]), series, reverse=node.attrs["reverse"])
        return final + [y.swapaxes(0, 1) for y in stacked]
