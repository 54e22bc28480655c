"""`lamina forecast`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import lamina as lm
from lamina.cli import options, series_options
from lamina.cli.output import tell
from lamina.cli.rows import write_rows
from lamina.data.timeseries.calendars import StepName
from lamina.data.timeseries.reading import Duplicates, Gaps
from lamina.extras import require


def forecast(
    data: series_options.Table,
    label: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="The column to forecast; may be repeated. By default, the only one of numbers.",
        ),
    ] = None,
    horizon: Annotated[
        int | None, Option(min=1, help="The steps to forecast. By default one season, or 10.")
    ] = None,
    by: series_options.By = None,
    time: series_options.Time = None,
    step: Annotated[
        StepName | None, Option(help="Group the rows by this step. By default, their own.")
    ] = None,
    season: Annotated[
        int | None, Option(min=1, help="The steps in a cycle, or 1 for none. Found by default.")
    ] = None,
    gaps: Annotated[
        Gaps | None, Option(help="What a step without a row holds. [default: unknown]")
    ] = None,
    duplicates: Annotated[
        Duplicates | None, Option(help="How the rows of one step combine. [default: mean]")
    ] = None,
    output: options.Output = None,
    save: series_options.Save = None,
    model: series_options.Saved = None,
    report: Annotated[
        Path | None, Option(metavar="PAGE", help="An HTML page that plots the forecast.")
    ] = None,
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
    """Write the next values of one series or many, with an 80% interval, as CSV."""
    series_options.check_outputs(data, model, output, save, report)
    if report is not None:
        require("plotly", "report")
    result = lm.forecast(
        data,
        label,
        horizon=horizon,
        by=by,
        time=time,
        step=step,
        season=season,
        gaps=gaps,
        duplicates=duplicates,
        model=model,
        seed=seed,
        time_limit=time_limit,
        **options.reading(separator, decimal, dates, no_header, None, encoding, sheet),
    )
    if save is not None:
        result.model.save(save)
    if report is not None:
        result.report(report, data.name)
    for line in result.summary().splitlines():
        tell(line)
    write_rows(output, list(result), result.rows(), as_json)
