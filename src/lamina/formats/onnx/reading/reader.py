"""An ONNX model as a network."""

import base64
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from lamina.backends.base import zeros
from lamina.data.schema import Schema
from lamina.engine import dims
from lamina.engine.rows import BATCH
from lamina.engine.tensor import tracing
from lamina.errors import FormatError, LaminaError, ShapeError
from lamina.formats import limits, native
from lamina.formats.encoding import decode
from lamina.formats.onnx.reading import folding, nodes, weights
from lamina.formats.onnx.reading.batches import with_free_batch
from lamina.formats.onnx.reading.flattening import FlatGraph, flatten
from lamina.formats.onnx.reading.inputs import input_types
from lamina.formats.onnx.reading.storage import Tensors, parse
from lamina.layers.operators.layer import Weight
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.network.options import Options

_MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def read(path: Path) -> Network:
    return network_of(parse(path), path)


def network_of(
    model: Any, path: Path | None = None, adapt: Callable[[FlatGraph], None] | None = None
) -> Network:
    """The network of a `ModelProto`. External data is read from beside `path`.

    `adapt` may change the graph, for a caller that knows more than the file says.
    """
    place = str(path or "The ONNX model")
    try:
        return _network(model, Tensors(path), place, adapt)
    except LaminaError as error:
        message = str(error)
        raise FormatError(
            message if message.startswith(place) else f"{place}: {message}"
        ) from error
    except _MALFORMED as error:
        raise FormatError(f"{place} is not a valid ONNX model: {error!r:.200}") from error


def _network(
    model: Any, tensors: Tensors, place: str, adapt: Callable[[FlatGraph], None] | None
) -> Network:
    with limits.declaring(place, limits.IMPORTED):
        graph = flatten(model, tensors)
    _check_ends(graph)
    if adapt:
        adapt(graph)
    else:
        weights.separate_copies(graph)
    stored = sum(array.size for array in graph.constants.values())
    limits.check_limit(place, stored, limits.MAX_PARAMETERS, "weights and constants")
    graph.steps = nodes.without_unused_steps(graph)
    data = nodes.data_values(graph)
    learned = weights.learned(graph, data, model.producer_name == "pytorch")
    try:
        blueprint = _blueprint(graph, learned, data, place)
    except ShapeError as error:
        # A file may call its batch free, and yet have shapes inside that spell out a batch of 1.
        if any(not x.sizes or isinstance(x.sizes[0], int) for x in graph.inputs.values()):
            raise
        graph.inputs = {k: x._replace(sizes=(1, *x.sizes[1:])) for k, x in graph.inputs.items()}
        try:
            blueprint = _blueprint(graph, learned, data, place)
        except ShapeError:
            raise error from None
    network = Network(blueprint, zeros(blueprint.size, blueprint.options.dtype), shared=False)
    for slot in blueprint.slots:
        slot.view(network.params)[...] = graph.constants[slot.key]
    if model.producer_name == "lamina":
        network.schema = _schema(model, place)
    return network


def _blueprint(
    graph: FlatGraph, learned: Mapping[str, Weight], data: set[str], place: str
) -> Blueprint:
    dtype = "float64" if any(x.dtype == "float64" for x in graph.inputs.values()) else "float32"
    with tracing(dtype):
        folded, batch = _folded(graph, learned, data, place)
    with limits.declaring(place, limits.IMPORTED):
        entries = nodes.entries_of(folded, learned, data, batch, dtype)
    limits.check_limit(place, len(entries), limits.IMPORTED * limits.MAX_LAYERS, "layers")
    with limits.declaring(place, limits.IMPORTED):
        return Blueprint(input_types(graph, batch), entries, graph.outputs, Options(dtype=dtype))


def _check_ends(graph: FlatGraph) -> None:
    if not graph.inputs or not graph.outputs:
        raise FormatError(
            "the ONNX model lacks inputs or outputs. If it was cut short, copy it again."
        )
    if both := graph.inputs.keys() & graph.outputs.keys():
        raise FormatError(f"{min(both)!r} is both an input and an output. Rename one.")
    for name, declared in graph.inputs.items():
        if 0 in declared.sizes:
            raise FormatError(f"its input {name!r} has no elements. Make it a constant.")


def _folded(
    graph: FlatGraph, learned: Collection[str], data: set[str], place: str
) -> tuple[folding.Folded, int | None]:
    """The folded graph, and its batch size: None if it is free, and 0 if there is no batch axis."""
    shapes = {
        name: tuple(
            size if isinstance(size, int) else dims.symbol(f"size {size or (name, axis)}")
            for axis, size in enumerate(declared.sizes)
        )
        for name, declared in graph.inputs.items()
    }
    firsts = [shape[0] if shape else None for shape in shapes.values()]
    batch = firsts[0] if isinstance(firsts[0], int) and len(set(firsts)) == 1 else 0
    if is_free := all(isinstance(size, dims.Dim) for size in firsts):
        shapes = {
            name: tuple(BATCH if size in firsts else size for size in shape)
            for name, shape in shapes.items()
        }
    with limits.declaring(place, limits.IMPORTED):
        if batch and (freed := with_free_batch(graph, shapes, learned, data, batch)):
            return freed, None
    with limits.declaring(place, limits.IMPORTED):
        folded = folding.fold(graph, shapes, learned, data)
    results = [folded.values[name] for name in graph.outputs.values() if name in folded.values]
    has_rows = all(y.shape[:1] == (batch,) for y in results)
    return folded, None if is_free else batch if has_rows else 0


def _schema(model: Any, place: str) -> Schema | None:
    """What Lamina's own export recorded about the data."""
    entries = {entry.key: entry.value for entry in model.metadata_props}
    tree, packed = (
        limits.parse_json(entries.get(k, "null"), place) for k in ("schema", "schema_arrays")
    )
    try:
        arrays = safetensors.numpy.load(base64.b64decode(packed)) if packed else {}
    except safetensors.SafetensorError as error:
        raise FormatError(f"{place} has damaged schema_arrays: {error}") from error
    schema = decode(tree, arrays, {}, native.VERSION)
    return schema if isinstance(schema, Schema) else None
