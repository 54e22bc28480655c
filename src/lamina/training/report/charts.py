"""The report's charts, as the JSON that Plotly draws in the browser.

So a refresh costs the training process no drawing.
"""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lamina.evaluation import Classification
from lamina.evaluation.curves import Calibration, Curve
from lamina.evaluation.display import printable

Chart: TypeAlias = dict[str, Any]

MOST_CLASSES = 100
_MOST_CLASSES_NUMBERED = 12
_MOST_IN_LEGEND = 12
_LONGEST_LABEL = 24
_CURVE_POINTS = 300
_BINS = 36
_BINNED = 1 << 16
"""A histogram of more values than this is drawn from a sample."""

BLUE, ORANGE, _GRID = "#3b5bdb", "#e8590c", "#edf0f5"
GREY, _INK, _BAND = "#a5adbd", "#5c6b85", "rgba(59, 91, 219, 0.16)"
_COLOURS = [BLUE, ORANGE, "#0ca678", "#ae3ec9", "#f59f00", "#1098ad", "#e64980", "#5c6b85"]


def losses(epochs: Any, recorded: Any, history: Mapping[str, Sequence[float]]) -> Chart:
    """The losses `recorded` at these fractions of `epochs`, under those of the history."""
    faint = {"color": "#bac8ff", "width": 1.2}
    traces = [_line("updates", epochs, recorded, line=faint)] if len(recorded) else []
    for key, name, colour in (("loss", "training", BLUE), ("val_loss", "validation", ORANGE)):
        if key in history:
            traces.append(_by_epoch(name, history[key], colour))
    values = [y for trace in traces for y in trace["y"] if y is not None]
    wide = bool(values) and min(values) > 0 and max(values) > 20 * min(values)
    return _chart(traces, _axis("epoch", rangemode="tozero"), _log_axis() if wide else _axis())


def metrics(history: Mapping[str, Sequence[float]], names: Iterable[str]) -> Chart:
    traces = [_by_epoch(name.removeprefix("val_"), history[name]) for name in names]
    return _chart(traces, _axis("epoch", rangemode="tozero"), _axis())


def ratios(iterations: Any, by_layer: Mapping[str, Any]) -> Chart:
    traces = [
        _line(name, iterations, values, line={"width": 1.4}) for name, values in by_layer.items()
    ]
    guide = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1e-3, "y1": 1e-3}
    return _chart(
        traces,
        _axis("update"),
        _log_axis(exponentformat="power", minexponent=0, dtick=1),
        shapes=[guide | {"line": {"color": GREY, "width": 1, "dash": "dot"}}],
        showlegend=len(traces) <= _MOST_IN_LEGEND,
    )


def confusion(evaluation: Classification) -> Chart:
    """Shaded by the share of each actual class, so that a rare class shows too."""
    counts, names = evaluation.confusion_matrix, evaluation.classes
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    labels = [_label(name) for name in names]
    cells = {
        "type": "heatmap",
        "z": np.sqrt(shares).round(3).tolist(),
        "zmin": 0,
        "zmax": 1,
        "text": [[str(count or "") for count in row] for row in counts.tolist()],
        "texttemplate": "%{text}" if len(names) <= _MOST_CLASSES_NUMBERED else "",
        "hovertext": [
            [
                f"{actual} taken for {predicted}: {n}"
                for predicted, n in zip(labels, row, strict=True)
            ]
            for actual, row in zip(labels, counts.tolist(), strict=True)
        ],
        "hoverinfo": "text",
        "colorscale": [[0, "#f5f7fb"], [1, BLUE]],
        "showscale": False,
        "xgap": 1,
        "ygap": 1,
    }
    ticks = {"tickvals": list(range(len(names))), "ticktext": labels, "showgrid": False}
    x, y = _axis("predicted", **ticks), _axis("actual", autorange="reversed", **ticks)
    return _chart([cells], x, y, showlegend=False)


def roc(curves: Mapping[str, Curve]) -> Chart:
    """Chance is the diagonal."""
    traces = [
        _thinned(name, np.r_[0, one.false_positive_rate], np.r_[0, one.recall])
        for name, one in curves.items()
    ]
    return _unit_chart(traces, "false-positive rate", "recall", (0, 1))


def precision_recall(curves: Mapping[str, Curve]) -> Chart:
    """Chance is the share of the class, and is drawn if there is one curve."""
    traces = [
        _thinned(name, np.r_[0, one.recall], np.r_[one.precision[0], one.precision], shape="vh")
        for name, one in curves.items()
    ]
    share = float(next(iter(curves.values())).precision[-1])
    return _unit_chart(traces, "recall", "precision", (share, share) if len(curves) == 1 else None)


def calibration(bins: Calibration) -> Chart:
    """A marker's area shows its share of the examples."""
    sizes = 4 + 14 * np.sqrt(bins.count / bins.count.sum())
    points = _line(
        "",
        bins.probability,
        bins.frequency,
        mode="lines+markers",
        line={"width": 1},
        marker={"size": _numbers(sizes), "opacity": 1},
        text=[f"{count:,} examples" for count in bins.count],
    )
    chart = _unit_chart([points], "stated probability", "observed share", (0, 1))
    chart["layout"]["showlegend"] = False
    return chart


def importance(rises: Mapping[str, float]) -> Chart:
    places = list(range(len(rises)))  # Two names may be cut to the same label.
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": places,
        "x": _numbers(rises.values()),
        "hovertemplate": "%{x:.3g}<extra></extra>",
    }
    labels = [f"{_label(name)}  " for name in rises]
    y = _axis(autorange="reversed", tickvals=places, ticktext=labels, showgrid=False)
    return _chart([bars], _axis("rise in loss"), y, showlegend=False, bargap=0.3)


