"""What `lm.forecast` returns."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from lamina.atomic import replacing
from lamina.data.timeseries.panel import Panel
from lamina.data.timeseries.reading import SeriesTable
from lamina.model import Graph
from lamina.recipes.forecasting.inputs import SEASONAL_NAIVE, ForecastSchema
from lamina.recipes.forecasting.validation import Validation
from lamina.training.report import forecasts

PARTS = ("prediction", "low", "high")
MOST_PLOTS = 12
_REUSED = "These figures are from the data that the model was trained on, not from this table."
_TITLES = {
    "smoothing": "exponential smoothing",
    "linear": "a linear network",
    "deep": "deep networks",
}


class Forecast(dict[str, np.ndarray]):
    """A dict of columns with a row for each series and step, which `pd.DataFrame` takes.

    They are the `by` columns, the time, then `prediction`, and `low` and `high`, the ends of an 80%
    interval. With several labels there is a `prediction_<label>` and so on for each.

    Attributes:
        model: The `Graph`. Save it, and give it to `lm.forecast` with newer data.
        validation: How it did in training on the latest stretch, beside the seasonal naive
            forecast: `.mase`, `.mae`, `.rmse`, `.coverage`, `.baseline` and `.is_better`. It prints
            as a table, and is `None` if no series had three steps.
        values_by_series: The same numbers as `(series, steps, 3)`, by group and then by label.
    """

    def __init__(self, model: Graph, table: SeriesTable, values: np.ndarray, reused: bool) -> None:
        self._caveat = _REUSED if reused else ""
        assert isinstance(model.schema, ForecastSchema)
        self.model, self.values_by_series = model, values
        self._table, self._schema = table, model.schema
        saved = model.metadata.get("forecast", {})
        self.validation = Validation(**saved["validation"]) if saved.get("validation") else None
        self._weights: dict[str, float] = saved.get("weights", {})

        labels, horizon = model.schema.targets or ("",), values.shape[1]
        by_label = values.reshape(-1, len(labels), horizon, 3)
        results = {
            part if len(labels) == 1 else f"{part}_{label}": by_label[:, at, :, index].ravel()
            for at, label in enumerate(labels)
            for index, part in enumerate(PARTS)
        }
        self._results, time = set(results), model.schema.time
        self._time = time[0] if len(time) == 1 else "time" if time else "step"
        while self._time in table.keys or self._time in results:
            self._time = f"forecast_{self._time}"
        for name, keys in table.keys.items():
            self[f"input_{name}" if name in results else name] = keys.repeat(horizon)
        self[self._time] = np.concatenate(
            [table.times(g, 0, horizon) for g in range(len(by_label))]
        )
        self.update(results)

    def rows(self) -> Iterator[list[Any]]:
        """The rows to write, with times as text, and numbers without digits that mean nothing."""
        columns = [
            self._table.write_times(values)
            if values.dtype.kind == "M"
            else _rounded(values)
            if name in self._results
            else values.tolist()
            for name, values in self.items()
        ]
        return map(list, zip(*columns, strict=True))

    @property
    def method(self) -> str:
        """What the forecast is made of, in words."""
        parts = [
            (f"{weight:.0%} " if weight < 1 else "") + _TITLES.get(name, f"the {name} forecast")
            for name, weight in self._weights.items()
        ]
        return ", ".join(parts).replace("% a ", "% ")

    def summary(self) -> str:
        """The series, the method, and the validation beside the baseline."""
        schema, count = self._schema, len(self.values_by_series)
        timed = f"{' and '.join(map(repr, schema.time))} has steps of {schema.calendar.title}"
        lines = [
            f"{count:,} series; {timed if schema.time else 'the rows are taken in their order'}; "
            + (f"a season is {schema.season} steps." if schema.seasons else "no season."),
            f"The next {self.values_by_series.shape[1]:,} steps, by {self.method}.",
            str(self.validation or "There are too few steps to validate on."),
        ]
        return "\n".join(lines + [self._caveat] * bool(self.validation and self._caveat))

    def report(self, path: str | os.PathLike[str], title: str = "Forecast") -> None:
        """Write an HTML page that plots each series with its forecast, interval and baseline."""
        count, found = len(self.values_by_series), self.validation
        # With many series, a sample that runs from the largest to the smallest.
        by_size = np.argsort(-np.abs(self.values_by_series[..., 0]).mean(axis=1), kind="stable")
        shown = by_size[np.linspace(0, count - 1, min(count, MOST_PLOTS)).round().astype(int)]
        tiles = {"series": f"{count:,}", "steps ahead": f"{self.values_by_series.shape[1]:,}"}
        if found:
            tiles["scaled error (MASE)"] = f"{found.mase:.3g}"
            tiles[f"that of {found.baseline_name}"] = f"{found.baseline['mase']:.3g}"
            tiles["in the 80% interval"] = f"{found.coverage:.0%}"
        page = forecasts.render(
            title,
            self.method + (f" · {len(shown)} series are shown" if len(shown) < count else ""),
            tiles,
            [self._plot(series) for series in (shown if len(shown) < count else range(count))],
            SEASONAL_NAIVE if self._schema.seasons else "naive",
            (found.table(), f"{found.verdict} {self._caveat}".strip()) if found else None,
            self.model.summary().html,
        )
        with replacing(path) as file:
            file.write(page.encode())

    def _plot(self, series: int) -> forecasts.Plot:
        table, labels, forecast = (
            self._table,
            self._schema.targets or (),
            self.values_by_series[series],
        )
        group, label = divmod(series, len(labels))
        values = table.panel.series(series)
        past = values[-max(4 * len(forecast), 3 * self._schema.season, 48) :]
        filled = Panel(values, np.array([len(values)])).filled(self._schema.season)
        cycle = filled.past(np.zeros(1, int), filled.lengths, self._schema.season)[0]
        baseline = np.resize(np.where(np.isnan(cycle), cycle[-1], cycle), len(forecast))
        title = ", ".join([labels[label], *(f"{k} {v[group]}" for k, v in table.keys.items())])
        times = table.times(group, -len(past), len(forecast))
        return forecasts.Plot(title, times, past, forecast, baseline)

    def __repr__(self) -> str:
        return f"<Forecast of {', '.join(self)}>\n{self.summary()}"


def _rounded(values: np.ndarray) -> list[float]:
    """To 7 digits, or as many more as tell the values of the column apart."""
    spread, size = np.ptp(values), np.abs(values).max()
    digits = 7 + int(np.log10(size / spread).clip(0, 8)) if spread else 15
    return [float(f"{value:.{digits}g}") for value in values.tolist()]
