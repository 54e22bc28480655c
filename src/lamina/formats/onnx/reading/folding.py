"""Tracing a graph once as it is read, to compute what is constant."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lamina.engine import Array
from lamina.engine.dims import Dim, Shape, SizeDependent
from lamina.engine.primitives import sources
from lamina.engine.tensor import Tensor
from lamina.errors import ShapeError
from lamina.formats.onnx.reading.flattening import FlatGraph
from lamina.layers.base import LayerContext
from lamina.layers.operators.constants import SMALL, fixed, traced
from lamina.layers.operators.steps import Step, converted, run_step
from lamina.layers.topology import error_context

_MOST_VALUES = 1 << 31


class Folded(NamedTuple):
    """A graph whose small constant results are constants, and the values that could be traced."""

    graph: FlatGraph
    values: dict[str, Array]


def fold(
    graph: FlatGraph,
    shapes: Mapping[str, Shape],
    weights: Collection[str],
    data: Collection[str],
    rewrite: Callable[[Step, Folded], list[Step]] = lambda step, so_far: [step],
) -> Folded:
    """Trace the graph on inputs of these shapes, as far as their free sizes allow.

    `rewrite` may put other steps in the place of one whose inputs have been traced.
    """
    graph = replace(graph, constants=dict(graph.constants), types=dict(graph.types))
    steps, graph.steps = graph.steps, []
    values = {
        name: Tensor(sources.read(name, 0, x.shape)) if name in weights else traced(x)
        for name, x in graph.constants.items()
    }
    for name, shape in shapes.items():
        values[name] = converted(Tensor(sources.read(name, 0, shape)), graph.types[name])
    folded = Folded(graph, values)
    for given in steps:
        is_traced = all(name in values for name in given.reads())
        for step in rewrite(given, folded) if is_traced else [given]:
            title = next(filter(None, map(graph.titles.get, step.outputs)), step.outputs[0])
            if all(name in values for name in step.reads()):
                with suppress(SizeDependent), error_context(f"node {title!r} ({step.operator})"):
                    run_step(step, values, LayerContext())
                    _check_size(values[next(filter(None, step.outputs))].shape)
            _keep(step, folded, data)
    return folded


def _check_size(shape: Shape) -> None:
    """A damaged size would otherwise show only when the memory for a prediction is lacking."""
    if math.prod(size for size in shape if isinstance(size, int)) > _MOST_VALUES:
        raise ShapeError(
            f"its result has shape {shape}, and the limit is {_MOST_VALUES:,} values. If the file "
            "is damaged, use another copy."
        )


def _keep(step: Step, folded: Folded, data: Collection[str]) -> None:
    """Keep the step's results if they are small constants, and otherwise the step."""
    (graph, values), results = folded, [name for name in step.outputs if name]
    arrays = [None if name in data else _small_constant(values.get(name)) for name in results]
    if any(array is None for array in arrays):
        graph.steps.append(step)
        return
    for name, array in zip(results, arrays, strict=True):
        graph.constants[name] = np.asarray(array, graph.types[name].replace("float16", "float32"))
        values[name] = traced(graph.constants[name])


def _small_constant(x: Array | None) -> np.ndarray | None:
    return None if x is None or isinstance(x.size, Dim) or x.size > SMALL else fixed(x)
