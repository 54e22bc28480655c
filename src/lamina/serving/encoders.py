"""From the examples of a request, as JSON gives them, to the arrays that the network takes.

Each request is encoded by itself. No string reaches a call that could take it for a path.
"""

import base64
import io
import math
import sys
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import AfterValidator, Field, TypeAdapter

from lamina.data.pictures import ImageSchema
from lamina.data.readers import pixels
from lamina.data.recordings import SeriesSchema
from lamina.data.schema import Schema
from lamina.data.tables.cells import CellError
from lamina.data.tables.columns import Category, Column, Date, Number
from lamina.data.tables.grids.vectors import vector_of
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.records import check_columns, encode_records
from lamina.data.tables.spelling import name_key
from lamina.data.texts.items import Text
from lamina.data.texts.schema import PAIR_INPUTS, BagSchema, StringSchema, TextSchema
from lamina.errors import DataError
from lamina.execution.feed import index_inputs
from lamina.extras import require
from lamina.network.blueprint import Blueprint
from lamina.serving.limits import (
    CHARACTERS_PER_TOKEN,
    MAX_PIXELS,
    MAX_QUEUED_BYTES,
    Limits,
    RequestError,
)
from lamina.serving.parsing import unicode_checked, validated

Example: TypeAlias = dict[str, np.ndarray]
"""An array for each of the network's inputs, without the batch axis."""

JsonSchema: TypeAlias = dict[str, Any]
String = Annotated[str, Field(strict=True), AfterValidator(unicode_checked)]

_STRING = TypeAdapter[str](String)
_PAIR = TypeAdapter[list[str]](Annotated[list[String], Field(min_length=2, max_length=2)])
# The keys that a request's records may have beyond the model's columns.
_UNUSED_COLUMNS = 1000
# What stands for a free size in a sample.
_FREE_SIZE = 8


class ArrayEncoder:
    """Nested lists of numbers or, for several inputs, an object with one for each."""

    def __init__(self, blueprint: Blueprint, limits: Limits) -> None:
        self._blueprint, self._limits = blueprint, limits
        self._types, self._flat_types, self._indices = {}, {}, set(index_inputs(blueprint))
        largest = float(np.finfo(blueprint.options.dtype).max)
        number = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-largest, le=largest)]
        whole = Annotated[float, Field(strict=True, allow_inf_nan=False), AfterValidator(_whole)]
        for name, given in blueprint.inputs.items():
            leaf: Any = bool if given.dtype == "bool" else number
            if "int" in (given.dtype or ""):
                leaf = whole
                self._indices.add(name)
            self._types[name] = _nested(leaf, given.shape.outside)
            if getattr(given, "accepts_flat", False) and None not in given.shape:
                self._flat_types[name] = _nested(leaf, [given.shape.features])

    def encode(self, item: Any, place: str) -> Example:
        names = self._types
        if len(names) == 1 and not isinstance(item, dict):
            return {name: self._array(name, item, place) for name in names}
        if not isinstance(item, dict) or item.keys() != names.keys():
            raise RequestError(place, f"Expected an object with exactly the keys {list(names)}.")
        return {name: self._array(name, item[name], f"{place}.{name}") for name in names}

    def _array(self, name: str, value: Any, place: str) -> np.ndarray:
        shape = self._blueprint.shapes[name]
        is_flat = name in self._flat_types and _starts_with(value, int | float)
        lists = validated((self._flat_types if is_flat else self._types)[name], value, place)
        try:
            array = np.array(lists, np.float64)
        except ValueError:
            raise RequestError(place, "Its inner lists differ in length.") from None
        if shape.series and shape[0] is None:
            _check_steps(array.shape[shape.time_axis - 1], self._limits, place)
        if name in self._indices and (array % 1 == 0).all() and (abs(array) < 2**53).all():
            array = array.astype(np.int64)
        return array.reshape(shape.outside) if is_flat else array

    def json_schema(self) -> JsonSchema:
        each = {name: adapter.json_schema() for name, adapter in self._types.items()}
        if len(each) == 1:
            return next(iter(each.values()))
        return {"type": "object", "properties": each, "required": list(each)}

    def zeros(self, steps: int = _FREE_SIZE) -> Example:
        """An example whose series of free length have so many steps."""
        example = {}
        for name, given in self._blueprint.inputs.items():
            sizes = [size or _FREE_SIZE for size in given.shape]
            if given.shape.series and given.shape[0] is None:
                sizes[0] = steps
            dtype = np.int64 if name in self._indices else np.float64
            example[name] = np.zeros(given.shape.arranged((1, *sizes))[1:], dtype)
        return example


