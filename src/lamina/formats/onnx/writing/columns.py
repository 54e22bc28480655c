"""A table's encoding as ONNX nodes, from one input for each column to the network's features."""

import math
from typing import Any

import numpy as np

from lamina.data.tables.columns import (
    DAYS_IN,
    WEEKDAY_OF_1970,
    WEEKDAYS,
    Category,
    Column,
    Date,
    FreeText,
    IndexedCategory,
    Number,
)
from lamina.data.tables.dates import SECONDS_PER_DAY
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.spelling import tidy
from lamina.errors import ConfigError, FormatError
from lamina.formats.onnx.writing.graph import DOUBLE, GraphBuilder, onnx
from lamina.network.network import Network

# The standard's operators for classical models, which have the lookup of strings.
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2

# With more values than this, the spellings with a stray space or full stop would swell the file.
_FEW_VALUES = 1000


def columns_of(network: Network, taken: list[str]) -> tuple[Column, ...]:
    """The network's columns, if ONNX can encode them under names other than those `taken`."""
    schema, shapes = network.schema, [given.shape for given in network.blueprint.inputs.values()]
    if type(schema) is not TableSchema or [*map(tuple, shapes)] != [(schema.feature_count,)]:
        raise ConfigError(
            "One input per column is for a model that was trained on a table, and knows its "
            "columns. Export this one without that option."
        )
    for column in schema.columns:
        if type(column) not in (Number, Date, Category, IndexedCategory):
            kind = "free text" if isinstance(column, FreeText) else f"a {type(column).__name__}"
            raise FormatError(
                f"Column {column.name!r} is {kind}, which ONNX's operators cannot encode. Train "
                "with that column ignored, or export with one input for all the features."
            )
        if column.name in ("", *taken):
            raise FormatError(
                f"Column {column.name!r} cannot name an input, beside the outputs {taken}. "
                "Rename it, and train again."
            )
    return schema.columns


def input_type(column: Column) -> int:
    return int(onnx.TensorProto.STRING if isinstance(column, Category) else DOUBLE)


def features(graph: GraphBuilder, columns: tuple[Column, ...]) -> str:
    """What `TableSchema.expand` gives, in float64."""
    parts: list[str] = []
    for column in columns:
        graph.layer = f"column {column.name!r}"
        cells = graph.add("Unsqueeze", column.name, graph.sizes([1]))
        if isinstance(column, Category):
            parts.append(_category(graph, column, cells))
        elif isinstance(column, Date):
            parts += _date(graph, column, cells)
        elif isinstance(column, Number):
            parts += _number(graph, column, cells)
    return graph.add("Concat", *parts, axis=1)


def _number(graph: GraphBuilder, column: Number, values: str) -> list[str]:
    # Infinity less itself is NaN.
    missing = graph.add("IsNaN", graph.add("Sub", values, values) if column.lenient else values)
    filled = graph.add("Where", missing, _double(graph, column.mean), values)
    return [filled, graph.add("Cast", missing, to=DOUBLE)] if column.flag else [filled]


def _date(graph: GraphBuilder, column: Date, seconds: str) -> list[str]:
    def apply(op: str, x: str, constant: Any, **attributes: Any) -> str:
        return graph.add(op, x, _double(graph, constant), **attributes)

    days = apply("Div", seconds, SECONDS_PER_DAY)
    parts = _number(graph, column, days)
    for cycle in column.cycles:
        if cycle == "weekday":
            # The remainder has the dividend's sign, which is negative before 1970.
            week = len(WEEKDAYS)
            day = apply("Mod", apply("Add", days, WEEKDAY_OF_1970), week, fmod=1)
            day, starts = apply("Mod", apply("Add", day, week), week, fmod=1), np.arange(week)
            inside = apply("GreaterOrEqual", day, starts), apply("Less", day, starts + 1)
            parts.append(graph.add("Cast", graph.add("And", *inside), to=DOUBLE))
        else:
            turns = apply("Mod", apply("Div", days, DAYS_IN[cycle]), 1, fmod=1)
            # The cosine is a shifted sine, since not every runtime has Cos in float64.
            waves = graph.add("Sin", apply("Mul", apply("Add", turns, [0, 0.25]), 2 * math.pi))
            parts.append(graph.add("Where", graph.add("IsNaN", waves), _double(graph, 0), waves))
    return parts


def _category(graph: GraphBuilder, column: Category, cells: str) -> str:
    spellings = _spellings(column)
    # From 1, with 0 for unknown.
    numbers = graph.add(
        "LabelEncoder",
        cells,
        domain=ML_DOMAIN,
        keys_strings=list(spellings),
        values_int64s=[index + 1 for index in spellings.values()],
        default_int64=0,
    )
    if not isinstance(column, IndexedCategory):
        numbers = graph.add("Equal", numbers, graph.sizes(range(1, len(column.values) + 1)))
    return graph.add("Cast", numbers, to=DOUBLE)


def _spellings(column: Category) -> dict[str, int]:
    """The index of each value's usual spellings, as ONNX compares strings only exactly."""
    forms = ["{}", "{}.0"]
    if len(column.values) <= _FEW_VALUES:
        forms += [" {}", "{} ", " {} ", "{}."]
    cased = (
        text
        for value in column.values
        for text in (value, value.lower(), value.upper(), value.title(), value.capitalize())
    )
    unpadded = (value.lstrip("0") or "0" for value in column.values if value.isdecimal())
    candidates = dict.fromkeys(form.format(text) for text in (*cased, *unpadded) for form in forms)
    found = {text: column.index(tidy(text)) for text in candidates}
    # The lookup may not be empty.
    return {text: index for text, index in found.items() if index is not None} or {"": -1}


def _double(graph: GraphBuilder, value: Any) -> str:
    return graph.constant(value, np.float64)
