"""`lamina predict`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from typer import Option

import lamina as lm
from lamina.cli import options
from lamina.cli.feeding import TextColumns, batches_for, choose_text_columns, examples_for
from lamina.cli.output import check_output
from lamina.cli.predict_masks import write_masks
from lamina.cli.rows import Row, cells_of, header_of, write_rows
from lamina.data import Examples, Sheet, TextSchema
from lamina.data.pictures import MaskSchema
from lamina.data.readers.listing import Listing
from lamina.data.readers.series import SeriesFiles
from lamina.data.tables.grids.opening import open_grid
from lamina.data.tables.loading import expected_by
from lamina.data.tables.reader import TableSchema
from lamina.data.texts.corpus import Corpus
from lamina.data.texts.schema import StringSchema
from lamina.data.texts.tables import text_grid
from lamina.engine.ops import softmax


def predict(
    model: options.Model,
    data: options.Data,
    keep: options.Keep = None,
    keep_all: options.KeepAll = False,
    output: options.Output = None,
    text: TextColumns = None,
    ignore: options.Ignore = None,
    missing: Annotated[
        Literal["error", "fill"] | None,
        Option(help="On a missing value or unseen category: fill it in (the default), or stop."),
    ] = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    no_header: options.NoHeader = False,
    encoding: options.Encoding = None,
    sheet: options.WorkbookSheet = None,
    dl4j_version: options.Dl4jVersion = None,
    normalizer_file: options.NormalizerFile = None,
    as_json: options.Json = False,
) -> None:
    """Write each example's prediction and class probabilities as CSV, or each image's mask."""
    net = options.load(model, dl4j_version, normalizer_file)
    if isinstance(net.schema, MaskSchema):
        write_masks(net, net.schema, data, output)
        return
    if output is not None:
        check_output(output, model, data, normalizer_file)
    choose_text_columns(net, text)
    if isinstance(net.schema, TextSchema) and net.schema.is_language_model:
        raise lm.ConfigError("This is a language model. Use lamina generate, or lamina evaluate.")
    reading = options.reading(separator, decimal, dates, no_header, missing, encoding, sheet)
    examples = examples_for(net, data, reading, None, ignore)
    names, kept = _identifying_columns(examples, keep or [], keep_all)
    outputs = _Outputs(net)
    header = header_of(names, outputs.header)
    results = (rows for batch in batches_for(net, examples) for rows in outputs.rows(batch))
    rows = (own + row for own, found in zip(kept, results, strict=True) for row in found)
    # Data that does not fit the model fails here, before anything is written.
    write_rows(output, header, itertools.chain([next(rows)], rows), as_json)


class _Outputs:
    """Turns a network's outputs into rows: one for each example, or for each step of a series."""

    def __init__(self, net: lm.Graph) -> None:
        if len(net.outputs) > 1:
            raise lm.DataError("This model has several outputs. Use it from Python, or cut it.")
        blueprint, (name,) = net._network.blueprint, net.outputs
        self._net, self._shape = net, blueprint.shapes[name]
        self._kind = blueprint.heads[name].kind if name in blueprint.heads else "values"
        self._logits = name in blueprint.giving_logits
        self._independent = self._kind == "flags"
        if name not in blueprint.heads and net.schema and net.schema.classes:
            # An ONNX export has lost its loss, but still names its classes.
            self._kind = "classes" if self._shape[-1] != 1 else "flags"
        if len(self._shape) > 1 + self._shape.series:
            self._kind = "values"
        width = self._shape.features
        if self._kind == "flags" and width == 1:
            self._kind, width = "classes", 2
        schema = net.schema
        known = schema and (schema.classes if self._kind == "classes" else schema.targets)
        self._names = known if known and len(known) == width else [str(i) for i in range(width)]
        if self._kind == "classes":
            self.header = ["prediction", *(f"p_{one}" for one in self._names)]
        else:
            self.header = [
                f"prediction_{one}" if width > 1 else "prediction" for one in self._names
            ]
        self._texts = schema if isinstance(schema, TextSchema) else None
        if self._shape.series:
            self.header[:0] = ["step", "token"] if self._texts else ["step"]

    def rows(self, batch: lm.Batch) -> Iterator[list[Row]]:
        """Each example's rows."""
        y = self._net.predict(batch.x, mask=batch.mask)
        if not self._shape.series:
            yield from ([row] for row in self._as_rows(y))
            return
        y = np.moveaxis(y, self._shape.time_axis, 1)
        x, mask = (v["tokens"] if isinstance(v, dict) else v for v in (batch.x, batch.mask))
        if mask is None or mask.shape != y.shape[:2]:
            mask = np.ones(y.shape[:2])
        for given, steps, present in zip(x, y, mask, strict=True):
            rows = self._as_rows(steps)
            if self._texts:
                tokens = self._texts.names_of(given)
                rows = [[token, *row] for token, row in zip(tokens, rows, strict=True)]
            yield [[step, *row] for step, row in enumerate(rows, 1) if present[step - 1]]

    def _as_rows(self, y: Any) -> list[Row]:
        y = y.reshape(len(y), -1)
        if self._logits and self._kind != "values":
            y = np.exp(-np.logaddexp(0, -y)) if self._independent else softmax(y)
        if self._kind == "classes" and y.shape[1] == 1:
            y = np.hstack([1 - y, y])
        # Through text, so that a float32 keeps only the digits that it has.
        values: list[Row] = y.astype(str).astype(float).tolist()
        if self._kind != "classes":
            return values
        return [
            [self._names[best], *row] for best, row in zip(y.argmax(axis=1), values, strict=True)
        ]


def _identifying_columns(
    examples: Examples, keep: list[str], all_: bool
) -> tuple[list[str], Iterable[Row]]:
    """The columns that tell which example a row is about, and each example's cells in them."""
    source = examples.source
    source = source.listing if isinstance(source, SeriesFiles) else source
    source = source.origin if isinstance(source, Corpus) else source
    if (keep or all_) and not isinstance(source, Sheet):
        raise lm.ConfigError("Only a table has columns to keep.")
    if isinstance(source, Listing):
        root = source.root
        return ["file"], ([str(one.relative_to(root) if root else one)] for one in source.files)
    if not (keep or all_):
        return [], ([] for _ in range(len(examples)))
    if isinstance(examples.schema, StringSchema):
        grid = text_grid(source, examples.schema.columns or (), ())
    else:
        assert isinstance(examples.schema, TableSchema)
        grid = open_grid(source, expected_by(examples.schema))
    positions: Sequence[int] = range(len(grid.names)) if all_ else grid.locate(keep)
    return [grid.names[at] for at in positions], cells_of(grid, positions)