class Encoder:
    """For a model that takes arrays alone. Its subclasses take raw data as well."""

    description = "Nested lists of numbers. For several inputs, an object with an entry for each."
    is_slow = False
    """Whether even a small request may take long to encode."""

    def __init__(self, blueprint: Blueprint, limits: Limits) -> None:
        self.arrays, self.limits = ArrayEncoder(blueprint, limits), limits
        self.input = next(iter(blueprint.inputs))
        self.shape = blueprint.shapes[self.input]

    def encode(self, items: Any, field: str) -> list[Example]:
        """The examples in a request's list, which is called `field`."""
        if not isinstance(items, list) or not items:
            raise RequestError(field, "Expected a list of at least one example.")
        if len(items) > self.limits.batch:
            problem = f"It has {len(items):,} examples, and --max-batch is {self.limits.batch:,}."
            raise RequestError(field, problem, 413)
        return self._encode_all(items, field)

    def _encode_all(self, items: list[Any], field: str) -> list[Example]:
        examples, size = [], 0
        for at, item in enumerate(items):
            place = f"{field}[{at}]"
            is_array = _starts_with(item, int | float | list)
            try:
                examples.append((self.arrays.encode if is_array else self._encode)(item, place))
            except DataError as error:
                status = 413 if isinstance(error, pixels.TooManyPixelsError) else 400
                raise RequestError(place, str(error), status) from None
            size += sum(x.nbytes for x in examples[-1].values())
            if at and size > MAX_QUEUED_BYTES:
                problem = f"Encoded, it has over {MAX_QUEUED_BYTES:,} bytes. Send fewer at once."
                raise RequestError(field, problem, 413)
        return examples

    def _encode(self, item: Any, place: str) -> Example:
        return self.arrays.encode(item, place)

    def json_schema(self) -> JsonSchema:
        """Of one example."""
        return self.arrays.json_schema()

    def sample(self) -> Any:
        """An example to show, or None if it would be too long."""
        zeros = self.arrays.zeros()
        if sum(array.size for array in zeros.values()) > 4096:
            return None
        lists = {name: array.astype(int).tolist() for name, array in zeros.items()}
        return lists if len(lists) > 1 else lists[self.input]

    def _channels_arranged(self, array: np.ndarray) -> Example:
        return {self.input: self.shape.to_outside(array[None])[0]}


