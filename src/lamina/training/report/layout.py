"""The HTML of every report. A text that a user chose goes through `escaped`, or a chart's label."""

import functools
import html
import json
import math
from collections.abc import Iterable, Mapping
from importlib import resources
from string import Template

from lamina.evaluation.display import printable
from lamina.extras import require
from lamina.training.report.charts import Chart


def page(
    title: str,
    status: str,
    tiles: Mapping[str, str],
    cards: Iterable[str],
    network: str,
    verdicts: Iterable[str] = (),
    refresh: float | None = None,
) -> str:
    """The whole file. `cards` and `network` are HTML. It reloads itself every `refresh` seconds."""
    template, plotly = _assets()
    return template.substitute(
        title=escaped(title),
        status=escaped(status),
        reload=f'<meta http-equiv="refresh" content="{math.ceil(refresh)}">' if refresh else "",
        tiles="".join(f"<div><b>{escaped(v)}</b>{escaped(k)}</div>" for k, v in tiles.items()),
        verdicts="".join(f"<aside>{escaped(one)}</aside>" for one in verdicts),
        cards="".join(cards),
        network=network,
        plotly=plotly,
    )


def card(title: str, note: str, content: str, wide: bool = False) -> str:
    """A box around `content`, which is HTML. A `wide` one has a row to itself."""
    style = " style='flex-basis:100%'" if wide else ""
    heading = f"<h2>{escaped(title)} <small>{escaped(note)}</small></h2>"
    return f"<section{style}>{heading}{content}</section>"


def figure(chart: Chart) -> str:
    """The element in which the browser draws a chart."""
    content = json.dumps(chart, separators=(",", ":"), allow_nan=False)
    # JSON has many double quotes, which need no escaping between single ones.
    quoted = html.escape(content, quote=False).replace("'", "&#39;")
    return f"<div class='chart' data-chart='{quoted}'></div>"


def escaped(text: str) -> str:
    """Text as HTML."""
    return html.escape(printable(text))


@functools.cache
def _assets() -> tuple[Template, str]:
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return Template(template), require("plotly.offline", "report").get_plotlyjs()
