"""What the native module has taken from the system."""

from lamina import _native


def allocation_count() -> int:
    """How many times the native module has asked for memory, on any thread, since it was loaded.

    It counts each growth of a workspace, each array that spilled and, on Linux, every C++ `new`
    in the module. A loop that has warmed up leaves it unchanged.
    """
    return _native.memory.allocation_count()


def reserved_bytes() -> dict[str, int]:
    """The bytes that this thread holds for running networks, by kind of workspace.

    Inputs and outputs are the caller's own arrays, so "external" is always 0.
    """
    return _native.memory.reserved_bytes() | {"external": 0}
