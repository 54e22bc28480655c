"""What a backend is: something that turns programs and sizes into a plan that runs."""

import math
import random
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from lamina.engine.ir import Program, Scope
from lamina.memory import no_workspace

PLANNED_WORKSPACES = ("activations", "gradients", "working", "cache")
WORKSPACES = (*PLANNED_WORKSPACES, "external")
"""Those that users can name. "external" stands for the caller's own inputs and outputs."""


_CACHE_LINE = 64


def zeros(size: int, dtype: Any) -> np.ndarray:
    """A long-lived vector that starts on a cache line. Its pages cost nothing until written."""
    width = np.dtype(dtype).itemsize
    with no_workspace():
        padded = np.zeros(size + _CACHE_LINE // width, dtype)
    start = -padded.ctypes.data % _CACHE_LINE // width
    return padded[start : start + size]


def copy_of(array: np.ndarray) -> np.ndarray:
    """A flat copy, in memory from `zeros`."""
    copy = zeros(array.size, array.dtype)
    copy.reshape(array.shape)[...] = array
    return copy


class Timing(NamedTuple):
    """One instruction of a profiled run."""

    scope: Scope
    kernel: str
    seconds: float
    flops: float


class Plan(Protocol):
    """Stages bound to sizes. Several threads may run one plan at once, on their own outputs."""

    def run(self, *buffers: Any) -> bool:
        """Run the stages in order; False if a guard stopped them.

        The buffers come in the order of the names that the plan was made with. Each is a
        C-contiguous array of any shape, of the backend's dtype (the key: uint32).
        """


class PlanCost(NamedTuple):
    """Estimates of a plan's size, and of how many of its runs take as long as making it did."""

    nbytes: int = 1 << 20
    runs: float = math.inf


class Run(Protocol):
    """What `start(*buffers, after=None)` gives, on the plans of a backend that `overlaps`.

    It is `run` without the wait, and changes nothing if a guard stops the run `after`.
    """

    def finish(self) -> bool:
        """Wait for the run to end; False if a guard stopped it."""


@dataclass(frozen=True)
class Settings:
    """What a network asks of its backend.

    Attributes:
        dtype: float32 or float64.
        unshared: The workspaces in which every tensor gets memory of its own.
        precision: "bfloat16" lets products round their operands, and "int8" a snapshot's.
    """

    dtype: np.dtype[Any]
    unshared: frozenset[str] = frozenset()
    precision: str | None = None


class Backend(ABC):
    """Runs programs that have been through `simplify`."""

    overlaps: ClassVar[bool] = False
    """Whether the host is free to work while a plan runs. See `Run`."""

    chunk_elements: ClassVar[int] = 1 << 21
    """The size of the largest tensor when a large batch is predicted in chunks.

    On a processor, the next layer then finds it in cache.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def plan(
        self, stages: Sequence[Program], buffers: Sequence[str], sizes: Mapping[str, int]
    ) -> Plan:
        """Bind `stages` to `sizes`. `buffers` names the arguments of `run`; some may go unused.

        The same program objects come back for other sizes and in other lists of stages, so work
        that does not depend on the sizes is worth keeping, by a weak reference to the program.
        """

    def keep(self, array: Any, cuts: Iterable[int]) -> Any:
        """What to give plans for a long-lived buffer, whose tensors start at the offsets `cuts`.

        A backend with memory of its own returns a stand-in. `np.asarray` gives the values again.
        """
        return array

    def snapshot(self, params: np.ndarray, cuts: Iterable[int], exact: Iterable[int] = ()) -> Any:
        """As `keep`, but a copy, which is what every later plan will get as "params".

        The tensors that start at the offsets `exact` are not to be rounded to int8.
        """
        return self.keep(copy_of(params), cuts)

    def cost(self, plan: Plan) -> PlanCost:
        return PlanCost()


Entry = TypeVar("Entry")


class PlanCache(Generic[Entry]):
    """A cache of limited bytes. `get` is a plain dict's, for speed. Writers must take turns.

    It drops entries at random. Dropping the oldest would miss every time in a cycle of shapes that
    is slightly too long for it.
    """

    FEWEST = 8
    """The number of entries that it keeps, however large they are."""

    def __init__(self, capacity: int = 64 << 20) -> None:
        self.capacity, self.nbytes = capacity, 0
        self._entries: dict[Hashable, Entry] = {}
        self._held: dict[Hashable, tuple[int, list[Hashable]]] = {}
        self._random = random.Random(0)
        self.get = self._entries.get
        _caches.add(self)

    def put(self, key: Hashable, entry: Entry, nbytes: int = PlanCost().nbytes) -> Entry:
        self._drop(key)
        while self.nbytes + nbytes > self.capacity and len(self._held) >= self.FEWEST:
            self._drop(self._random.choice(list(self._held)))
        self._entries[key], self._held[key] = entry, (nbytes, [key])
        self.nbytes += nbytes
        return entry

    def alias(self, name: Hashable, key: Hashable) -> None:
        """Let `name` find the entry of `key` too, for as long as that is kept."""
        if name not in self._entries and key in self._held:
            self._entries[name] = self._entries[key]
            self._held[key][1].append(name)

    def _drop(self, key: Hashable) -> None:
        nbytes, names = self._held.pop(key, (0, []))
        self.nbytes -= nbytes
        for name in names:
            self._entries.pop(name, None)

    def clear(self) -> None:
        self._held.clear()
        self._entries.clear()
        self.nbytes = 0


_caches: weakref.WeakSet[PlanCache[Any]] = weakref.WeakSet()


def forget_plans() -> None:
    """Empty every plan cache, after a change to something that plans are built for."""
    for cache in list(_caches):
        cache.clear()
