"""Stages bound to sizes, as one jitted function that works on resident buffers in place."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lamina.backends.base import Settings
from lamina.backends.jax_backend.devices import Devices
from lamina.backends.jax_backend.host_calls import HostCalls
from lamina.backends.jax_backend.lowering import JaxLowering
from lamina.backends.jax_backend.pieces import Pieces, touched
from lamina.backends.jax_backend.stages import trace_stages
from lamina.backends.resident import Resident
from lamina.engine.dims import bind_shape, symbol
from lamina.engine.ir import KEY, OpNode, Program
from lamina.engine.primitives.markers import HOST_CALL
from lamina.engine.primitives.sources import RANDOM, READ
from lamina.engine.scan import SCAN

_BATCH = symbol("batch")


class Span(NamedTuple):
    """The elements of a buffer that a stage writes."""

    stage: int
    buffer: str
    start: int
    stop: int


class PendingRun(NamedTuple):
    """A run that may still be going on.

    Attributes:
        passed: Whether every guard held, for a later run to read on the device.
        report: All that the host needs, so that one transfer brings it: the number of stages whose
            guards held, then the values for the `spans` of the host's `buffers`.
    """

    buffers: Mapping[str, Any]
    stages: int
    spans: Sequence[Span]
    passed: Any
    report: Any

    def finish(self) -> bool:
        """Wait for it, and fill the host's buffers. False if a guard stopped it."""
        report, at = np.asarray(self.report), 1
        done = int(report[0])
        for stage, name, start, stop in self.spans:
            if stage < done:
                self.buffers[name].reshape(-1)[start:stop] = report[at : at + stop - start]
            at += stop - start
        return done == self.stages


class JaxPlan:
    """Buffers that are `Resident` stay on the device. The others go there and back on each run.

    Only the pieces that are written are donated and returned, so frozen ones cost a step nothing.
    """

    def __init__(
        self,
        stages: Sequence[Program],
        names: Sequence[str],
        sizes: Mapping[str, int],
        settings: Settings,
        devices: Devices,
    ) -> None:
        self.stages, self.sizes, self.settings, self.devices = stages, sizes, settings, devices
        self._spans = [
            Span(i, name, offset, offset + math.prod(bind_shape(value.shape, sizes)))
            for i, stage in enumerate(stages)
            for name, offset, value in stage.writes
        ]
        nodes = [node for stage in stages for node in stage.nodes]
        reads = [node for node in nodes if node.op is READ]
        self._read = {node.attrs["buffer"] for node in reads}
        if any(node.op is RANDOM for node in nodes):
            self._read.add(KEY)
        used = self._read | {span.buffer for span in self._spans}
        self._places = {name: i for i, name in enumerate(names) if name in used}
        self._batched = {n.attrs["buffer"] for n in reads if n.outputs[0].shape[:1] == (_BATCH,)}
        self._go = devices.copies(np.True_)
        self._host_calls, self._calls_host = HostCalls(settings.dtype), _calls_host(nodes)
        self._written: dict[str, list[bool]] = {}
        self._unwritten: dict[str, list[bool]] = {}
        self._reported: list[Span] = []
        self._call: Any = None

    def run(self, *buffers: Any) -> bool:
        return self._start(buffers, self._go).finish()

    def start(self, *buffers: Any, after: PendingRun | None = None) -> PendingRun:
        """Begin a run, which changes nothing if a guard stops the run `after`.

        The buffers that are not resident must be left alone until it is finished.
        """
        run = self._start(buffers, self._go if after is None else after.passed)
        run.report.copy_to_host_async()
        return run

    def _start(self, buffers: Sequence[Any], proceed: Any) -> PendingRun:
        kept: dict[str, Resident] = {}
        host: dict[str, Any] = {}
        for name, i in self._places.items():
            (kept if type(buffers[i]) is Resident else host)[name] = buffers[i]
        with self.devices.word_size(), self.devices.lock:
            if self._call is None:
                self._prepare(kept)
            pieces = {name: resident.pieces() for name, resident in kept.items()}
            given = {name: array for name, array in host.items() if name in self._read}
            for name in self._batched:
                given[name] = self.devices.send_rows(given[name])
            changing, fixed = _chosen(pieces, self._written), _chosen(pieces, self._unwritten)
            _, passed, report = self._commit(kept, pieces, (changing, fixed, given, proceed))
        return PendingRun(host, len(self.stages), self._reported, passed, report)

    def _prepare(self, kept: Mapping[str, Resident]) -> None:
        """The first run shows which buffers are resident, and how they are cut."""
        for name, resident in kept.items():
            written = np.zeros(len(resident.cuts) - 1, bool)
            spans = [span for span in self._spans if span.buffer == name]
            for span in spans:
                written[touched(resident.cuts, span.start, span.stop)] = True
            self._unwritten[name] = (~written).tolist()
            if spans:
                self._written[name] = written.tolist()
        self._reported = [span for span in self._spans if span.buffer not in self._written]
        # A host call may raise, and the old values must then still be there.
        donated = () if self._calls_host else (0,)
        everywhere = self.devices.everywhere
        self._call = jax.jit(self._trace, donate_argnums=donated, out_shardings=everywhere)

    def _commit(self, kept: Mapping[str, Resident], pieces: Any, arguments: Any) -> Any:
        """Make the call, and give the residents the pieces that it returns."""

        def adopt(changed: Any) -> None:
            for name, new in changed.items():
                old = itertools.compress(pieces[name], self._unwritten[name])
                kept[name].replace(_merged(self._written[name], new, old))

        if self._calls_host:
            result = jax.block_until_ready(self._call(*arguments))
            self._host_calls.reraise()
            adopt(result[0])
            return result
        # The call consumes the only copy of the state, so Ctrl-C must not lose its result. Python
        # raises a signal's exception between bytecodes, and none runs in `extend` after the call.
        results: list[Any] = []
        try:
            results.extend(itertools.starmap(self._call, [arguments]))
            adopt(results[0][0])
        except BaseException:
            if results:
                adopt(results[0][0])
            raise
        return results[0]

    def _trace(self, changing: Any, fixed: Any, given: Any, proceed: Any) -> Any:
        buffers = given | {name: self.devices.by_rows(given[name]) for name in self._batched}
        for name, parts in fixed.items():
            if name in changing:
                parts = _merged(self._written[name], changing[name], parts)
            buffers[name] = Pieces(parts)
        lowering = JaxLowering(buffers, self.sizes, self.settings, self._host_calls)
        passed, results = trace_stages(self.stages, lowering, buffers, changing, proceed)
        done = jnp.stack(passed).sum(dtype=self.settings.dtype, keepdims=True)
        report = jnp.concatenate([done, *(value.reshape(-1) for value in results)])
        changed = _chosen({name: buffers[name].parts for name in changing}, self._written)
        return changed, passed[-1], report


def _chosen(pieces: Mapping[str, Any], flags: Mapping[str, list[bool]]) -> dict[str, list[Any]]:
    return {name: list(itertools.compress(pieces[name], flags[name])) for name in flags}


def _merged(flags: Sequence[bool], if_true: Iterable[Any], if_false: Iterable[Any]) -> list[Any]:
    sources = iter(if_false), iter(if_true)
    return [next(sources[flag]) for flag in flags]


def _calls_host(nodes: Iterable[OpNode]) -> bool:
    return any(
        node.op is HOST_CALL or (node.op is SCAN and _calls_host(node.attrs["body"].nodes))
        for node in nodes
    )
