"""From a task and a batch's shapes to a plan: traced once, planned once per shape."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lamina.backends.base import Plan, PlanCache
from lamina.engine import dims, ir
from lamina.engine.primitives.sources import RANDOM
from lamina.engine.recompute import recompute
from lamina.engine.rewrites.layout import cancel_transposes
from lamina.engine.rewrites.narrowing import narrow_to_steps
from lamina.engine.rewrites.resolution import convolve_smaller_images
from lamina.engine.rows import row_shapes
from lamina.engine.simplify import simplify
from lamina.engine.sizes import check_sizes
from lamina.engine.tensor import tracing
from lamina.errors import ShapeError
from lamina.execution.feed import Feed, Field, sizes_of
from lamina.execution.scalars import Scalars
from lamina.execution.tasks import Gradients, Task
from lamina.execution.trace import Check, Trace
from lamina.network.locks import fork_safe_lock
from lamina.network.network import Network
from lamina.network.offsets import offsets_of

PERSISTENT = ("params", "gradients", "state", "scalars", ir.KEY, "loss")
"""The buffers that every plan takes, before its batch's fields and its outputs."""

_NODE_BYTES = 2_000


@dataclass(frozen=True)
class Traced:
    """A task's program, and the symbolic shapes of what it reads and gives."""

    program: ir.Program
    fields: Mapping[Field, dims.Shape]
    outputs: Mapping[str, dims.Shape]
    checks: Sequence[Check]
    needing_larger_batch: Sequence[str]

    @cached_property
    def row_shapes(self) -> set[dims.Shape]:
        """Those of the tensors that have a row per example; none if examples may interact."""
        return row_shapes(self.program)

    @cached_property
    def draws(self) -> bool:
        """Whether it draws random numbers."""
        return any(node.op is RANDOM for node in self.program.nodes)


