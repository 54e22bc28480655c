"""The JAX backend: a plan is one jitted function, on whichever devices JAX has."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lamina.backends.base import Backend, Plan, Settings
from lamina.backends.jax_backend.devices import Devices
from lamina.backends.jax_backend.plan import JaxPlan
from lamina.backends.resident import Resident
from lamina.engine.composites.base import inline
from lamina.engine.ir import Program


class JaxBackend(Backend):
    overlaps = True
    chunk_elements = 1 << 25  # A GPU needs this much work to hide the round trip.

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.devices = Devices()

    def plan(
        self, stages: Sequence[Program], buffers: Sequence[str], sizes: Mapping[str, int]
    ) -> Plan:
        inlined = [inline(stage, self.settings.dtype) for stage in stages]
        return JaxPlan(inlined, buffers, sizes, self.settings, self.devices)

    def keep(self, array: Any, cuts: Iterable[int]) -> Any:
        if not array.size:
            return array
        return Resident(array, sorted({0, *cuts, array.size}), self.devices)
