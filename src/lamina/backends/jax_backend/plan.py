"""Stages bound to sizes, as one jitted function that works on resident buffers in place."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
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


@dataclass(frozen=True)
class Run:
    """A run that may still be going on.

    Attributes:
        passed: For each stage, whether its guard and all earlier ones held.
        results: For each stage, the values of its writes to the host's `buffers`.
    """

    stages: Sequence[Program]
    buffers: Mapping[str, Any]
    passed: Sequence[Any]
    results: Sequence[Sequence[Any]]

    def finish(self) -> bool:
        """Wait for it, and fill the host's buffers. False if a guard stopped it."""
        finished = bool(np.asarray(self.passed[-1]))
        for stage, passed, results in zip(self.stages, self.passed, self.results, strict=True):
            if finished or np.asarray(passed):
                writes = (write for write in stage.writes if write.buffer in self.buffers)
                for (name, offset, _), result in zip(writes, results, strict=True):
                    values = np.asarray(result).reshape(-1)
                    self.buffers[name].reshape(-1)[offset : offset + values.size] = values
        return finished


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
        used = {KEY, *self._written, *(node.attrs["buffer"] for node in reads)}
        self._places = {name: i for i, name in enumerate(names) if name in used}
        self._batched = {n.attrs["buffer"] for n in reads if n.outputs[0].shape[:1] == (_BATCH,)}
        self._go = devices.copies(np.True_)
        self._host_calls, self._calls_host = HostCalls(settings.dtype), _calls_host(nodes)
        # A host call may raise, and the old values must then still be there.
        donated = () if self._calls_host else (0,)
        self._call = jax.jit(self._trace, donate_argnums=donated, out_shardings=devices.everywhere)

    def run(self, *buffers: Any) -> bool:
        return self.start(*buffers).finish()

    def start(self, *buffers: Any, after: Run | None = None) -> Run:
        """Begin a run, which changes nothing if a guard stops the run `after`.

        The buffers that are not resident must be left alone until it is finished.
        """
        kept: dict[str, Resident] = {}
        given: dict[str, Any] = {}
        for name, i in self._places.items():
            (kept if isinstance(buffers[i], Resident) else given)[name] = buffers[i]
        locks = [self._host_calls.lock] if self._calls_host else [x.lock for x in kept.values()]
        with self.devices.word_size(), contextlib.ExitStack() as held:
            for lock in locks:
                held.enter_context(lock)
            changed, passed, results = self._call(
                {name: x.pieces() for name, x in kept.items() if name in self._written},
                {name: x.pieces() for name, x in kept.items() if name not in self._written},
                given | {name: self.devices.send_rows(given[name]) for name in self._batched},
                self._go if after is None else after.passed[-1],
            )
            if self._calls_host:
                jax.block_until_ready((changed, passed, results))
                self._host_calls.reraise()
            for name, pieces in changed.items():
                kept[name].replace(pieces)
        return Run(self.stages, given, passed, results)

    def _trace(self, changing: Any, fixed: Any, given: Any, proceed: Any) -> Any:
        before = {name: Pieces(pieces) for name, pieces in (changing | fixed).items()}
        shared_out = {name: self.devices.by_rows(given[name]) for name in self._batched}
        buffers = before | given | shared_out
        lowering = Lowering(buffers, self.sizes, self.settings, self._host_calls)
        passed, results = trace_stages(self.stages, lowering, buffers, changing, proceed)
        return {name: buffers[name].cut_at(before[name].cuts) for name in changing}, passed, results


def _calls_host(nodes: Iterable[Node]) -> bool:
    return any(
        node.op == "host_call" or (node.op == "scan" and _calls_host(node.attrs["body"].nodes))
        for node in nodes
    )
