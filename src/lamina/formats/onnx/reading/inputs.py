"""Lamina's input types for the inputs that a file declares."""

from typing import Any

from lamina.formats.onnx.reading.flattening import FlatGraph
from lamina.layers.operators.layer import CHANNELS_FIRST, REARRANGING
from lamina.network.inputs import Image, Input, NDArray, Series, Tokens, Vector, Volume


def input_types(graph: FlatGraph, batch: int | None) -> dict[str, Input]:
    """`batch` is the only batch size that the graph takes, 0 if it has no batch axis, or None."""
    first, types = _channels_first(graph), dict[str, Input]()
    for name, (dtype, declared) in graph.inputs.items():
        sizes = [size if isinstance(size, int) else None for size in declared]
        names = tuple(size if isinstance(size, str) else None for size in declared)
        options: dict[str, Any] = {"dtype": dtype, "size_names": names if any(names) else ()}
        if batch == 0:
            types[name] = NDArray(tuple(sizes), batched=False, **options)
            continue
        options["batch"] = batch
        example = sizes[1:]
        if name in first and 2 <= len(example) <= 4:
            example, options["channels_first"] = [*example[1:], example[0]], True
        if len(example) == 1:
            types[name] = (Tokens if dtype in ("int32", "int64") else Vector)(*example, **options)
        elif len(example) == 2:
            types[name] = Series(Vector(example[1]), example[0], **options)
        elif len(example) in (3, 4):
            types[name] = (Image if len(example) == 3 else Volume)(*example, **options)
        else:
            types[name] = NDArray(tuple(example), **options)
    return types


def _channels_first(graph: FlatGraph) -> set[str]:
    """The values that reach a convolution, or its like, with their axes as they are."""
    found: set[str] = set()
    for step in reversed(graph.steps):
        keeps_axes = step.operator not in {*REARRANGING, "Unsqueeze", "Squeeze", "Gather", "Shape"}
        if step.operator in CHANNELS_FIRST:
            found.add(step.inputs[0])
        elif keeps_axes and not found.isdisjoint(step.outputs):
            found.update(step.inputs)
    return found
