"""How much of the processor the native backend uses: threads and instruction set."""

import functools
import math
import numbers
import os
from pathlib import Path

from lamina import _native
from lamina.backends.base import forget_plans
from lamina.errors import ConfigError

_MOST_THREADS = 1024

_threads: int | None = None
_instruction_set: str | None = None


def set_threads(count: int | None) -> None:
    """Use at most `count` threads from now on. None restores the default.

    The default is the environment's `LAMINA_THREADS`, or else the cores that the process may use
    (on a Mac, the performance cores). Results repeat exactly for one count, and differ by rounding
    between counts.
    """
    global _threads
    _threads = None if count is None else _checked_threads(count, "The number of threads")
    forget_plans()


def get_threads() -> int:
    """The most threads that a computation uses."""
    if _threads is not None:
        return _threads
    if text := os.environ.get("LAMINA_THREADS", "").strip():
        return _checked_threads(int(text) if text.isdecimal() else text, "LAMINA_THREADS")
    return max(1, int(min(_native.core_count(), cpu_quota(Path("/")))))


def _checked_threads(count: object, name: str) -> int:
    is_integer = isinstance(count, numbers.Integral) and not isinstance(count, bool)
    if is_integer and 1 <= (threads := int(str(count))) <= _MOST_THREADS:
        return threads
    raise ConfigError(f"{name} must be a whole number from 1 to {_MOST_THREADS}, not {count!r}.")


@functools.cache
def cpu_quota(root: Path) -> float:
    """The cores' worth of time that Linux control groups allow this process, or infinity."""
    least = math.inf
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        version_1 = "cpu" in controllers.split(",")
        if controllers and not version_1:
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if version_1 else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if version_1 else "") / ancestor
            match " ".join(_text(folder / name) for name in names).split():
                case [quota, period] if quota.isdecimal():
                    least = min(least, int(quota) / int(period))
    return least


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def instruction_sets() -> list[str]:
    """The instruction sets that this build has kernels for and this processor runs, best first."""
    return _native.instruction_sets()


def set_instruction_set(name: str | None) -> None:
    """Use the kernels for one of `instruction_sets()` from now on. None restores the default.

    The default is the environment's `LAMINA_ISA`, or else the best.
    """
    global _instruction_set
    _instruction_set = None if name is None else _checked_set(name, "The instruction set")
    forget_plans()


def get_instruction_set() -> str:
    """The instruction set whose kernels are in use."""
    name = _instruction_set or os.environ.get("LAMINA_ISA", "").strip()
    return _checked_set(name, "LAMINA_ISA") if name else instruction_sets()[0]


def _checked_set(name: object, what: str) -> str:
    if isinstance(name, str) and name.lower() in instruction_sets():
        return name.lower()
    choices = ", ".join(map(repr, instruction_sets()))
    raise ConfigError(f"{what} must be one that this processor has ({choices}), not {name!r}.")


def has_bfloat16() -> bool:
    """Whether `precision="bfloat16"` has an effect, with this processor and instruction set."""
    return _native.has_bfloat16(get_instruction_set())


def measured_peak() -> float:
    """The float32 GFLOP/s of multiplying and adding in registers, on the threads in use.

    No kernel can do more arithmetic than this. Measuring it takes about 50 ms.
    """
    return _native.measure_peak(get_instruction_set(), get_threads()) / 1e9
