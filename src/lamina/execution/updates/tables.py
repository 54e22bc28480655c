"""Steps in which the gradients of embedding tables are the rows that were used."""

import math
from collections.abc import Sequence

import numpy as np

from lamina.backends.base import zeros
from lamina.execution.compiler import BoundCall
from lamina.execution.trace.parameters import row_outputs
from lamina.network.network import RowGradients
from lamina.network.slots import Slot


def tables_among(slots: Sequence[Slot]) -> list[Slot]:
    """The tables whose update needs only rows. Constraints and users' rules may need them whole."""

    def is_built_in(slot: Slot) -> bool:
        rule = slot.options.get("gradient_normalization")
        return slot.updater.built_in and (not rule or rule.built_in)

    return [slot for slot in slots if slot.is_table and is_built_in(slot) and not slot.constraints]


class RowBuffers:
    """The memory for those rows and their indices, which grows to what the largest batch needs."""

    def __init__(self, tables: Sequence[Slot]) -> None:
        self._tables = tables
        self._memory: dict[str, np.ndarray] = {}

    def of(self, call: BoundCall) -> tuple[dict[str, np.ndarray], RowGradients]:
        """Arrays for those of the call's outputs: by name, and by table."""
        named, by_table = {}, {}
        for slot in self._tables:
            indices, rows = row_outputs(slot)
            if rows in call.outputs:
                named[indices] = self._array(indices, call.outputs[indices], np.dtype(np.int64))
                named[rows] = self._array(rows, call.outputs[rows], call.dtype)
                by_table[slot] = named[indices], named[rows]
        return named, by_table

    def _array(self, name: str, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> np.ndarray:
        size = math.prod(shape)
        if name not in self._memory or len(self._memory[name]) < size:
            self._memory[name] = zeros(size, dtype)
        return self._memory[name][:size].reshape(shape)
