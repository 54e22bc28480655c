"""The native backend: a program becomes a list of C++ kernels, which run in one call.

`engine.fusion` groups a program's nodes once. Then, for each set of sizes, `lowering` turns them
into instructions on strided `views`, `stores` directs results into their buffers, and `linking`
gives every tensor an address.
"""

from lamina.backends.native.processor import (
    get_instruction_set,
    get_threads,
    has_bfloat16,
    instruction_sets,
    measured_peak,
    set_instruction_set,
    set_threads,
)

__all__ = [
    "get_instruction_set",
    "get_threads",
    "has_bfloat16",
    "instruction_sets",
    "measured_peak",
    "set_instruction_set",
    "set_threads",
]
