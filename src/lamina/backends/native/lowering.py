"""Turns a program, at given sizes, into instructions."""

import itertools
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina import _native
from lamina.backends.native.assembler import assemble
from lamina.backends.native.builder import Builder
from lamina.backends.native.linking import link
from lamina.backends.native.passes.fusion import fuse
from lamina.backends.native.passes.operations import CHAIN, Operation
from lamina.backends.native.passes.scatters import attach_scatters
from lamina.backends.native.rules.base import RULES, BoundOperation, has_kernel
from lamina.backends.native.rules.chains import chain_launch
from lamina.backends.native.stores import Store, store_all
from lamina.backends.native.views import Ints, Storage, View, dense
from lamina.engine.composites.base import inline
from lamina.engine.dims import Dim, Shape, bind, bind_shape
from lamina.engine.ir import Program, Value, Write


class _Prepared(NamedTuple):
    """All that can be worked out about a program without its sizes."""

    operations: list[Operation]
    writes: tuple[Write, ...]


_prepared: weakref.WeakKeyDictionary[Program, _Prepared] = weakref.WeakKeyDictionary()


def _prepare(program: Program, dtype: Any) -> _Prepared:
    if program not in _prepared:
        operations, fused = fuse(inline(program, dtype, has_kernel))
        for each in operations:
            if chain := each if each.op is CHAIN else each.attrs.get("chain"):
                code = assemble(chain.attrs["nodes"], _given(chain.inputs), _given(chain.outputs))
                chain.attrs = {**chain.attrs, "code": code}
        _prepared[program] = _Prepared(attach_scatters(operations, fused.results), fused.writes)
    return _prepared[program]


def _given(values: list[Value | None]) -> list[Value]:
    return [x for x in values if x]


