"""Spare the tables that `scatter_add` makes a transposing copy, or spare making them at all."""

from collections.abc import Collection

from lamina.backends.native.passes.operations import CHAIN, ZEROS, Operation, pruned, readers
from lamina.engine.ir import Value
from lamina.engine.primitives.moves import REDUCE, RESHAPE, SCATTER_ADD, TRANSPOSE
from lamina.engine.primitives.sources import RANDOM


def attach_scatters(listed: list[Operation], results: Collection[Value]) -> list[Operation]:
    """Make a table column-major if only its transpose is read.

    If only a chain reads it, flattened, the chain takes the rows and indices as two more inputs.
    Its attribute "scattered" is then the position of the input that now only stands for the table,
    the table's shape, and whether it is column-major.
    """
    read_by = readers(listed)

    def sole_reader(operation: Operation) -> Operation | None:
        y = operation.outputs[0]
        return read_by[y][0] if len(read_by[y]) == 1 and y not in results else None

    for scatter in listed:
        table = scatter.outputs[0] if scatter.op is SCATTER_ADD else None
        if not table or len(table.shape) != 2:
            continue
        flatten = sole_reader(scatter)
        column_major = flatten is not None and flatten.op is TRANSPOSE
        if flatten and column_major:
            scatter.attrs, flatten = {**scatter.attrs, "column_major": True}, sole_reader(flatten)
        chain = flatten and flatten.op is RESHAPE and sole_reader(flatten)
        if flatten and chain and _can_scatter(chain, flatten.outputs[0]):
            entry = chain.inputs.index(flatten.outputs[0]), table.shape, column_major
            chain.attrs = {**chain.attrs, "scattered": entry}
            chain.inputs = [*chain.inputs, *scatter.inputs]
            flatten.op, flatten.inputs = ZEROS, []
    return pruned(listed, results)


def _can_scatter(chain: Operation, flat: Value | None) -> bool:
    return (
        chain.op is CHAIN
        and flat is not None
        and len(flat.shape) == 1
        and chain.attrs["shape"] == flat.shape
        and "scattered" not in chain.attrs
        and not chain.mask
        and all(node.op not in (REDUCE, RANDOM) for node in chain.attrs["nodes"])
    )
