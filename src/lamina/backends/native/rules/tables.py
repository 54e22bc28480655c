"""Rows that are read from a table, added to one, or set in one."""

import math
from collections.abc import Sequence

from lamina.backends.native.rules import int8
from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.views import View
from lamina.engine.composites.rows import merge_rows, set_rows
from lamina.engine.primitives.moves import GATHER, SCATTER_ADD
from lamina.errors import ShapeError


@lowers(GATHER)
def gather(call: BoundOperation, table: View, indices: View) -> View:
    y = call.result()
    if rounded := int8.for_table(call):
        operands = [rounded.words, *call.contiguous(indices), y, rounded.scales, rounded.gains]
        call.launch("int8_gather", operands, [y], _table_entries(table, indices), flops=y.size)
    else:
        _launch_on_table(call, table, indices, y, y)
    return y


@lowers(SCATTER_ADD)
def scatter_add(call: BoundOperation, updates: View, indices: View) -> View:
    if call.attrs.get("column_major"):
        table = call.builder.zeros(call.shape[::-1]).transposed((1, 0))
    else:
        table = call.builder.zeros(call.shape)
    _launch_on_table(call, table, indices, updates, table)
    return table


@lowers(merge_rows)
def merge(call: BoundOperation, rows: View, indices: View) -> View:
    y, width = call.result(), rows.shape[1]
    spec = {"table": [call.attrs["count"], indices.size, width], "table_strides": [width, 1]}
    call.launch("merge_rows", [*call.contiguous(rows, indices), y], [y], spec)
    return y


@lowers(set_rows)
def replace(call: BoundOperation, table: View, indices: View, *rows: View) -> View:
    """The result keeps the table's order in memory, so that it can be the very same memory."""
    axes = (1, 0) if table.transposed((1, 0)).contiguous else (0, 1)
    old = call.builder.contiguous(table.transposed(axes))
    new = call.builder.temporary(old.shape)
    operands = [old, *call.contiguous(indices, *rows), new]
    spec = _table_entries(new.transposed(axes), indices)
    call.launch("set_rows", operands, [new], spec, flops=rows[0].size, in_place=[(new, old)])
    return new.transposed(axes)


def _launch_on_table(
    call: BoundOperation, table: View, indices: View, rows: View, output: View
) -> None:
    if not table.shape[0] and indices.size:
        raise ShapeError(f"{call.operation.scope.layer}: an empty array cannot be indexed.")
    table = call.builder.reshaped(table, (table.shape[0], math.prod(table.shape[1:])))
    operands, spec = [table, *call.contiguous(indices, rows)], _table_entries(table, indices)
    call.launch(call.operation.op.name, operands, [output], spec, flops=rows.size, moved=table)


def _table_entries(table: View, indices: View) -> dict[str, Sequence[int]]:
    return {"table": [table.shape[0], indices.size, table.shape[1]], "table_strides": table.strides}
