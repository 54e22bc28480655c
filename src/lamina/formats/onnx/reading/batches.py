"""Freeing a batch size that an exporter fixed.

Steps that spell the size out are rewritten, into steps that are the same at the file's size. The
guess of where the batch belongs may be wrong, so the result is kept only if it keeps rows apart.
"""

from collections.abc import Collection, Mapping

import numpy as np

from lamina.engine import Array, dims
from lamina.engine.dims import Shape, Size
from lamina.engine.rows import BATCH, BatchTracker
from lamina.engine.tensor import tensor
from lamina.errors import ShapeError
from lamina.formats.onnx.reading.flattening import FlatGraph
from lamina.formats.onnx.reading.folding import Folded, fold
from lamina.layers.operators.constants import traced
from lamina.layers.operators.steps import Step

# The input in which each operator may have the batch size, or the index of the only example.
_SPELLED_AT = {"Reshape": 1, "Resize": 3, "Gather": 1, "GatherND": 1}


def with_free_batch(
    graph: FlatGraph,
    shapes: Mapping[str, Shape],
    weights: Collection[str],
    data: Collection[str],
    batch: int,
) -> Folded | None:
    """The graph for any batch size, if it is certain to treat each example alike."""
    free, tracker = {name: (BATCH, *shape[1:]) for name, shape in shapes.items()}, BatchTracker()

    def rewritten(step: Step, so_far: Folded) -> list[Step]:
        return _following_batch(step, so_far, tracker, batch)

    try:
        folded = fold(graph, free, weights, data, rewritten)
    except ShapeError:
        return None
    results: list[Array | None] = [folded.values.get(name) for name in graph.outputs.values()]
    in_rows = all(
        y is not None and y.shape[:1] == (BATCH,) and tracker.place(tensor(y).value)
        for y in results
    )
    return folded if in_rows and not tracker.has_mixed else None


def _following_batch(step: Step, so_far: Folded, tracker: BatchTracker, batch: int) -> list[Step]:
    graph, values = so_far
    at = _SPELLED_AT.get(step.operator, len(step.inputs))
    if at >= len(step.inputs) or step.inputs[at] not in graph.constants:
        return [step]
    source, given, attributes = step.inputs[0], graph.constants[step.inputs[at]], step.attributes
    shape, place = values[source].shape, tracker.place(tensor(values[source]).value)
    if not place or not given.size or not given.ndim:
        return [step]

    def constant(array: np.ndarray | list[int]) -> str:
        name = graph.add_constant(f"{step.outputs[0]}_sizes", np.asarray(array, np.int64))
        values[name] = traced(graph.constants[name])
        return name

    if step.operator == "Reshape":
        sizes = _open_shape(shape, given.tolist(), *place, batch)
        return [step._replace(inputs=[source, constant(sizes)])]
    if place != (0, 1) or any(map(attributes.get, ("axis", "axes", "batch_dims"))):
        return [step]
    if step.operator == "Resize":
        if given[0] != batch or step.inputs[1]:
            return [step]
        others = {**attributes, "axes": list(range(1, len(given)))}
        return [step._replace(inputs=[*step.inputs[:at], constant(given[1:])], attributes=others)]
    # Transformers' attention masks look up each example's row, which here is always the first.
    within = step._replace(operator="Gather", attributes={**attributes, "axis": 1})
    rows = dims.divide(shape[0], BATCH)
    if batch != 1 or len(given) != 1:
        return [step]
    if step.operator == "GatherND":
        if rows != 1 or given.ndim < 2 or given.shape[-1] != 2 or given[..., 0].any():
            return [step]
        return [
            within._replace(inputs=[source, constant(given[0, ..., 1])], attributes={"axis": 1})
        ]
    if not all(isinstance(size, int) for size in (rows, *shape[1:])):
        return [step]
    apart, dtype = graph.unused(f"{source}_examples"), graph.types[source]
    graph.types[apart] = dtype
    return [
        Step("Reshape", step.opset, [source, constant([-1, rows, *shape[1:]])], [apart], {}, dtype),  # type: ignore[list-item]
        within._replace(inputs=[apart, constant(given[0])]),
    ]


def _open_shape(shape: Shape, sizes: list[int], axis: int, rounds: Size, batch: int) -> list[int]:
    """The batch goes where it keeps its place in the order of the elements."""
    each = dims.divide(dims.product(shape), BATCH)
    if each is None or sizes[axis : axis + 1] == [0]:
        return sizes
    if -1 in sizes:
        others = dims.product(size or shape[i] for i, size in enumerate(sizes) if size != -1)
        rest = dims.divide(each * batch, others)
        if not isinstance(rest, int):
            follows = sizes[axis : axis + 1] == [batch] and shape[axis] == BATCH
            return [0 if i == axis and follows else size for i, size in enumerate(sizes)]
        sizes = [rest if size == -1 else size for size in sizes]
    before = dims.product(shape[:axis]) * rounds
    starts = [dims.product(sizes[:i]) for i in range(len(sizes) + 1)]
    fitting = [
        i
        for i in range(len(sizes))
        if dims.divide(before, starts[i]) and dims.divide(starts[i + 1], before * batch)
    ]
    # An axis of its own if there is one. Otherwise, the later of two, unless that is the features.
    own = [i for i in fitting if sizes[i] == batch]
    target = (own[:1] or [i for i in fitting if i < len(sizes) - 1][-1:] or fitting)[:1]
    return [-1 if i in target else size for i, size in enumerate(sizes)]
