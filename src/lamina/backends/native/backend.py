"""The native backend and its plans."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lamina import _native
from lamina.backends.base import Backend, Plan, PlanCost, Settings, Timing
from lamina.backends.native.builder import Builder, Instruction, Target
from lamina.backends.native.constants import ConstantArray
from lamina.backends.native.linking import link
from lamina.backends.native.lowering import Lowering
from lamina.backends.native.planner import Placement
from lamina.backends.native.processor import get_instruction_set, get_threads
from lamina.backends.native.snapshot import Snapshot
from lamina.engine.ir import KEY, Program, Scope

# What one instruction adds to a plan: its bytes, and the operations that could be done in the time
# that planning it takes.
_INSTRUCTION_BYTES, _INSTRUCTION_FLOPS = 2_000, 2e6


class NativePlan(_native.Plan):
    """Stages as one native routine. `run` is inherited, so that calling it runs no Python."""

    def __init__(self, builder: Builder, buffers: Sequence[str], settings: Settings) -> None:
        instructions, dtype = builder.instructions, builder.target.dtype
        routine, self._memory, self._placements = link(
            instructions, buffers, dtype.itemsize, settings.unshared
        )
        reach, written = _buffer_use(instructions)
        operands = (x.storage for each in instructions for x in each.operands if x)
        dtypes: dict[str | None, np.dtype[Any]] = {
            x.buffer: np.dtype(np.int64) for x in operands if x.integer
        }
        dtypes[KEY] = np.dtype(np.uint32)
        checks = [
            (
                name,
                dtypes.get(name, dtype),
                reach.get(name, 0),
                name in written,
            )
            for name in buffers
        ]
        super().__init__(routine, list(self._memory.values()), checks)
        self._work = [(each.scope, each.name, each.flops) for each in instructions]
        self._retained = builder.retained
        flops = sum(each.flops for each in instructions)
        self.cost = PlanCost(
            (1 + len(instructions)) * _INSTRUCTION_BYTES + _own_bytes(builder.retained),
            len(instructions) * _INSTRUCTION_FLOPS / (flops or 1),
        )

    def memory(self) -> dict[str, int]:
        """The bytes that a run takes from each workspace."""
        return dict(self._memory)

    def placements(self) -> list[Placement]:
        """Where and when each temporary lives. One computed in place extends its operand's."""
        return list(self._placements)

    def kernels(self) -> list[tuple[Scope, str]]:
        """Whose work each instruction is, and its kernel's name."""
        return [(scope, name) for scope, name, _ in self._work]

    def profile(self, *buffers: Any) -> list[Timing]:
        """Run as `run` does, and time each instruction."""
        timed = zip(self._work, self.time(*buffers), strict=True)
        return [Timing(scope, name, seconds, flops) for (scope, name, flops), seconds in timed]


def _own_bytes(retained: Iterable[Any]) -> int:
    """The size of the constants that were made for one plan."""
    return sum(one.nbytes for one in retained if isinstance(one, ConstantArray))


def _buffer_use(instructions: Sequence[Instruction]) -> tuple[dict[str, int], set[str | None]]:
    """How many elements of each buffer the instructions reach, and which buffers they write."""
    reach: dict[str, int] = {}
    for x in (x for instruction in instructions for x in instruction.operands if x):
        if (name := x.storage.buffer) is not None:
            reach[name] = max(reach.get(name, 0), x.storage.start + x.extent()[1])
    return reach, {y.storage.buffer for instruction in instructions for y in instruction.outputs}


class NativeBackend(Backend):
    _snapshot: Snapshot | None = None

    def snapshot(
        self, params: np.ndarray, cuts: Iterable[int], exact: Iterable[int] = ()
    ) -> Snapshot:
        self._snapshot = Snapshot(params, cuts, exact)
        return self._snapshot

    def cost(self, plan: Plan) -> PlanCost:
        assert isinstance(plan, NativePlan)
        return plan.cost

    def plan(
        self, stages: Sequence[Program], buffers: Sequence[str], sizes: Mapping[str, int]
    ) -> NativePlan:
        dtype, precision = np.dtype(self.settings.dtype), self.settings.precision
        builder = Builder(
            Target(dtype, get_instruction_set(), get_threads(), precision), [self._snapshot]
        )
        lowering = Lowering(builder, sizes)
        for stage in stages:
            lowering.add(self._snapshot.folded_into(stage) if self._snapshot else stage)
        return NativePlan(builder, buffers, self.settings)
