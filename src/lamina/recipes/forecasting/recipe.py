"""From a table to its forecast."""

import math
import os
from dataclasses import asdict, replace
from time import monotonic
from typing import Any

import numpy as np

from lamina.data.tables.roles import Names, as_names
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import name_key
from lamina.data.timeseries import calendars, reading
from lamina.data.timeseries.calendars import StepName
from lamina.errors import ConfigError
from lamina.model import Graph, load
from lamina.recipes.forecasting.inputs import ForecastSchema, latest
from lamina.recipes.forecasting.result import Forecast
from lamina.recipes.forecasting.seasons import find_seasons, reach
from lamina.recipes.forecasting.training import train
from lamina.recipes.forecasting.validation import training_lengths
from lamina.validation import Count, Natural, Positive, validate

LONGEST_HORIZON = 5000


def forecast(
    data: Any,
    label: Names | None = None,
    *,
    horizon: int | None = None,
    by: Names | None = None,
    time: Names | None = None,
    step: StepName | None = None,
    season: int | None = None,
    gaps: reading.Gaps | None = None,
    duplicates: reading.Duplicates | None = None,
    model: Graph | str | os.PathLike[str] | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    **options: Any,
) -> Forecast:
    """The next values of one series or many, with an 80% interval, as `lamina forecast` gives them.

    Args:
        data: A table's path, a pandas or polars frame, or a `Sheet`, with a row for each time. An
            array of `(steps,)` or `(steps, labels)` will do too.
        label: The column to forecast, or several. By default, the only one that holds numbers.
        horizon: The number of steps. By default one season, or 10 without one.
        by: The columns that tell series apart.
        time: The column of times. By default it is found; without one, the rows are in order.
        step: "minute", "hour", "day", "week", "month", "quarter" or "year", to group the rows by.
            By default, the step that they have.
        season: The steps in a cycle, or 1 for none. By default, the calendar's or the data's own.
        gaps: Whether a step without a row is `"unknown"`, the default, or `"zero"`.
        duplicates: How rows of one step combine: `"mean"`, the default, `"sum"` or `"last"`.
        model: An earlier forecast's `model`, or its file. Nothing is then trained.
        seed: Decides the training.
        time_limit: The seconds after which training is cut short.
        **options: Those of `Sheet`, such as `dates` and `sheet`.

    Example:
        >>> import pandas as pd
        >>> months = pd.date_range("2020-01", periods=24, freq="MS")
        >>> result = lm.forecast(pd.DataFrame({"month": months, "sold": range(24)}), horizon=2)
        >>> pd.DataFrame(result).round({"prediction": 1, "low": 1, "high": 1})
               month  prediction   low  high
        0 2022-01-01        24.0  24.0  24.0
        1 2022-02-01        25.0  25.0  25.0
    """
    deadline = monotonic() + (validate(Positive | None, time_limit, "time_limit") or math.inf)
    horizon, season = (
        validate(Count | None, horizon, "horizon"),
        validate(Count | None, season, "season"),
    )
    sheet = replace(Sheet.of(data), **options)
    reused = model is not None
    if model is not None:
        chosen = {"label": label, "by": by, "time": time, "step": step, "season": season}
        model, schema = _opened(model, horizon, chosen | {"gaps": gaps, "duplicates": duplicates})
        table = reading.read(schema, sheet)
    else:
        if horizon and horizon > LONGEST_HORIZON:
            raise ConfigError(
                f"The horizon may be {LONGEST_HORIZON:,} steps at most, not {horizon:,}. Choose a "
                "longer --step."
            )
        table = reading.learn(sheet, label, by, time, step, gaps or "unknown", duplicates)
        model = _trained(table, horizon, season, validate(Natural, seed, "seed"), deadline)
    assert isinstance(model.schema, ForecastSchema)
    values = model.predict(latest(model.schema, table.panel))[:, :horizon]
    return Forecast(model, table, values, reused)


def _trained(
    table: reading.SeriesTable, horizon: int | None, season: int | None, seed: int, deadline: float
) -> Graph:
    panel, seasons = table.panel, table.schema.calendar.seasons
    if season is not None:
        if season > panel.lengths.max():
            raise ConfigError(f"A season of {season:,} steps is longer than every series.")
        longer = (one for one in seasons or () if one > season and one % season == 0)
        seasons = (season, *longer) if season > 1 else ()
    elif seasons is None:
        seasons = find_seasons(panel.cut(training_lengths(panel.lengths, horizon or 10)))
    seasons = tuple(one for one in seasons if 1 < one <= panel.lengths.max())
    horizon = horizon or (seasons[0] if seasons else 10)
    lookback, context = reach(panel.lengths, seasons, horizon)
    lowest = np.fmin.reduceat(panel.values, panel.starts).reshape(len(table.ends), -1).min(axis=0)
    schema = ForecastSchema(
        **table.schema.given(),
        horizon=horizon,
        seasons=seasons,
        lookback=lookback,
        context=context,
        nonnegative=tuple((lowest >= 0).tolist()),
    )
    firsts = training_lengths(panel.lengths, horizon)
    model, blend, validation = train(schema, panel, firsts, seed, deadline)
    model.metadata["forecast"] = {
        "weights": blend.weights,
        "validation": validation and asdict(validation),
    }
    return model


def _opened(
    model: Graph | str | os.PathLike[str], horizon: int | None, chosen: dict[str, Any]
) -> tuple[Graph, ForecastSchema]:
    """A saved model and its schema, if what the user chose agrees with them."""
    model = model if isinstance(model, Graph) else load(model)
    if not isinstance(schema := model.schema, ForecastSchema):
        raise ConfigError("This model does not forecast. Make one with lamina forecast --save.")
    if horizon and horizon > schema.horizon:
        raise ConfigError(
            f"The model forecasts {schema.horizon:,} steps, not {horizon:,}. Train a new one."
        )
    saved = {"label": schema.targets, "season": schema.season, "step": chosen["step"]}
    if chosen["step"] and calendars.named(chosen["step"]).title != schema.calendar.title:
        saved["step"] = schema.calendar.title
    for name, given in chosen.items():
        own = saved[name] if name in saved else getattr(schema, name)
        if given is not None and _keys(given) != _keys(own):
            raise ConfigError(f"The model was trained with {name}={own!r}. Leave --{name} out.")
    return model, schema


def _keys(names: Any) -> list[str]:
    return [name_key(name) for name in as_names(names)]
