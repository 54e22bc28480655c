"""From a table to a score for each row."""

import logging
import math
import os
from dataclasses import replace
from time import monotonic
from typing import Annotated, Any

import numpy as np

from lamina.data.tables.columns import Category, Date
from lamina.data.tables.grids.grid import Expected
from lamina.data.tables.roles import Names, Roles, as_names
from lamina.data.tables.sheet import Sheet
from lamina.data.timeseries.rows import first_block, grid_of
from lamina.data.timeseries.times import time_columns
from lamina.errors import ConfigError, DataError
from lamina.layers.anomalies import AnomalyScores
from lamina.layers.merging import Average
from lamina.model import Graph, Sequential, load
from lamina.nn.schedules import CosineSchedule
from lamina.nn.updaters import AdamW
from lamina.recipes.anomalies.inputs import SHARES, AnomalySchema, Encoder, scaled_for
from lamina.recipes.anomalies.result import Anomalies
from lamina.validation import Count, Limit, Natural, Positive, validate

MEMBERS, BATCH, RATE, DECAY = 3, 128, 1e-2, 0.1
PASSES, FEWEST_UPDATES, MOST_UPDATES = 60, 300, 1200
# The share of the examples, those that score highest so far, that the later networks do not see.
TRIMMED = 0.1
MOST_EXAMPLES, MOST_VALUES, MOST_FEATURES, FEWEST_EXAMPLES = 100_000, 10_000_000, 50_000, 10
# A category with more values than these keeps the commonest.
MOST_FLAGS = 100

logger = logging.getLogger("lamina")


def anomalies(
    data: Any,
    *,
    window: int | None = None,
    by: Names | None = None,
    time: Names | None = None,
    columns: Names | None = None,
    ignore: Names | None = None,
    categories: Names | None = None,
    numbers: Names | None = None,
    share: float = 0.01,
    model: Graph | str | os.PathLike[str] | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    **options: Any,
) -> Anomalies:
    """How unusual each row of a table is, and in which columns, as `lamina anomalies` gives it.

    Args:
        data: A table's path, a pandas or polars frame, a `Sheet`, or a `(rows, columns)` array.
        window: For a series: judge each row among this many in a row, such as a day's.
        by: With `window`, the columns that tell series apart.
        time: With `window`, the column of times. By default it is found, or the rows are in order.
        columns: The columns to score. By default, all but IDs, free text and dates.
        ignore: Columns to leave out. `categories` and `numbers` are as for `lm.data.table`.
        share: The share of the training rows to call unusual.
        model: An earlier result's `model`, or its file. Nothing is then trained.
        seed: Decides the training.
        time_limit: The seconds after which training is cut short.
        **options: Those of `Sheet`, such as `decimal` and `sheet`.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(200, 3))
        >>> rows[7, 1] = 9
        >>> result = lm.anomalies(rows)
        >>> int(result["score"].argmax()), result["columns"][7]
        (7, 'column 2')
    """
    deadline = monotonic() + (validate(Positive | None, time_limit, "time_limit") or math.inf)
    share = validate(Annotated[float, Limit(ge=0, le=1)], share, "share")
    window, sheet = validate(Count | None, window, "window"), replace(Sheet.of(data), **options)
    roles = {"columns": columns, "ignore": ignore, "categories": categories, "numbers": numbers}
    if model is None:
        encoder = _learn(sheet, window or 1, as_names(by), as_names(time), roles)
        model = _trained(encoder, validate(Natural, seed, "seed"), deadline)
        parts = _contributions(model, encoder)
        model.schema = encoder.schema = encoder.schema.with_fields(
            thresholds=np.quantile(parts.sum(axis=1), 1 - SHARES).tolist(),
            usual=np.median(parts, axis=0).tolist(),
        )
    else:
        model = model if isinstance(model, Graph) else load(model)
        if not isinstance(schema := model.schema, AnomalySchema):
            raise ConfigError(
                "This model finds no anomalies. Make one with lamina anomalies --save."
            )
        fixed = roles | {
            "window": None if window == schema.window else window,
            "by": None if as_names(by) == schema.by else by,
            "time": None if as_names(time) == schema.time else time,
        }
        if given := [name for name, value in fixed.items() if value and name != "ignore"]:
            raise ConfigError(f"A saved model keeps its own {given[0]}. Leave --{given[0]} out.")
        encoder = Encoder(schema, grid_of(sheet, schema.expected))
        parts = _contributions(model, encoder)
    return Anomalies(model, encoder, parts, share)


