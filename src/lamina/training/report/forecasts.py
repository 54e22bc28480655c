"""The report on a forecast: each series with its interval and the baseline, then the validation."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.evaluation.display import Table
from lamina.training.report.charts import BLUE, ORANGE, Chart, _axis, _chart, _label, _numbers
from lamina.training.report.page import _assets, _card, _figure, _text

_INK, _BAND = "#5c6b85", "rgba(59, 91, 219, 0.16)"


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
    cards = [_card(plot.title, "", _figure(_plotted(plot, baseline))) for plot in plots]
    if len(plots) <= 2:
        cards = [
            card.replace("<section>", "<section style='flex-basis:100%'>", 1) for card in cards
        ]
    if validation:
        table, verdict = validation
        content = f"<div class='tables' style='height:auto'>{table.html()}</div>"
        card = _card("Validation", verdict, content)
        cards.insert(0, card.replace("<section>", "<section style='flex-basis:100%'>", 1))
    template, plotly = _assets()
    return template.substitute(
        title=_text(title),
        status=_text(status),
        reload="",
        verdicts="",
        tiles="".join(f"<div><b>{html.escape(v)}</b>{_text(k)}</div>" for k, v in tiles.items()),
        cards="".join(cards),
        network=network,
        plotly=plotly,
    )


def _plotted(plot: Plot, baseline: str) -> Chart:
    times = (plot.times.astype(str) if plot.times.dtype.kind == "M" else plot.times).tolist()
    now = len(plot.past)

    def ahead(name: str, values: np.ndarray, **style: Any) -> Chart:
        """From the last value on, so that even one step draws a line."""
        y = _numbers(np.r_[plot.past[-1], values], 12)
        return {"name": _label(name), "x": times[now - 1 :], "y": y, "mode": "lines"} | style

    centre, low, high = plot.forecast.T
    past = {"name": "actual", "x": times[:now], "y": _numbers(plot.past, 12), "mode": "lines"}
    if np.isnan(plot.past).any():  # A value between two gaps has no line.
        past |= {"mode": "lines+markers", "marker": {"size": 3}}
    traces = [
        past | {"line": {"color": _INK, "width": 1.3}},
        ahead("low", low, line={"width": 0}, showlegend=False),
        ahead("80% interval", high, line={"width": 0}, fill="tonexty", fillcolor=_BAND),
        ahead(baseline, plot.baseline, line={"color": ORANGE, "width": 1.2, "dash": "dot"}),
        ahead("forecast", centre, line={"color": BLUE, "width": 2}),
    ]
    return _chart(traces, _axis(), _axis(hoverformat=".6~g"), hovermode="x")
