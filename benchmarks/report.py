"""Results as tables: on a terminal, and in the manual."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.engines import ENGINES
from benchmarks.results import Results, Row

COLUMNS = ("measure", "Lamina", "against", "ratio", "in rounds", "target", "verdict", "of peak")
_TERMINAL_ONLY = ("target", "verdict")
START, END = "<!-- results: start -->", "<!-- results: end -->"
_UNITS = {
    "s": (("s", 1), ("ms", 1e-3), ("µs", 1e-6)),
    "B": (("GB", 1e9), ("MB", 1e6)),
    "%": (("%", 0.01),),
    "": (("", 1),),
}


def quantity(value: float, unit: str) -> str:
    scales = _UNITS[unit]
    name, scale = next((each for each in scales if value >= 0.9995 * each[1]), scales[-1])
    return f"{value / scale:.3g} {name}" if name else f"{value:.3f}"


def cells(row: Row, peak_flops: float) -> list[str]:
    figures = [(key, quantity(value, row.unit)) for key, value in row.figures.items()]
    labelled = [text if key == "lamina" else f"{key} {text}" for key, text in figures]
    if next(iter(row.figures), "lamina") in ENGINES.keys() - {"lamina", "lamina-jax"}:
        labelled.insert(0, "")  # Only peers ran.
    bounds = (("≥", row.at_least), ("≤", row.at_most))
    return [
        row.name,
        "".join(labelled[:1]),
        ", ".join(labelled[1:]),
        "" if row.value is None else f"{row.value:.2f}",
        "{:.2f} to {:.2f}".format(*row.spread) if row.spread else "",
        ", ".join(f"{sign} {bound:.3g}" for sign, bound in bounds if bound is not None),
        {True: "met", False: "MISSED", None: ""}[row.met],
        f"{row.flops / peak_flops:.0%}" if row.flops else "",
    ]


def setting(results: Results) -> list[str]:
    facts = results.machine | {"Measured peak": f"{results.peak_flops / 1e9:.0f} GFLOP/s"}
    return [f"{name}: {fact}." for name, fact in facts.items()]


def verdict(results: Results) -> list[str]:
    judged = [row.met for rows in results.tables.values() for row in rows if row.met is not None]
    met = [f"Targets met: {sum(judged)} of {len(judged)}."] if judged else []
    return met + shortfalls(results)


def shortfalls(results: Results) -> list[str]:
    """Where a peer did better, and what could not be measured."""
    rows = [(title, row) for title, rows in results.tables.items() for row in rows]
    losses = [f"{row.name} ({title.split(':')[0]})" for title, row in rows if row.loses]
    lines = [f"Lamina loses to a peer on: {'; '.join(losses)}."] if losses else []
    return lines + [f"Not measured: {failure.splitlines()[0]}" for failure in results.failures]


def print_table(title: str, rows: list[Row], peak_flops: float) -> None:
    """Prints the columns that hold anything."""
    lines = [cells(row, peak_flops) for row in rows]
    filled = [index for index in range(len(COLUMNS)) if any(line[index] for line in lines)]
    table = Table(*(COLUMNS[index] for index in filled), box=box.SIMPLE_HEAD)
    for row, line in zip(rows, lines, strict=True):
        table.add_row(*(line[index] for index in filled), style="red" if row.met is False else "")
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(f"\n{title}", table, sep="\n")


def markdown(results: Results, chart: str | None = None) -> str:
    """The manual's table. Targets are for whoever works on speed, so they stay out of it."""
    shown = [index for index, column in enumerate(COLUMNS) if column not in _TERMINAL_ONLY]
    table = [COLUMNS, ["---"] * len(COLUMNS)]
    for title, rows in results.tables.items():
        table.append([f"**{title}**", *[""] * (len(COLUMNS) - 1)])
        table += [cells(row, results.peak_flops) for row in rows]
    figure = f"![Lamina's speed over the fastest peer's, for each workload]({chart})"
    return "\n\n".join(
        [
            "\n".join(f"- {line}" for line in setting(results) + shortfalls(results)),
            *([figure] if chart else []),
            "\n".join(f"| {' | '.join(line[index] for index in shown)} |" for line in table),
        ]
    )


def update_page(page: Path, text: str) -> None:
    """Replaces what lies between the page's markers."""
    before, start, rest = page.read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise ValueError(f"{page} needs the lines {START} and {END} around its results.")
    page.write_text(f"{before}{START}\n{text}\n{END}{after}", encoding="utf-8")
