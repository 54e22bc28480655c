"""The chart on the performance page."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.results import Results
from benchmarks.suites import SUITES

_PANELS = {
    "modern": "Training step",
    "latency": "One prediction",
    "training": "Training classic networks",
}


def draw(results: Results, path: Path) -> None:
    """A bar for each comparison with a peer. They start at 1, so a loss points to the left."""
    panels = {
        title: rows
        for suite, title in _PANELS.items()
        if (rows := [r for r in results.tables.get(SUITES[suite].title, ()) if r.spread])
    }
    if not panels:
        raise ValueError("The chart needs a run that compares Lamina with a peer.")
    heights = [len(rows) for rows in panels.values()]
    figure = Figure(figsize=(7.5, 0.25 * sum(heights) + 0.5 * len(panels) + 0.7), layout="tight")
    axes = figure.subplots(len(panels), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axis, (title, rows) in zip(axes, panels.items(), strict=True):
        bars = axis.barh(
            [row.name for row in rows],
            [row.value - 1 for row in rows],
            left=1,
            color=["#d1603d" if row.loses else "#3070b3" for row in rows],
        )
        axis.bar_label(bars, [f"{row.value:.2f}" for row in rows], padding=3, fontsize=9)
        axis.axvline(1, color="black", linewidth=0.8)
        axis.set_title(title, loc="left", fontsize=11)
        axis.spines[["top", "right"]].set_visible(False)
        axis.invert_yaxis()
    values = [1, *(row.value for rows in panels.values() for row in rows)]
    axes[-1].set_xscale("log", base=2)
    axes[-1].set_xlim(min(values) / 1.25, max(values) * 1.25)
    axes[-1].xaxis.set_major_formatter("{x:g}")
    axes[-1].set_xlabel("Lamina's speed over the fastest peer's")
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lamina"}):
        figure.savefig(path, metadata={"Date": None})