def _learn(
    sheet: Sheet, window: int, by: tuple[str, ...], time: tuple[str, ...], named: dict[str, Any]
) -> Encoder:
    if (by or time) and window == 1:
        raise ConfigError("--by and --time are for series. Give a --window too.")
    roles = Roles.of(None, None, *named.values())
    grid = grid_of(sheet, Expected([*(roles.columns or ()), *by, *time]))
    by, time = (tuple(grid.names[at] for at in grid.locate(names)) for names in (by, time))
    if window > 1 and not time:
        taken = grid.locate([*by, *(roles.columns or ())])
        spare = [cells for at, cells in enumerate(first_block(grid)) if at not in taken]
        time = time_columns(spare) if len(spare) > 1 or roles.columns else ()
    table = replace(roles, ignore=(*roles.ignore, *by, *time)).learn([grid], sheet)
    kept = [one for one in table.columns if roles.columns or not isinstance(one, Date)]
    for date in (one for one in table.columns if one not in kept):
        logger.info("Column %r is left out: it holds dates.", date.name)
    if not kept:
        raise DataError(f"{grid.title} has no column of numbers or categories to score.")
    kept.sort(key=lambda column: isinstance(column, Category))
    schema = AnomalySchema(table=table.with_fields(columns=kept), by=by, time=time, window=window)
    encoder = Encoder(schema, grid)
    if max(encoder.widths, default=0) > MOST_FLAGS + 1:
        pairs = zip(kept, encoder.rows.values.T, strict=True)
        table = table.with_fields(columns=[_commonest(*pair) for pair in pairs])
        encoder = Encoder(schema.with_fields(table=table), grid)
    if len(encoder) < FEWEST_EXAMPLES:
        kind = "rows" if window == 1 else f"windows of {window:,} rows"
        raise DataError(
            f"It takes {FEWEST_EXAMPLES} {kind} to learn what is usual, and {grid.title} has "
            f"{len(encoder) if len(encoder.rows.values) >= window else 0}."
        )
    if encoder.features > MOST_FEATURES:
        raise ConfigError(
            f"An example would have {encoder.features:,} values, of {MOST_FEATURES:,} at most. "
            "Choose fewer --columns, or a shorter --window."
        )
    return encoder


def _commonest(column: Any, codes: np.ndarray) -> Any:
    if not isinstance(column, Category):
        return column
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(column.values))
    kept = np.argsort(-counts[: len(column.values)], kind="stable")[:MOST_FLAGS]
    return column.with_fields(values=[column.values[at] for at in sorted(kept)])


def _trained(encoder: Encoder, seed: int, deadline: float) -> Graph:
    """The mean of several autoencoders. All but the first learn without the likeliest outliers."""
    random, features = np.random.default_rng(seed), encoder.features
    most = min(MOST_EXAMPLES, MOST_VALUES // features)
    windows = np.sort(random.permutation(len(encoder))[:most])
    encoder.schema = scaled_for(encoder, windows)
    x = np.concatenate([encoder.encode(some) for some in np.array_split(windows, 8)])
    numbers = encoder.schema.window * encoder.numbers
    rarity = -np.log(
        (x[:, numbers:features].sum(0) + 0.1) / (x[:, features + numbers :].sum(0) + 1)
    )
    absence = -np.log((len(x) - x[:, features:].sum(0) + 1) / (len(x) + 1))
    # The flags of a category share the score of a blank.
    absence[numbers:] /= np.tile(
        [w for w in encoder.widths for _ in range(w)], encoder.schema.window
    )
    latent = int(np.clip(np.sqrt(2 * encoder.schema.window * encoder.rows.values.shape[1]), 2, 16))
    layer = AnomalyScores(latent, flags=features - numbers)

    members: list[Sequential] = []
    scores, usual = np.zeros(len(x)), x
    while len(members) < MEMBERS and not (members and monotonic() > deadline):
        updates = int(np.clip(PASSES * len(usual) / BATCH, FEWEST_UPDATES, MOST_UPDATES))
        updater = AdamW(CosineSchedule(RATE, steps=updates), weight_decay=DECAY)
        net = Sequential([layer], 2 * features, updater=updater, seed=int(random.integers(1 << 31)))
        net[0].param_table["rarity"][numbers:] = rarity
        net[0].param_table["absence"][:] = absence
        for rows in random.integers(len(usual), size=(updates, BATCH)):
            net[0].step(usual[rows])
            if monotonic() > deadline:
                break
        if members and monotonic() > deadline:
            break
        members.append(net)
        scores += net.predict(x).sum(axis=1)
        usual = x[scores <= np.quantile(scores, 1 - TRIMMED)]

    names = [f"autoencoder{number}" for number, _ in enumerate(members, 1)]
    nodes: dict[str, tuple[Any, ...]] = dict.fromkeys(names, (layer, "input"))
    model = Graph(
        {"input": 2 * features}, nodes | {"scores": (Average(), *names)}, "scores", seed=0
    )
    model.params = np.concatenate([net.params for net in members])
    return model


def _contributions(model: Graph, encoder: Encoder) -> np.ndarray:
    """`(rows, columns)`: each cell's mean score in the windows that hold it."""
    totals = np.zeros((len(encoder.rows.values) + 1, encoder.rows.values.shape[1]))
    counts = np.zeros(len(totals))
    for windows in encoder.chunks():
        scores, rows = (
            encoder.by_column(model.predict(encoder.encode(windows))),
            encoder.members(windows),
        )
        for step in range(rows.shape[1]):  # Steps before a series begins add to the spare last row.
            totals[rows[:, step]] += scores[:, step]
            counts[rows[:, step]] += 1
    return totals[:-1] / counts[:-1, None]
