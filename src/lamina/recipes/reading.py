"""Reading labelled data: to train a new model on, or as an existing one takes it."""

from collections.abc import Sequence
from typing import Any

from lamina.data import Dataset, Examples, Schema, Sheet, read, table
from lamina.data.conversion import is_path
from lamina.data.readers.sources import read_as_given, reader_for
from lamina.data.tables.grids.grid import Expected
from lamina.data.tables.grids.opening import open_grid
from lamina.data.tables.reader import TableSchema
from lamina.data.texts.schema import StringSchema
from lamina.errors import ConfigError, DataError
from lamina.recipes.settings import Settings


def labelled(settings: Settings) -> Examples:
    """The examples to learn from, with their labels."""
    data = settings.data
    if isinstance(data, Examples):
        examples = data
    else:
        options, is_table = settings.reader_options, reader_for(data) is table
        if settings.label is None and is_table:
            sheet = data if isinstance(data, Sheet) else Sheet(data, **settings.sheet_options)
            names = open_grid(sheet, Expected()).listed_names
            raise ConfigError(f"Name the column to predict with --label: {names}.")
        if is_table:
            options |= {"calendar": True, "embed": not (settings.plain or settings.config)}
        examples = read(data, settings.label, **options)
    if examples.stores.y is None:
        raise DataError(
            f"{_title(data)} has no labels. Sort its files into a subfolder for each class, or "
            "use --label."
        )
    return examples if examples.schema else _with_named_classes(examples)


def _with_named_classes(examples: Examples) -> Examples:
    """An array file's integers are indices, unless they leave outputs unused, as 1 and 2 would."""
    labels = examples.labels
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels):
        return examples
    schema = Schema.of_labels(labels)
    if labels.min() == 0 and labels.max() < 2 * len(schema.classes or ()):
        return examples
    return examples.with_labels(schema.encode_labels, schema)


class NoLabelsError(DataError):
    """Labels are wanted of data that has none."""


def examples_as(
    schema: Schema | None,
    shape: Sequence[int | None],
    data: Any,
    options: dict[str, Any],
    labels: Sequence[str] | None,
    ignore: Sequence[str] | None = None,
) -> Examples:
    """`data` as a model's schema reads it or, if it has none, as its input's `shape` calls for.

    `options` are those of `Sheet`. `labels` names the label columns; it is empty to take the
    model's own, and `None` if no labels are wanted. Only a model without a schema needs to be
    told what to `ignore`.
    """
    examples: Dataset
    if isinstance(data, Examples):
        examples = data if schema is None else data.encoded_by(schema, labels is not None)
    elif schema is not None and schema.accepts(data):
        if labels:
            schema = schema.with_fields(targets=tuple(labels))
        as_sheet = isinstance(schema, TableSchema | StringSchema) and not isinstance(data, Sheet)
        examples = schema.load(Sheet(data, **options) if as_sheet else data, labels is not None)
    else:
        options = options if ignore is None else options | {"ignore": ignore}
        examples = read_as_given(data, labels, shape, trained=True, **options)
        _check_width(data, examples, shape)
        if schema is not None:
            examples = examples.encoded_by(schema, labels is not None)
    assert isinstance(examples, Examples)
    if labels is not None and examples.stores.y is None:
        wanted = " and ".join(map(repr, (schema and schema.targets) or ()))
        raise NoLabelsError(
            f"{_title(data)} has no labels{f' in a column {wanted}' if wanted else ''}. "
            "Name their column with --label, or sort files into a subfolder for each class."
        )
    return examples


def _check_width(data: Any, examples: Examples, shape: Sequence[int | None]) -> None:
    """Columns that are taken in their order must be as many as a vector input has features."""
    if isinstance(examples.schema, TableSchema) and len(shape) == 1:
        features = examples.schema.features
        if shape[0] not in (None, len(features)):
            raise DataError(
                f"The model takes {shape[0]} columns in their order, but {_title(data)} gives "
                f"{len(features)}: {', '.join(features[:30])}. Leave any others out with --ignore."
            )


def _title(data: Any) -> str:
    return str(data) if is_path(data) else "The data"