class BoundCall:
    """A traced task, bound to sizes and to the `dtypes` of its feed.

    Attributes:
        run: The plan's.
        first_shape: The first output's.
    """

    def __init__(
        self,
        traced: Traced,
        sizes: Mapping[str, int],
        plan: Plan,
        dtype: np.dtype[Any],
        dtypes: Sequence[np.dtype[Any]],
    ) -> None:
        self.traced, self.sizes, self.dtype, self.dtypes = traced, sizes, dtype, dtypes
        self.plan, self.run = plan, plan.run
        self.outputs = {name: dims.bind_shape(s, sizes) for name, s in traced.outputs.items()}
        self.first_shape = next(iter(self.outputs.values()), ())
        integers = {write.buffer for write in traced.program.writes if write.value.dtype is ir.INT}
        self._types = {k: np.int64 if f"out:{k}" in integers else dtype for k in self.outputs}

    def new_outputs(self, given: Mapping[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
        """Arrays for the plan to fill, in its order. Those that are not `given` are new."""
        shapes, types = self.outputs.items(), self._types
        if given:
            return {k: given[k] if k in given else np.empty(s, types[k]) for k, s in shapes}
        return {name: np.empty(shape, types[name]) for name, shape in shapes}


class Compiler:
    """Traces and plans one blueprint, for any number of threads.

    Attributes:
        calls: Every bound call. One that was made with an `alias` is found by `calls.get(alias)`,
            which lets a caller that has met some arrays' shapes skip building a feed.
        offsets: What its programs leave to their callers, if anything.
        buffers: The arrays of `PERSISTENT`, for a program that draws nothing and has no schedule.
    """

    def __init__(self, network: Network) -> None:
        self.blueprint, self.backend, self.dtype = network.blueprint, network.backend, network.dtype
        self.scalars, self.offsets = Scalars(self.dtype), offsets_of(self.blueprint) or None
        kept = network.kept_params, network.kept_work, network.progress.kept_state
        self.buffers = *kept, self.scalars.array, network.key(0), network.loss
        self._traces: PlanCache[Traced | dims.SizeDependent] = PlanCache()
        self.calls: PlanCache[BoundCall] = PlanCache()
        self._lock = fork_safe_lock(wait=False)

    def call(
        self, task: Task, feed: Feed, then: Sequence[ir.Program] = (), alias: Hashable = None
    ) -> BoundCall:
        """The plan that runs `task` on this feed, and `then` the other stages."""
        key = (task, *then, *((field, array.shape, array.dtype) for field, array in feed.items()))
        call = self.calls.get(key) or self._bind(key, task, feed, then)
        if alias is not None:
            with self._lock:
                self.calls.alias(alias, key)
        return call

    def _bind(self, key: Hashable, task: Task, feed: Feed, then: Sequence[ir.Program]) -> BoundCall:
        with self._lock:
            traced, sizes = self.traced_for(task, feed)
            check_sizes(traced.program, sizes)
            outputs = (f"out:{name}" for name in traced.outputs)
            buffers = [*PERSISTENT, *(field.buffer for field in feed), *outputs]
            plan = self.backend.plan([traced.program, *then], buffers, sizes)
            call = BoundCall(traced, sizes, plan, self.dtype, [x.dtype for x in feed.values()])
            return self.calls.put(key, call, self.backend.cost(plan).nbytes)

    def plain(self, call: BoundCall, *arrays: np.ndarray) -> list[np.ndarray]:
        """As a feed would hold them, arrays like those that a call with an alias was bound for."""
        offsets, ready = self.offsets, []
        for (field, shape), array, dtype in zip(
            call.traced.fields.items(), arrays, call.dtypes, strict=True
        ):
            if offsets and field.role != "classes" and field.name in offsets:
                if array.ndim != len(shape):
                    array = array.reshape(dims.bind_shape(shape, call.sizes))
                array = offsets.removed(field.name, array)
            ready.append(np.ascontiguousarray(array, dtype))
        return ready

    def traced_for(self, task: Task, feed: Feed) -> tuple[Traced, dict[str, int]]:
        """The task's program for this feed, whose shapes it checks, and the feed's sizes."""
        sizes = sizes_of(self.blueprint, feed)
        with self._lock:
            traced = self._most_general(task, feed, sizes)
        self._check_fields(traced, feed, sizes)
        return traced, sizes

    def _most_general(self, task: Task, feed: Feed, sizes: dict[str, int]) -> Traced:
        """With every size symbolic; else with equal sizes tied; else for these sizes alone."""
        fields, integers = tuple(feed), tuple(f for f in feed if feed[f].dtype.kind == "i")
        first: dict[int, str] = {}
        tied = {n: n if n == "batch" else first.setdefault(v, n) for n, v in sizes.items()}
        # Batch norm treats a lone example differently, so it must see the sizes that are 1.
        lone = sizes["batch"] == 1 and (
            isinstance(task, Gradients) or getattr(task, "training", False)
        )
        lone = lone and any(slot.is_statistic for slot in self.blueprint.slots)
        ones = {name: 1 for name, size in sizes.items() if lone and size == 1}
        for names in ({name: name for name in sizes}, tied):
            try:
                symbols = {n: ones.get(n) or dims.symbol(s) for n, s in names.items()}
                return self.traced(task, fields, symbols, integers)
            except dims.SizeDependent:
                pass
        return self.traced(task, fields, sizes, integers)

    def traced(
        self,
        task: Task,
        fields: tuple[Field, ...],
        sizes: Mapping[str, dims.Size],
        integers: tuple[Field, ...] = (),
    ) -> Traced:
        """Raises `SizeDependent` if the task cannot be traced with symbols for `sizes`."""
        key: Hashable = (task, fields, integers, *sizes.items())
        found = self._traces.get(key)
        if found is None:
            try:
                found = self._trace(
                    task, Trace(self.blueprint, fields, sizes, self.scalars, integers)
                )
            except dims.SizeDependent as reason:
                found = dims.SizeDependent(*reason.args)  # Its traceback would hold the caller.
            nodes = len(found.program.nodes) if isinstance(found, Traced) else 1
            self._traces.put(key, found, nodes * _NODE_BYTES)
        if isinstance(found, dims.SizeDependent):
            raise dims.SizeDependent(*found.args)
        return found

    def _trace(self, task: Task, trace: Trace) -> Traced:
        options = self.blueprint.options
        with tracing(options.dtype):
            task.build(trace)
            program = cancel_transposes(simplify(trace.program()))
            program = narrow_to_steps(convolve_smaller_images(program))
        if options.cache == "none" and isinstance(task, Gradients):
            program = recompute(program)
        outputs = {name: value.shape for name, value in trace.outputs.items()}
        return Traced(program, trace.shapes, outputs, trace.checks, trace.needing_larger_batch)

    def _check_fields(self, traced: Traced, feed: Feed, sizes: Mapping[str, int]) -> None:
        for field, shape in traced.fields.items():
            given, wanted = feed[field].shape, dims.bind_shape(shape, sizes)
            if given != wanted:
                counted = f"x has {sizes['batch']} examples, so " if given[:1] != wanted[:1] else ""
                raise ShapeError(
                    f"{field.title(self.blueprint)} has shape {given}, but {counted}it must have "
                    f"shape {wanted}."
                )


def compiler_of(network: Network) -> Compiler:
    """The compiler of the network's present blueprint."""
    derived = network.derived
    found: Compiler = derived.get(Compiler) or derived.setdefault(Compiler, Compiler(network))
    return found