class RecordEncoder(Encoder):
    description = "A record: an object with a value for each column, or null where it is missing."

    def __init__(self, blueprint: Blueprint, limits: Limits, schema: TableSchema) -> None:
        super().__init__(blueprint, limits)
        self.schema, self._largest = schema, np.finfo(blueprint.options.dtype).max
        # By `name_key`, each vector's length, and 0 for a column.
        self._lengths = {name_key(column.name): 0 for column in schema.columns}
        self._lengths |= filter(None, (vector_of(column.name) for column in schema.columns))

    def _encode_all(self, items: list[Any], field: str) -> list[Example]:
        if isinstance(items[0], list):
            return [self.arrays.encode(item, f"{field}[{at}]") for at, item in enumerate(items)]
        return [{self.input: row} for row in self._features(items, field)]

    def _features(self, items: list[Any], field: str) -> np.ndarray:
        keys, most = set[str](), len(self.schema.columns) + _UNUSED_COLUMNS
        records = []
        for at, item in enumerate(items):
            if not isinstance(item, dict):
                raise RequestError(f"{field}[{at}]", "Expected an object with a value by column.")
            keys.update(item)
            if len(keys) > most:
                raise RequestError(field, f"It has more than {most:,} columns.", 413)
            records.append(self._record(item, f"{field}[{at}]"))
        try:
            features = encode_records(self.schema, records)
        except CellError as error:
            problem = error.problem[:1].upper() + error.problem[1:]
            raise RequestError(f"{field}[{error.row}].{error.column}", problem) from None
        except DataError as error:
            raise RequestError(field, str(error)) from None
        if not (valid := abs(features) <= self._largest).all():
            row, feature = np.argwhere(~valid)[0]
            place = f"{field}[{row}].{self.schema.features[feature]}"
            raise RequestError(place, f"The model takes numbers up to {self._largest:.2g}.")
        return features

    def _record(self, item: dict[str, Any], place: str) -> dict[str, Any]:
        """Checked. Of other keys' values only strings stay, which may show a decimal mark."""
        record = {}
        for name, value in item.items():
            self._check_cell(name, where := f"{place}.{name}")
            length = self._lengths.get(name_key(name))
            if length is None and not isinstance(value, str):
                value = None
            if length and isinstance(value, list):
                if len(value) != length:
                    raise RequestError(where, f"Expected {length:,} values, got {len(value):,}.")
                for cell in value:
                    self._check_cell(cell, where)
            else:
                self._check_cell(value, where)
            record[name] = value
        try:
            check_columns(self.schema, record)
        except DataError as error:
            raise RequestError(place, str(error)) from None
        return record

    def _check_cell(self, cell: Any, place: str) -> None:
        if isinstance(cell, str):
            if len(cell) > (most := CHARACTERS_PER_TOKEN * self.limits.tokens):
                raise RequestError(place, f"It has more than {most:,} characters.", 413)
            if not cell.isascii():
                validated(_STRING, cell, place)
        elif isinstance(cell, list | dict):
            raise RequestError(place, "Expected a number, a string or null.")
        elif cell is not None and not abs(cell) <= sys.float_info.max:
            raise RequestError(place, "Expected a finite number. Send null for a missing value.")

    def json_schema(self) -> JsonSchema:
        columns = {column.name: _column_schema(column) for column in self.schema.columns}
        return {"type": "object", "properties": columns, "required": list(columns)}

    def sample(self) -> Any:
        return {one.name: _column_schema(one)["examples"][0] for one in self.schema.columns}


class SeriesEncoder(RecordEncoder):
    description = "A series: a list with a record for each time step."
    schema: SeriesSchema

    def _encode_all(self, items: list[Any], field: str) -> list[Example]:
        return Encoder._encode_all(self, items, field)

    def _encode(self, item: Any, place: str) -> Example:
        if not _starts_with(item, dict):
            raise RequestError(place, "Expected a list with a record for each time step.")
        _check_steps(len(item), self.limits, place)
        return self._channels_arranged(self._features(item, place).astype(self.schema.dtype))

    def json_schema(self) -> JsonSchema:
        return {"type": "array", "items": super().json_schema(), "minItems": 1}

    def sample(self) -> Any:
        return [super().sample()] * (self.shape[0] or _FREE_SIZE)


class TextEncoder(Encoder):
    description = "A text, or a list of two for a model of pairs."

    def __init__(self, blueprint: Blueprint, limits: Limits, schema: StringSchema) -> None:
        super().__init__(blueprint, limits)
        self.schema = schema
        self.length = min(limits.tokens, self.shape[0] or getattr(schema, "length", limits.tokens))

    def _encode(self, item: Any, place: str) -> Example:
        parts, most = self._strings(item, place), CHARACTERS_PER_TOKEN * self.length
        if max(map(len, parts)) > most:
            self._check_truncates(place, f"{most:,} characters")
            parts = [part[:most] for part in parts]
        if isinstance(self.schema, BagSchema):
            return {self.input: self.schema.terms.encode([" ".join(parts)])[0]}
        assert isinstance(self.schema, TextSchema)
        text: Text = parts[0] if len(parts) == 1 else (parts[0], parts[1])
        sequences = list(self.schema.tokenized(self.schema.sequences([text]), self.length))
        if any(one.is_cut for one in sequences):
            self._check_truncates(place, f"{self.length:,} tokens")
        if self.schema.separate:
            named = zip(PAIR_INPUTS, sequences, strict=True)
            return {name: one.ids.astype(np.int64) for name, one in named}
        (tokens,) = sequences
        ids = tokens.ids.astype(np.int64)
        if tokens.segments is None:
            return {self.input: ids}
        return {"tokens": ids, "segments": tokens.segments.astype(np.int64)}

    def _strings(self, item: Any, place: str) -> list[str]:
        if isinstance(item, dict) and (names := self.schema.columns):
            return [validated(_STRING, item.get(name), f"{place}.{name}") for name in names]
        if isinstance(item, list):
            return validated(_PAIR, item, place)
        return [validated(_STRING, item, place)]

    def _check_truncates(self, place: str, limit: str) -> None:
        if not self.limits.truncate:
            problem = f"It has more than {limit}. Shorten it, or serve with --truncate."
            raise RequestError(place, problem, 413)

    def json_schema(self) -> JsonSchema:
        return {"anyOf": [_STRING.json_schema(), _PAIR.json_schema()]}

    def sample(self) -> Any:
        return ["A text", "Another"] if len(self.schema.columns or ()) > 1 else "A text"


