"""Tracing a graph once as it is read, to compute what is constant and to free its batch size."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lamina.engine import Array, dims
from lamina.engine.dims import Dim, Shape, Size, SizeDependent
from lamina.engine.primitives import sources
from lamina.engine.rows import BATCH, BatchTracker
from lamina.engine.tensor import Tensor, tensor
from lamina.errors import ShapeError
from lamina.formats.onnx.reading.flattening import FlatGraph
from lamina.layers.base import LayerContext
from lamina.layers.operators.constants import SMALL, fixed, traced
from lamina.layers.operators.steps import Step, converted, run_step
from lamina.layers.topology import error_context


class Folded(NamedTuple):
    """A graph whose small constant results are constants, and the values that could be traced."""

    graph: FlatGraph
    values: dict[str, Array]


def fold(
    graph: FlatGraph,
    shapes: Mapping[str, Shape],
    weights: Collection[str],
    data: Collection[str],
    exported_batch: int = 0,
) -> Folded:
    """Trace the graph on inputs of these shapes, as far as their free sizes allow.

    Given the `exported_batch`, shapes that spell it out are rewritten to follow the batch.
    """
    graph = replace(graph, constants=dict(graph.constants), types=dict(graph.types))
    steps, graph.steps = graph.steps, []
    values = {
        name: Tensor(sources.read(name, 0, x.shape)) if name in weights else traced(x)
        for name, x in graph.constants.items()
    }
    for name, shape in shapes.items():
        values[name] = converted(Tensor(sources.read(name, 0, shape)), graph.types[name])
    tracker = BatchTracker()
    for step in steps:
        if all(name in values for name in step.reads()):
            if exported_batch:
                step = _following_batch(step, graph, values, tracker, exported_batch)
            title = next(filter(None, map(graph.titles.get, step.outputs)), step.outputs[0])
            try:
                with error_context(f"node {title!r} ({step.operator})"):
                    run_step(step, values, LayerContext())
            except SizeDependent:
                if exported_batch:
                    raise
        results = [name for name in step.outputs if name]
        arrays = [None if name in data else _small_constant(values.get(name)) for name in results]
        if any(array is None for array in arrays):
            graph.steps.append(step)
            continue
        for name, array in zip(results, arrays, strict=True):
            graph.constants[name] = np.asarray(
                array, graph.types[name].replace("float16", "float32")
            )
            values[name] = traced(graph.constants[name])
    return Folded(graph, values)


def _small_constant(x: Array | None) -> np.ndarray | None:
    return None if x is None or isinstance(x.size, Dim) or x.size > SMALL else fixed(x)


def with_free_batch(
    graph: FlatGraph,
    shapes: Mapping[str, Shape],
    weights: Collection[str],
    data: Collection[str],
    batch: int,
) -> Folded | None:
    """The graph of a fixed batch size, for any, if it is certain to treat each example alike.

    It is certain if the rewritten graph, which is the same at the file's size, keeps rows apart.
    """
    free = {name: (BATCH, *shape[1:]) for name, shape in shapes.items()}
    try:
        folded = fold(graph, free, weights, data, batch)
    except (SizeDependent, ShapeError):
        return None
    results = [tensor(folded.values[name]).value for name in graph.outputs.values()]
    if any(y.shape[:1] != (BATCH,) for y in results):
        return None
    tracker = BatchTracker()
    in_rows = all(tracker.place(y) == (0, 1) for y in results)
    return folded if in_rows and not tracker.has_mixed else None


def _following_batch(
    step: Step, graph: FlatGraph, values: dict[str, Array], tracker: BatchTracker, batch: int
) -> Step:
    """A `Reshape` or `Resize` to constant sizes, with the one that holds the batch left open."""
    at = {"Reshape": 1, "Resize": 3}.get(step.operator, len(step.inputs))
    if at >= len(step.inputs) or step.inputs[at] not in graph.constants:
        return step
    x, sizes = tensor(values[step.inputs[0]]).value, graph.constants[step.inputs[at]].tolist()
    if not (place := tracker.place(x)) or not sizes:
        return step
    attributes = dict(step.attributes)
    if step.operator == "Reshape":
        sizes = _open_shape(x.shape, sizes, *place, batch)
    elif place[0] == 0 and sizes[0] == batch and "axes" not in attributes and not step.inputs[1]:
        sizes, attributes["axes"] = sizes[1:], list(range(1, len(sizes)))
    name = graph.add_constant(f"{step.outputs[0]}_sizes", np.array(sizes, np.int64))
    values[name] = traced(graph.constants[name])
    return step._replace(inputs=[*step.inputs[:at], name], attributes=attributes)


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
