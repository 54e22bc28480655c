"""ONNX export. It translates the traced program, so it covers every layer that can be traced."""

import base64
import itertools
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from lamina.backends.folding import fold_constants
from lamina.data.schema import ClassNames
from lamina.data.texts.schema import StringSchema, TextSchema
from lamina.engine import dims, ir
from lamina.engine.simplify import simplify
from lamina.engine.tensor import tracing
from lamina.errors import ConfigError, FormatError
from lamina.execution.feed import Field, index_inputs
from lamina.execution.scalars import Scalars
from lamina.execution.tasks import Predict
from lamina.execution.trace import Trace
from lamina.formats.encoding import Encoder
from lamina.formats.onnx.writing.columns import (
    ML_DOMAIN,
    ML_OPSET,
    columns_of,
    features,
    input_type,
)
from lamina.formats.onnx.writing.graph import DOUBLE, FLOAT, INT64, GraphBuilder, onnx
from lamina.formats.onnx.writing.lowering import lower
from lamina.formats.onnx.writing.operators import Held, Translator
from lamina.formats.onnx.writing.storage import save
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.network.offsets import LARGEST_RATIO, Offsets, find_offsets

# Pinned, since the onnx package's own defaults run ahead of what ONNX Runtime accepts.
OPSET, IR_VERSION = 19, 9
# Up to this offset, in spreads, float32 resolves 0.2% of the spread, and callers expect float32.
_LARGEST_FLOAT32_RATIO = 2.0**14
# Branches that are halved, enlarged and joined, as in a U-Net, need multiples of one of these.
_MULTIPLES = (2, 4, 8, 16, 32, 64, 128)
_AXES = {-4: "depth", -3: "height", -2: "width", -1: "channels"}


def write(
    network: Network,
    path: str | os.PathLike[str],
    masks: bool = False,
    integers: bool = False,
    columns: bool = False,
) -> None:
    """Write what `predict` computes.

    With `masks`, each series input `x` gets an input `x_mask`. With `integers`, tokens are int64.
    With `columns`, a table's columns are the inputs.
    """
    blueprint = network.blueprint
    types: dict[str, str] = {
        name: given.dtype for name, given in blueprint.inputs.items() if given.dtype
    }
    if integers and not index_inputs(blueprint):
        raise ConfigError("integers=True is for tokens, and no input is one or feeds an Embedding.")
    types |= dict.fromkeys(index_inputs(blueprint) if integers else [], "int64")
    tokens = [name for name, dtype in types.items() if "int" in dtype]
    inputs = {Field("x", name): name for name in blueprint.inputs}
    if masks:
        series = [name for name in blueprint.inputs if blueprint.shapes[name].series]
        if not series:
            raise ConfigError(
                "masks=True is for series, and no input is an lm.Series or lm.Tokens."
            )
        inputs |= {Field("mask", name): f"{name}_mask" for name in series}
    outputs = ["output"] if blueprint.chain else list(blueprint.outputs)
    if len({*inputs.values(), *outputs}) < len(inputs) + len(outputs):
        raise FormatError(
            f"A mask's name is taken, among {[*inputs.values(), *outputs]}. Rename it."
        )

    table = columns_of(network, outputs) if columns else ()

    fields = list(inputs)
    if blueprint.options.align_series:
        fields += [Field("padded_before", one.name) for one in inputs if one.role == "mask"]
    offsets = find_offsets(blueprint, LARGEST_RATIO if table else _LARGEST_FLOAT32_RATIO)
    whole_numbers = [Field("x", name) for name in tokens]
    trace, program, multiple = _traced(blueprint, fields, offsets, whole_numbers)
    with network.lock:
        program = fold_constants(program, {"params": network.params}, network.dtype)
    graph = GraphBuilder()
    given = {name: trace.shapes[field][blueprint.unbatched :] for field, name in inputs.items()}
    declared = {name: [_symbol_in(size) for size in shape] for name, shape in given.items()}
    buffers = {}
    for field, name in inputs.items():
        for axis, size in enumerate(declared[name]):
            if isinstance(size, str):
                graph.symbols.setdefault(size, (table[0].name if table else name, axis))
        source = features(graph, table) if table else name
        graph.layer = f"input {name!r}"
        if multiple > 1:
            # The runtime's error, for any other size, shows this node's name.
            graph.layer += f", whose free sizes must be multiples of {multiple}"
            source = graph.add("Reshape", name, graph.sizes(given[name]), allowzero=1)
        if name in offsets.inputs:
            source = graph.add("Sub", source, graph.constant(offsets.inputs[name], np.float64))
            types[name] = "float64"
        if table or types.get(name, "float32") not in ("float32", "int64"):
            source = graph.add("Cast", source, to=INT64 if name in tokens else FLOAT)
        if blueprint.unbatched:
            source = graph.add("Unsqueeze", source, graph.sizes([0]))
        buffers[field.buffer] = Held(source)
    results = dict(zip(trace.outputs, Translator(graph, buffers).results(program), strict=True))
    shapes, was_double = {}, any(one.dtype == "float64" for one in blueprint.inputs.values())
    for node, name in zip(blueprint.outputs, outputs, strict=True):
        result, shapes[name] = results[f"y:{node}"], _declared(trace.outputs[f"y:{node}"].shape)
        if node in offsets.outputs:
            shift = graph.constant(offsets.outputs[node], np.float64)
            if unmasked := results.get(f"unmasked:{node}"):
                shift = graph.add("Mul", shift, graph.add("Cast", unmasked, to=DOUBLE))
            result = graph.add("Add", graph.add("Cast", result, to=DOUBLE), shift)
            types[name] = "float64"
        elif dtype := blueprint.output_types.get(node, "float64" * was_double):
            result, types[name] = graph.add("Cast", result, to=_code(dtype)), dtype
        graph.output(result, name)
    codes, opsets = {name: _code(dtype) for name, dtype in types.items()}, {"": OPSET}
    if table:
        ((batch, _),) = declared.values()
        declared = {column.name: [batch] for column in table}
        codes |= {column.name: input_type(column) for column in table}
        opsets[ML_DOMAIN] = ML_OPSET
    model = onnx.helper.make_model(
        graph.proto(declared, shapes, codes),
        producer_name="lamina",
        ir_version=IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid(*opset) for opset in opsets.items()],
    )
    onnx.helper.set_model_props(model, _metadata(network))
    save(model, graph.constants, path)