class ImageEncoder(Encoder):
    description = "An image file in base64, with or without a prefix like data:image/png;base64,"
    is_slow = True

    def __init__(self, blueprint: Blueprint, limits: Limits, schema: ImageSchema) -> None:
        super().__init__(blueprint, limits)
        self.schema = schema

    def _encode(self, item: Any, place: str) -> Example:
        text = validated(_STRING, item, place)
        text = text.partition(";base64,")[2] if text.startswith("data:") else text
        try:
            data = base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
        except ValueError:
            problem = "Expected an image file in base64. Paths and URLs are never opened."
            raise RequestError(place, problem) from None
        image = pixels.decode(data, self.schema, name="The file", most_pixels=MAX_PIXELS)
        return self._channels_arranged(image if len(self.shape) > 1 else image.ravel())

    def json_schema(self) -> JsonSchema:
        return {"type": "string", "contentEncoding": "base64"}

    def sample(self) -> Any:
        file = io.BytesIO()
        require("PIL.Image", "data").new("L", (8, 8), 128).save(file, "PNG")
        return base64.b64encode(file.getvalue()).decode()


def encoder_for(blueprint: Blueprint, schema: Schema | None, limits: Limits) -> Encoder:
    """The one for the schema's raw data, if that is all that the network takes."""
    takes_two = isinstance(schema, TextSchema) and (schema.segments or schema.separate)
    if len(blueprint.inputs) == 1 + takes_two:
        if isinstance(schema, SeriesSchema):
            return SeriesEncoder(blueprint, limits, schema)
        if isinstance(schema, TableSchema):
            return RecordEncoder(blueprint, limits, schema)
        if isinstance(schema, StringSchema):
            return TextEncoder(blueprint, limits, schema)
        if isinstance(schema, ImageSchema):
            return ImageEncoder(blueprint, limits, schema)
    return Encoder(blueprint, limits)


def _nested(leaf: Any, sizes: Sequence[int | None]) -> TypeAdapter[Any]:
    for size in reversed(sizes):
        leaf = Annotated[list[leaf], Field(min_length=size or 1, max_length=size, fail_fast=True)]
    return TypeAdapter(leaf)


def _whole(number: float) -> float:
    if not number.is_integer() or abs(number) >= 2**53:
        raise ValueError("Input should be a whole number under 2^53")
    return number


def _starts_with(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def _check_steps(steps: int, limits: Limits, place: str) -> None:
    if steps > limits.tokens:
        problem = f"It has {steps:,} steps, and --max-tokens is {limits.tokens:,}."
        raise RequestError(place, problem, 413)


def _column_schema(column: Column) -> JsonSchema:
    if isinstance(column, Date):
        return {"type": ["string", "null"], "description": "A date", "examples": ["2024-01-31"]}
    if isinstance(column, Number):
        usual = float(f"{column.mean:.4g}") if math.isfinite(column.mean) else 0
        return {"type": ["number", "null"], "description": "A number", "examples": [usual]}
    if isinstance(column, Category):
        values = list(column.values[:20]) or [""]
        return {"type": ["string", "null"], "description": "A category", "examples": values}
    return {"type": ["string", "null"], "description": "Free text", "examples": ["A text"]}
