"""`lamina anomalies`."""

from typing import Annotated

from typer import Option

import lamina as lm
from lamina.cli import options, series_options
from lamina.cli.output import tell
from lamina.cli.rows import cells_of, header_of, write_rows
from lamina.data.tables.grids.grid import Expected
from lamina.data.tables.grids.opening import open_grid
from lamina.recipes.anomalies.inputs import AnomalySchema


def anomalies(
    data: series_options.Table,
    window: Annotated[
        int | None, Option(min=1, help="For a series: judge each row among this many in a row.")
    ] = None,
    by: series_options.By = None,
    time: series_options.Time = None,
    columns: Annotated[list[str] | None, options.column_option("Score this column only")] = None,
    ignore: options.LeftOut = None,
    categories: options.Categories = None,
    numbers: options.Numbers = None,
    share: Annotated[
        float, Option(min=0, max=1, help="The share of the training rows to call unusual.")
    ] = 0.01,
    keep: options.Keep = None,
    keep_all: options.KeepAll = False,
    output: options.Output = None,
    save: series_options.Save = None,
    model: series_options.Saved = None,
    seed: series_options.Seed = 0,
    time_limit: series_options.TimeLimit = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    no_header: options.NoHeader = False,
    encoding: options.Encoding = None,
    sheet: options.WorkbookSheet = None,
    as_json: options.Json = False,
) -> None:
    """Write how unusual each row is, and in which columns, as CSV in the table's order."""
    series_options.check_outputs(data, model, output, save)
    reading = options.reading(separator, decimal, dates, no_header, None, encoding, sheet)
    table = lm.data.Sheet(data, **reading)
    if keep and model is None:
        open_grid(table, Expected(keep)).locate(keep)  # A misspelt name fails before training.
    result = lm.anomalies(
        table,
        window=window,
        by=by,
        time=time,
        columns=columns,
        ignore=ignore,
        categories=categories,
        numbers=numbers,
        share=share,
        model=model,
        seed=seed,
        time_limit=time_limit,
    )
    schema, grid = result.model.schema, result.grid
    assert isinstance(schema, AnomalySchema)
    copied = grid.locate([*schema.by, *schema.time, *(keep or ())])
    positions = range(len(grid.names)) if keep_all else list(dict.fromkeys(copied))
    header = header_of((grid.names[at] for at in positions), list(result))
    cells = cells_of(grid, positions)
    own = zip(result["score"].tolist(), result["unusual"].tolist(), result["columns"], strict=True)
    rows = (
        [*next(cells, ()), float(f"{score:.6g}"), int(unusual), reasons]
        for score, unusual, reasons in own
    )
    if save is not None:
        result.model.save(save)
    for line in result.summary().splitlines():
        tell(line)
    write_rows(output, header, rows, as_json)
