"""The report on a forecast: each series with its interval and the baseline, then the validation."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lamina.evaluation.display import Table
from lamina.training.report import charts
from lamina.training.report.layout import card, figure, page


class Plot(NamedTuple):
    """One series. `times` covers its `past` and then its `forecast`, which is `(steps, 3)`."""

    title: str
    times: np.ndarray
    past: np.ndarray
    forecast: np.ndarray
    baseline: np.ndarray


def render(
    title: str,
    status: str,
    tiles: Mapping[str, str],
    plots: Sequence[Plot],
    baseline: str,
    validation: tuple[Table, str] | None,
    network: str,
) -> str:
    """The whole page. `validation` comes with its verdict, and `network` is HTML already."""
    cards = []
    if validation:
        table, verdict = validation
        content = f"<div class='tables' style='height:auto'>{table.html()}</div>"
        cards.append(card("Validation", verdict, content, wide=True))
    for plot in plots:
        chart = charts.forecast(plot.times, plot.past, plot.forecast, plot.baseline, baseline)
        cards.append(card(plot.title, "", figure(chart), wide=len(plots) <= 2))
    return page(title, status, tiles, cards, network)