def forecast(
    moments: np.ndarray, known: np.ndarray, values: np.ndarray, baseline: np.ndarray, title: str
) -> Chart:
    """`moments` covers what is `known`, then the `(steps, 3)` values. `title` is the baseline's."""
    times = (moments.astype(str) if moments.dtype.kind == "M" else moments).tolist()
    now = len(known)

    def ahead(name: str, line: np.ndarray, /, **style: Any) -> Chart:
        """From the last value on, so that even one step draws a line."""
        y = _numbers(np.r_[known[-1], line], 12)
        return {"name": _label(name), "x": times[now - 1 :], "y": y, "mode": "lines"} | style

    centre, low, high = values.T
    past = {"name": "actual", "x": times[:now], "y": _numbers(known, 12), "mode": "lines"}
    if np.isnan(known).any():  # A value between two gaps has no line.
        past |= {"mode": "lines+markers", "marker": {"size": 3}}
    traces = [
        past | {"line": {"color": _INK, "width": 1.3}},
        ahead("low", low, line={"width": 0}, showlegend=False),
        ahead("80% interval", high, line={"width": 0}, fill="tonexty", fillcolor=_BAND),
        ahead(title, baseline, line={"color": ORANGE, "width": 1.2, "dash": "dot"}),
        ahead("forecast", centre, line={"color": BLUE, "width": 2}),
    ]
    return _chart(traces, _axis(), _axis(hoverformat=".6~g"), hovermode="x")


def memory(sizes: Mapping[str, int], labels: Sequence[str]) -> Chart:
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": list(sizes),
        "x": list(sizes.values()),
        "text": list(labels),
        "textposition": "outside",
        "hovertemplate": "%{x:,} bytes<extra></extra>",
        "marker": {"color": [GREY if kind == "parameters" else BLUE for kind in sizes]},
    }
    x = _axis(visible=False, range=[0, 1.35 * max(sizes.values())])
    y = _axis(autorange="reversed", ticksuffix="  ", showgrid=False)
    return _chart([bars], x, y, showlegend=False, bargap=0.4)


def histogram(values: Any, colour: str) -> Chart:
    """Small enough for a row of a table."""
    if len(values) > _BINNED:
        values = np.random.default_rng(0).choice(values, _BINNED)
    values = values[np.isfinite(values)].astype(np.float64)
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    # Values that differ only in their last bits leave no room for bins.
    slack = 1e-9 * max(abs(low), abs(high)) or 1e-9
    counts, edges = np.histogram(values, _BINS, (low - slack, high + slack))
    bars = {
        "type": "bar",
        "x": _numbers((edges[:-1] + edges[1:]) / 2, digits=12),
        "y": counts.tolist(),
        "marker": {"color": colour},
        "hovertemplate": "%{x:.3g}: %{y}<extra></extra>",
    }
    x = _axis(showgrid=False, nticks=4, tickfont={"size": 9}, tickformat=".2~g", automargin=False)
    margin = {"l": 12, "r": 12, "t": 2, "b": 15}
    return _chart([bars], x, _axis(visible=False), showlegend=False, margin=margin, bargap=0.12)


def _chart(traces: list[Chart], x: Chart, y: Chart, **changes: Any) -> Chart:
    layout = {
        "xaxis": x,
        "yaxis": y,
        "colorway": _COLOURS,
        "font": {"family": "Inter, system-ui, sans-serif", "size": 11, "color": "#4a5468"},
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "itemwidth": 30},
    }
    return {"data": traces, "layout": layout | changes}


def _unit_chart(traces: list[Chart], x: str, y: str, guide: tuple[float, float] | None) -> Chart:
    """Both axes from 0 to 1, with a dotted line across between the heights of `guide`."""
    dotted = {"type": "line", "x0": 0, "x1": 1, "line": {"color": GREY, "width": 1, "dash": "dot"}}
    shapes = [dotted | {"y0": guide[0], "y1": guide[1]}] if guide else []
    across, up = (_axis(title, range=[-0.02, 1.03]) for title in (x, y))
    return _chart(traces, across, up, shapes=shapes)


def _thinned(name: str, x: np.ndarray, y: np.ndarray, **line: Any) -> Chart:
    """A line through points that are evenly spread along the curve."""
    along = np.r_[0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y)))]
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _CURVE_POINTS)))
    return _line(name, x[kept], y[kept], line={"width": 1.6, **line})


def _axis(title: str = "", **more: Any) -> Chart:
    plain = {"gridcolor": _GRID, "zeroline": False, "automargin": True}
    return plain | {"title": {"text": title, "standoff": 6, "font": {"size": 11}}} | more


def _log_axis(**more: Any) -> Chart:
    return _axis(type="log", minorloglabels="complete", **more)


def _line(name: str, x: Iterable[float], y: Iterable[float], **style: Any) -> Chart:
    return {"name": _label(name), "x": _numbers(x, 12), "y": _numbers(y), "mode": "lines"} | style


def _by_epoch(name: str, y: Sequence[float], colour: str | None = None) -> Chart:
    x, mode = range(1, len(y) + 1), "lines+markers" if len(y) <= 30 else "lines"
    return _line(name, x, y, mode=mode, line={"color": colour, "width": 2}, marker={"size": 5})


def _numbers(values: Iterable[float], digits: int = 6) -> list[float | None]:
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values]


def _label(text: str) -> str:
    """Plotly reads some tags in its labels, links among them."""
    text = printable(text)
    short = text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"
    return html.escape(short, quote=False)
