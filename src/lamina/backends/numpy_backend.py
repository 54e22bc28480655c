"""The NumPy backend: slow, short, and the definition of what each primitive computes."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamina.backends.base import Backend, Plan
from lamina.backends.randomness import uniform
from lamina.engine.composites.base import inline
from lamina.engine.dims import Dim, bind, bind_shape
from lamina.engine.ir import INT, KEY, OpNode, Program, Value
from lamina.engine.primitives.elementwise import ElementwiseOp
from lamina.engine.primitives.markers import HOST_CALL


class NumpyBackend(Backend):
    def plan(
        self, stages: Sequence[Program], buffers: Sequence[str], sizes: Mapping[str, int]
    ) -> Plan:
        dtype = self.settings.dtype
        return _NumpyPlan([inline(stage, dtype) for stage in stages], buffers, sizes, dtype)


class _NumpyPlan:
    def __init__(
        self, stages: Sequence[Program], names: Sequence[str], sizes: Mapping[str, int], dtype: Any
    ) -> None:
        self.stages, self.names, self.sizes, self.dtype = stages, names, sizes, dtype

    def run(self, *buffers: Any) -> bool:
        flat = {name: buffer.reshape(-1) for name, buffer in zip(self.names, buffers, strict=True)}
        for stage in self.stages:
            results = Evaluator(flat, self.sizes, self.dtype).results(stage)
            if stage.guard and not np.isfinite(results[-1]).all():
                return False
            for (name, offset, _), result in zip(stage.writes, results, strict=False):
                flat[name][offset : offset + result.size] = result.reshape(-1)
        return True


class Evaluator:
    """Computes nodes. Each primitive is the method of its name, which takes the node's inputs."""

    def __init__(self, buffers: Mapping[str, Any], sizes: Mapping[str, int], dtype: Any) -> None:
        self.buffers, self.sizes, self.dtype = buffers, sizes, dtype

    def results(self, program: Program) -> list[Any]:
        values: dict[Value, Any] = {}
        for node in program.nodes:
            results = self.evaluate(node, [values[x] for x in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        return [values[x] for x in program.results]

    def evaluate(self, node: OpNode, inputs: Sequence[Any]) -> list[Any]:
        self.attrs = node.attrs
        shapes = [bind_shape(y.shape, self.sizes) for y in node.outputs]
        self.shape, self.shapes = shapes[0], shapes
        self.result_type = np.int64 if node.outputs[0].dtype is INT else self.dtype
        if node.op is HOST_CALL:
            results = node.attrs["function"](*(np.array(x) for x in inputs))
            results = [
                np.array(np.broadcast_to(y, s)) for y, s in zip(results, shapes, strict=True)
            ]
        else:
            with np.errstate(all="ignore"):
                op = node.op
                results = (op.function if isinstance(op, ElementwiseOp) else op.rule_in(self))(
                    *inputs
                )
        listed = results if isinstance(results, list) else [results]
        with np.errstate(over="ignore"):
            return [np.asarray(y, self.result_type) for y in listed]

    # Sources

    def read(self) -> Any:
        start = self.attrs["offset"]
        flat = self.buffers[self.attrs["buffer"]]
        return flat[start : start + math.prod(self.shape)].reshape(self.shape).copy()

    def constant(self) -> Any:
        value = self.attrs["value"]
        return bind(value, self.sizes) if isinstance(value, Dim) else value

    def array(self) -> Any:
        return self.attrs["value"]

    def iota(self) -> Any:
        return np.arange(self.shape[0])

    def random(self) -> Any:
        places = np.arange(math.prod(self.shape), dtype=np.uint32)
        per_row = bind(self.attrs["per_row"], self.sizes)
        return uniform(self.buffers[KEY], self.attrs["site"], per_row, places).reshape(self.shape)

    # Moves

    def cast(self, x: Any) -> Any:
        return np.clip(np.nan_to_num(x), -(2.0**62), 2.0**62) if x.dtype.kind == "f" else x

    def reshape(self, x: Any) -> Any:
        return x.reshape(self.shape)

    def transpose(self, x: Any) -> Any:
        return x.transpose(self.attrs["axes"])

    def broadcast(self, x: Any) -> Any:
        return np.broadcast_to(x, self.shape)

    def _strided(self, shape: tuple[int, ...]) -> Any:
        starts = bind_shape(self.attrs["start"], self.sizes)
        axes = zip(starts, self.attrs["step"], shape, strict=True)
        return np.ix_(*(start + step * np.arange(size) for start, step, size in axes))

    def slice(self, x: Any) -> Any:
        return x[self._strided(self.shape)]

    def pad(self, x: Any) -> Any:
        result = np.zeros(self.shape, x.dtype)
        result[self._strided(x.shape)] = x
        return result

    def concat(self, *parts: Any) -> Any:
        return np.concatenate(parts, self.attrs["axis"])

    def gather(self, table: Any, indices: Any) -> Any:
        return table[_clamped(indices, len(table))]

    def scatter_add(self, updates: Any, indices: Any) -> Any:
        result = np.zeros(self.shape, self.dtype)
        np.add.at(result, _clamped(indices, len(result)), updates)
        return result

    # Reductions and products

    def reduce(self, x: Any) -> Any:
        if self.attrs["kind"] == "sum":
            return x.sum(self.attrs["axes"], _wide(x), keepdims=True)
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return x.max(self.attrs["axes"], keepdims=True, initial=lowest)

    def cumsum(self, x: Any) -> Any:
        axis = self.attrs["axis"]
        flipped = axis if self.attrs["reverse"] else ()
        return np.flip(np.flip(x, flipped).cumsum(axis, _wide(x)), flipped)

    def softmax(self, x: Any) -> Any:
        shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
        total = np.exp(shifted).sum(-1, keepdims=True)
        return shifted - np.log(total) if self.attrs["log"] else np.exp(shifted) / total

    def matmul(self, a: Any, b: Any) -> Any:
        return a @ b

    def batch_norm(self, x: Any, gamma: Any, beta: Any) -> Any:
        mean = _per_channel(x) / _rows(x)
        variance = _per_channel((x - mean) ** 2) / _rows(x)
        return [(x - mean) / np.sqrt(variance + self.attrs["eps"]) * gamma + beta, mean, variance]

    def batch_norm_grad(self, x: Any, gamma: Any, mean: Any, variance: Any, dy: Any) -> Any:
        deviation = np.sqrt(variance + self.attrs["eps"])
        standard = (x - mean) / deviation
        dgamma, dbeta = _per_channel(dy * standard), _per_channel(dy)
        return [gamma / deviation * (dy - (dbeta + standard * dgamma) / _rows(x)), dgamma, dbeta]

    # Windows

    def _taps(self, inner: Sequence[int], outer: Sequence[int]) -> Iterator[tuple[Any, Any, Any]]:
        """For each place in the kernel: it, the input elements under it, and their windows."""
        attrs = self.attrs
        for tap in itertools.product(*map(range, attrs["kernel"])):
            sources, targets = [], []
            for axis, k in enumerate(tap):
                shift = k * attrs["dilation"][axis] - bind(attrs["padding"][axis][0], self.sizes)
                places = np.arange(outer[axis + 1]) * attrs["stride"][axis] + shift
                inside = (places >= 0) & (places < inner[axis + 1])
                sources.append(places[inside])
                targets.append(np.flatnonzero(inside))
            yield (..., *tap), (np.s_[:], *np.ix_(*sources)), (np.s_[:], *np.ix_(*targets))

    def _groups(self, outputs: int, inputs: int) -> Iterator[tuple[Any, Any]]:
        """Each group's output channels and input channels."""
        size = outputs // self.attrs["groups"]
        for g in range(self.attrs["groups"]):
            yield np.s_[g * size : (g + 1) * size], np.s_[g * inputs : (g + 1) * inputs]

    def conv(self, x: Any, w: Any) -> Any:
        y = np.zeros(self.shape, self.dtype)
        for tap, source, target in self._taps(x.shape, y.shape):
            for o, i in self._groups(*w.shape[:2]):
                y[(*target, o)] += x[(*source, i)] @ w[o][tap].T
        return y

    def conv_input_grad(self, dy: Any, w: Any) -> Any:
        dx = np.zeros(self.shape, self.dtype)
        for tap, source, target in self._taps(dx.shape, dy.shape):
            for o, i in self._groups(*w.shape[:2]):
                dx[(*source, i)] += dy[(*target, o)] @ w[o][tap]
        return dx

    def conv_weight_grad(self, x: Any, dy: Any) -> Any:
        dw, rows = np.zeros(self.shape, self.dtype), list(range(x.ndim - 1))
        for tap, source, target in self._taps(x.shape, dy.shape):
            for o, i in self._groups(*self.shape[:2]):
                dw[o][tap] = np.tensordot(dy[(*target, o)], x[(*source, i)], (rows, rows))
        return dw

    def pool(self, x: Any) -> Any:
        return self._pooled(x, self.shape)

    def _pooled(self, x: Any, shape: tuple[int, ...]) -> Any:
        combine, start = (np.add, 0) if self.attrs["kind"] == "sum" else (np.maximum, -np.inf)
        y = np.full(shape, start, self.dtype)
        for _, source, target in self._taps(x.shape, shape):
            y[target] = combine(y[target], x[source])
        return y

    def pool_grad(self, x: Any, dy: Any) -> Any:
        dx, y, unclaimed = np.zeros(x.shape, self.dtype), self._pooled(x, dy.shape), np.array(dy)
        for _, source, target in self._taps(x.shape, dy.shape):
            if self.attrs["kind"] == "sum":
                dx[source] += dy[target]
            else:
                wins = x[source] == y[target]
                dx[source] += np.where(wins, unclaimed[target], 0)
                unclaimed[target] = np.where(wins, 0, unclaimed[target])
        return dx

    # Recurrences

    def scan(self, *inputs: Any) -> Any:
        count, fixed = self.attrs["carries"], self.attrs["carries"] + self.attrs["sequences"]
        states, stacked = (
            list(inputs[:count]),
            [np.zeros(s, self.dtype) for s in self.shapes[count:]],
        )
        for t in range(inputs[count].shape[1])[:: -1 if self.attrs["reverse"] else 1]:
            arguments = [*states, *(x[:, t] for x in inputs[count:fixed]), *inputs[fixed:]]
            buffers = {f"in{i}": x.reshape(-1) for i, x in enumerate(arguments)}
            results = Evaluator(buffers, self.sizes, self.dtype).results(self.attrs["body"])
            states = results[:count]
            for series, step in zip(stacked, results[count:], strict=True):
                series[:, t] = step
        return states + stacked


def _clamped(indices: Any, size: int) -> Any:
    return np.clip(indices, 0, size - 1)


def _wide(x: Any) -> Any:
    return np.float64 if x.dtype.kind == "f" else np.int64


def _rows(x: Any) -> int:
    return max(1, math.prod(x.shape[:-1]))


def _per_channel(x: Any) -> Any:
    return x.sum(tuple(range(x.ndim - 1)), np.float64)
