"""Stages bound to sizes, as one jitted function that works on resident buffers in place."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lamina.backends.base import Settings
from lamina.backends.jax_backend.devices import Devices
from lamina.backends.jax_backend.host_calls import HostCalls
from lamina.backends.jax_backend.lowering import Lowering
from lamina.backends.jax_backend.pieces import Pieces
from lamina.backends.jax_backend.stages import trace_stages
from lamina.backends.resident import Resident
from lamina.engine.dims import symbol
from lamina.engine.ir import KEY, Node, Program

_BATCH = symbol("batch")


class Run(NamedTuple):
    """A run that may still be going on.

    Attributes:
        passed: Whether every guard held, for a later run to read on the device.
        report: All that the host needs, so that one transfer brings it: the number of stages whose
            guards held, then the values of each write to the host's `buffers`.
        spans: For each of those writes: its stage, buffer, offset and size.
    """

    buffers: Mapping[str, Any]
    stages: int
    spans: Sequence[tuple[int, str, int, int]]
    passed: Any
    report: Any

    def finish(self) -> bool:
        """Wait for it, and fill the host's buffers. False if a guard stopped it."""
        report, at = np.asarray(self.report), 1
        done = int(report[0])
        for stage, name, offset, size in self.spans:
            if stage < done:
                self.buffers[name].reshape(-1)[offset : offset + size] = report[at : at + size]
            at += size
        return done == self.stages


class JaxPlan:
    """Buffers that are `Resident` stay on the device. The others go there and back on each run."""

    def __init__(
        self,
        stages: Sequence[Program],
        names: Sequence[str],
        sizes: Mapping[str, int],
        settings: Settings,
        devices: Devices,
    ) -> None:
        self.stages, self.sizes, self.settings, self.devices = stages, sizes, settings, devices
        nodes = [node for stage in stages for node in stage.nodes]
        reads = [node for node in nodes if node.op == "read"]
        self._written = {write.buffer for stage in stages for write in stage.writes}
        self._read = {node.attrs["buffer"] for node in reads}
        if any(node.op == "random" for node in nodes):
            self._read.add(KEY)
        used = self._read | self._written
        self._places = {name: i for i, name in enumerate(names) if name in used}
        self._batched = {n.attrs["buffer"] for n in reads if n.outputs[0].shape[:1] == (_BATCH,)}
        self._go = devices.copies(np.True_)
        self._spans: list[tuple[int, str, int, int]] = []
        self._host_calls, self._calls_host = HostCalls(settings.dtype), _calls_host(nodes)
        # A host call may raise, and the old values must then still be there.
        donated = () if self._calls_host else (0,)
        self._call = jax.jit(self._trace, donate_argnums=donated, out_shardings=devices.everywhere)

    def run(self, *buffers: Any) -> bool:
        return self._start(buffers, self._go).finish()

    def start(self, *buffers: Any, after: Run | None = None) -> Run:
        """Begin a run, which changes nothing if a guard stops the run `after`.

        The buffers that are not resident must be left alone until it is finished.
        """
        run = self._start(buffers, self._go if after is None else after.passed)
        run.report.copy_to_host_async()
        return run

    def _start(self, buffers: Sequence[Any], proceed: Any) -> Run:
        kept: dict[str, Resident] = {}
        host: dict[str, Any] = {}
        for name, i in self._places.items():
            (kept if type(buffers[i]) is Resident else host)[name] = buffers[i]
        with self.devices.word_size(), self.devices.lock:
            changing: dict[str, Any] = {}
            fixed: dict[str, Any] = {}
            for name, resident in kept.items():
                (changing if name in self._written else fixed)[name] = resident.pieces()
            given = {name: host[name] for name in self._read if name in host}
            for name in self._batched:
                given[name] = self.devices.send_rows(given[name])
            if self._calls_host:
                changed, *results = jax.block_until_ready(
                    self._call(changing, fixed, given, proceed)
                )
                self._host_calls.reraise()
                _replace(kept, changed)
            else:
                results = self._call_in_place(kept, (changing, fixed, given, proceed))
        return Run(host, len(self.stages), self._spans, *results)

    def _call_in_place(self, kept: Mapping[str, Resident], arguments: tuple[Any, ...]) -> Any:
        """The call consumes the only copy of the state, so Ctrl-C must not lose its result.

        Python raises a signal's exception between bytecodes, and none runs inside `extend`.
        """
        results: list[Any] = []
        try:
            results.extend(itertools.starmap(self._call, [arguments]))
            _replace(kept, results[0][0])
        except BaseException:
            if results:
                _replace(kept, results[0][0])
            raise
        return results[0][1:]

    def _trace(self, changing: Any, fixed: Any, given: Any, proceed: Any) -> Any:
        before = {name: Pieces(pieces) for name, pieces in (changing | fixed).items()}
        shared_out = {name: self.devices.by_rows(given[name]) for name in self._batched}
        buffers = before | given | shared_out
        lowering = Lowering(buffers, self.sizes, self.settings, self._host_calls)
        passed, results = trace_stages(self.stages, lowering, buffers, changing, proceed)
        self._spans = [(i, write.buffer, write.offset, value.size) for i, write, value in results]
        done = jnp.stack(passed).sum(dtype=self.settings.dtype, keepdims=True)
        report = jnp.concatenate([done, *(value.reshape(-1) for *_, value in results)])
        changed = {name: buffers[name].cut_at(before[name].cuts) for name in changing}
        return changed, passed[-1], report


def _replace(kept: Mapping[str, Resident], changed: Mapping[str, Any]) -> None:
    for name, pieces in changed.items():
        kept[name].replace(pieces)


def _calls_host(nodes: Iterable[Node]) -> bool:
    return any(
        node.op == "host_call" or (node.op == "scan" and _calls_host(node.attrs["body"].nodes))
        for node in nodes
    )
