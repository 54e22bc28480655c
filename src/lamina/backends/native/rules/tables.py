"""Rows that are read from a table, or added to one."""

import math

from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.views import View
from lamina.engine.primitives.moves import GATHER, SCATTER_ADD
from lamina.errors import ShapeError


@lowers(GATHER)
def gather(call: BoundOperation, table: View, indices: View) -> View:
    y = call.result()
    _launch_on_table(call, table, indices, y, y)
    return y


@lowers(SCATTER_ADD)
def scatter_add(call: BoundOperation, updates: View, indices: View) -> View:
    table = call.builder.zeros(call.shape)
    _launch_on_table(call, table, indices, updates, table)
    return table


def _launch_on_table(
    call: BoundOperation, table: View, indices: View, rows: View, output: View
) -> None:
    if not table.shape[0] and indices.size:
        raise ShapeError(f"{call.operation.scope.layer}: an empty array cannot be indexed.")
    table = call.builder.reshaped(table, (table.shape[0], math.prod(table.shape[1:])))
    spec = {"shape": [table.shape[0], indices.size, table.shape[1]], "table_strides": table.strides}
    call.launch(
        call.operation.op.name,
        [table, *call.contiguous(indices, rows)],
        [output],
        spec,
        moved=table,
    )