class Lowering:
    """Adds one program to a builder.

    A primitive that only rearranges, or that steers the run, is the method of its name here. The
    others have `rules`. Each returns the views of its results.
    """

    def __init__(
        self,
        builder: Builder,
        sizes: Mapping[str, int],
        arguments: Mapping[str, View] | None = None,
    ) -> None:
        """`arguments` are views that stand for whole buffers: a loop body's inputs."""
        self.builder, self.sizes, self.arguments = builder, sizes, arguments or {}
        self._shapes: dict[Shape, Ints] = {}
        self._stored: dict[str | None, list[int]] = {}

    def add(self, program: Program, renamed: Mapping[str, str] | None = None) -> None:
        """`renamed` sends the writes to some buffers to others."""
        operations, writes = _prepare(program, self.builder.target.dtype)
        begin, views = len(self.builder.instructions), dict[Value, View]()
        for operation in operations:
            self.builder.scope = operation.scope
            mask = views[operation.mask] if operation.mask else None
            call = BoundOperation(self.builder, operation, self.bound, mask)
            op = operation.op
            rule = RULES[op].lower if op in RULES else op.rule_in(self)
            results = rule(call, *(x and views[x] for x in operation.inputs))
            listed = results if isinstance(results, list) else [results]
            views.update((y, view) for y, view in zip(operation.outputs, listed, strict=True) if y)
        names = renamed or {}
        stores = [
            Store(names.get(buffer, buffer), offset, views[y], y.node.scope)
            for buffer, offset, y in writes
        ]
        store_all(self.builder, begin, stores)
        for store in stores:
            self._stored.setdefault(store.buffer, []).append(store.offset)

    def bound(self, shape: Shape) -> Ints:
        if shape not in self._shapes:
            self._shapes[shape] = bind_shape(shape, self.sizes)
        return self._shapes[shape]

    # Sources

    def read(self, call: BoundOperation) -> View:
        name = call.attrs["buffer"]
        return self.arguments.get(name) or dense(
            Storage(buffer=name, integer=call.integer), call.attrs["offset"], call.shape
        )

    def constant(self, call: BoundOperation) -> View:
        return self.builder.constant(self._number(call.attrs["value"]), call.integer)

    def array(self, call: BoundOperation) -> View:
        return self.builder.constant(call.attrs["value"], call.integer)

    def iota(self, call: BoundOperation) -> View:
        return self.builder.constant(np.arange(call.shape[0]), call.integer)

    def zeros(self, call: BoundOperation) -> View:
        return self.builder.constant(0).broadcast(call.shape)

    def _number(self, value: float | Dim) -> float:
        return bind(value, self.sizes) if isinstance(value, Dim) else value

    # Moves

    def reshape(self, call: BoundOperation, x: View) -> View:
        return self.builder.reshaped(x, call.shape)

    def transpose(self, call: BoundOperation, x: View) -> View:
        return x.transposed(call.attrs["axes"])

    def broadcast(self, call: BoundOperation, x: View) -> View:
        return x.broadcast(call.shape)

    def slice(self, call: BoundOperation, x: View) -> View:
        return x.sliced(self.bound(call.attrs["start"]), call.attrs["step"], call.shape)

    def pad(self, call: BoundOperation, x: View) -> View:
        y = self.builder.zeros(call.shape, call.integer)
        self.builder.copy(x, y.sliced(self.bound(call.attrs["start"]), call.attrs["step"], x.shape))
        return y

    def concat(self, call: BoundOperation, *parts: View) -> View:
        if call.attrs["axis"] == 0 and _adjacent(parts):
            return dense(parts[0].storage, parts[0].offset, call.shape)
        y, axis, start = call.result(), call.attrs["axis"], 0
        for part in parts:
            self.builder.copy(part, y._replace(offset=start * y.strides[axis], shape=part.shape))
            start += part.shape[axis]
        return y

    # Elementwise

    def chain(self, call: BoundOperation, *inputs: View) -> list[View | None]:
        results, scattered = call.results(), call.attrs.get("scattered")
        rows = [self.builder.contiguous(x) for x in inputs[-2:]] if scattered else []
        inputs = inputs[: len(inputs) - len(rows)]
        outputs = [y for y in results if y]
        launch = chain_launch(call, call.operation, inputs, outputs)
        size = math.prod(launch.shape)
        ints = {
            **launch.ints,
            "shape": launch.shape,
            "cuts": self._cuts(inputs, size),
            "masked_rows": [call.mask.size if call.mask else 0],
        }
        if scattered:
            stream, table, column_major = scattered
            height, width = self.bound(table)
            ints["scattered"], ints["table"] = [stream], [height, rows[1].size, width]
            ints["table_strides"] = [1, height] if column_major else [width, 1]
        self.builder.launch(
            "scattered_chain" if scattered else "elementwise",
            [*launch.streams, *rows] if scattered else [*launch.streams, call.mask],
            outputs,
            ints,
            launch.reals,
            flops=size * launch.flops_per_element,
            in_place=[(outputs[o], inputs[i]) for o, i in call.attrs["code"].in_place],
        )
        return results

    def _cuts(self, inputs: Sequence[View], size: int) -> list[int]:
        """Where the tensors that earlier stages stored begin, within inputs that span several."""
        spans = [x for x in inputs if x.contiguous and x.size == size]
        cuts = {start - x.offset for x in spans for start in self._stored.get(x.storage.buffer, ())}
        return sorted(cut for cut in cuts if 0 < cut < size)

    # Control

    def guard(self, call: BoundOperation, x: View) -> list[View]:
        self.builder.add("guard", _native.guard(self.builder.target.dtype.itemsize), [x], [])
        return []

    def host_call(self, call: BoundOperation, *inputs: View) -> list[View]:
        function, dtype = call.attrs["function"], self.builder.target.dtype
        arguments = [self.builder.contiguous(x) for x in inputs]
        outputs = [self.builder.temporary(shape) for shape in call.shapes]

        def on_bytes(copies: list[bytearray]) -> list[Any]:
            pairs = zip(copies, arguments, strict=True)
            results = function(*(np.ndarray(x.shape, dtype, data) for data, x in pairs))
            with np.errstate(over="ignore"):
                return [
                    np.array(np.broadcast_to(result, y.shape), dtype, order="C")
                    for result, y in zip(results, outputs, strict=True)
                ]

        self.builder.retained.append(on_bytes)
        sizes = [[x.size * dtype.itemsize for x in views] for views in (arguments, outputs)]
        self.builder.add("host_call", _native.host_call(on_bytes, *sizes), arguments, outputs)
        return outputs

    def scan(self, call: BoundOperation, *inputs: View) -> list[View]:
        """The body is planned once. It updates the states in place, and walks along the series."""
        builder, count = self.builder, call.attrs["carries"]
        fixed, length = count + call.attrs["sequences"], inputs[count].shape[1]
        states = [builder.copy(x, builder.temporary(x.shape)) for x in inputs[:count]]
        # Time comes first in memory, so that each step's result is contiguous.
        stacked = [
            builder.temporary((time, batch, *rest)).transposed([1, 0, *range(2, 2 + len(rest))])
            for batch, time, *rest in call.shapes[count:]
        ]
        operands = {f"in{i}": x for i, x in enumerate([*states, *inputs[count:]])}
        operands |= {f"out{i}": y for i, y in enumerate(stacked, count)}
        itemsize, steps, arguments = builder.target.dtype.itemsize, [], {}
        for i, (name, x) in enumerate(operands.items()):
            own = x._replace(storage=Storage(buffer=name, integer=x.storage.integer), offset=0)
            if count <= i < fixed or i >= len(inputs):
                steps.append(x.strides[1] * itemsize)
                arguments[name] = _first_step(own)
            else:
                steps.append(0)
                # Constant weights are passed as they are, so that products can pack them.
                arguments[name] = own if x.storage.array is None else x

        body = Builder(builder.target, builder.retained)
        renamed = {f"out{i}": f"in{i}" for i in range(count)}
        Lowering(body, self.sizes, arguments).add(call.attrs["body"], renamed)
        linked = link(body.instructions, list(operands), itemsize, only_kind="working")
        scratch_bytes = linked.workspaces["working"]
        loop = _native.loop(linked.routine, length, call.attrs["reverse"], steps, scratch_bytes)
        flops = length * sum(instruction.flops for instruction in body.instructions)
        builder.add("scan", loop, [*states, *inputs[count:]], stacked, flops)
        return [*states, *stacked]


def _adjacent(parts: Sequence[View]) -> bool:
    """Whether they follow each other in one buffer, as a layer's parameters do."""
    buffer = parts[0].storage.buffer
    return (
        buffer is not None
        and all(x.contiguous and x.storage.buffer == buffer and not x.storage.start for x in parts)
        and all(a.offset + a.size == b.offset for a, b in itertools.pairwise(parts))
    )


def _first_step(x: View) -> View:
    shape, strides = ((each[0], *each[2:]) for each in (x.shape, x.strides))
    return View(x.storage, x.offset, shape, strides)