def _traced(
    blueprint: Blueprint, fields: list[Field], offsets: Offsets, integers: list[Field]
) -> tuple[Trace, ir.Program, int]:
    """The outputs alone, without the checks on data, and what free sizes must be multiples of.

    Inputs share free sizes only if they must.
    """
    free = any(None in given.shape for given in blueprint.inputs.values())
    failure = ""
    for multiple, tied in itertools.product((1, *_MULTIPLES * free), (False, True)):
        if tied and multiple > 1 and len(blueprint.inputs) == 1:
            continue
        symbols = _symbols(blueprint, tied, multiple)
        trace = Trace(blueprint, fields, symbols, Scalars(blueprint.options.dtype), integers)
        trace.offsets = offsets
        try:
            with tracing(blueprint.options.dtype):
                Predict().build(trace)
                writes = (ir.Write(name, 0, value) for name, value in trace.outputs.items())
                return trace, simplify(lower(simplify(ir.Program(writes)))), multiple
        except dims.SizeDependent as error:
            if multiple == 1:
                label = blueprint.by_name[trace.entered[-1]].label
                detail = f" ({str(error).rstrip('.'):.200})" if error.args else ""
                failure = f"{label}: it needs to know the size of its input{detail}"
    raise FormatError(
        f"{failure}, which ONNX leaves free. "
        + ("Give the network's inputs fixed sizes, or write" if free else "Write")
        + " it so that it works for any size."
    )


def _symbols(blueprint: Blueprint, tied: bool, multiple: int) -> dict[str, dims.Size]:
    """What stands for each free size, under the name that the file shows."""
    batch = next((x.size_names[0] for x in blueprint.inputs.values() if x.size_names), None)
    only = 1 if blueprint.unbatched else blueprint.batch
    symbols: dict[str, dims.Size] = {"batch": only or dims.symbol(batch or "batch")}
    for name, given in blueprint.inputs.items():
        shape, prefix = given.shape, "" if tied or len(blueprint.inputs) == 1 else f"{name}_"
        axes = shape.arranged(tuple(range(-1, len(shape))))[blueprint.unbatched :]
        named = {} if tied else dict(zip(axes, given.size_names, strict=False))
        for axis in (axis for axis, size in enumerate(shape) if size is None):
            title = _AXES.get(axis - len(shape), f"axis{axis}")
            title = "time" if shape.series and axis == 0 else title
            size = dims.symbol(named.get(axis) or prefix + title)
            symbols[f"{name}.{axis}"] = (
                size if size == symbols["batch"] else size // multiple * multiple
            )
    return symbols


def _symbol_in(size: dims.Size) -> int | str:
    """An input's size as the file declares it, without the rounding to a multiple."""
    if isinstance(size, int):
        return size
    ((atom,),) = size.terms
    return repr(atom.numerator) if isinstance(atom, dims.Quotient) else str(atom)


def _code(dtype: str) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _declared(shape: dims.Shape) -> list[int | str]:
    return [size if isinstance(size, int) else repr(size) for size in shape]


def _metadata(network: Network) -> Mapping[str, str]:
    schema = network.schema
    entries: dict[str, Any] = {"classes": schema and schema.classes}
    tokenizer = {"tokenizer": schema.json} if isinstance(schema, TextSchema) else {}
    if isinstance(schema, StringSchema):  # The file takes arrays, and may have no mask for padding.
        schema = ClassNames(classes=schema.classes, targets=schema.targets)
    if schema is not None:
        entries["schema"] = (encoder := Encoder()).encode(schema)
        arrays = {key: np.ascontiguousarray(one) for key, one in encoder.arrays.items()}
        entries["schema_arrays"] = (
            arrays and base64.b64encode(safetensors.numpy.save(arrays)).decode()
        )
    return {key: json.dumps(value) for key, value in entries.items() if value} | tokenizer
