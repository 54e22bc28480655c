"""Measures Lamina beside its peers, and says which targets are met.

It exits with 1 if a measurement failed. A missed target is a result, not a failure.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks import machine, report
from benchmarks.engines import ENGINES
from benchmarks.imported import ARCHITECTURES
from benchmarks.results import Results
from benchmarks.session import Session
from benchmarks.suites import SUITES
from benchmarks.workloads import ALL

ROOT = Path(__file__).parent.parent
RACES = ["modern", "latency", "training", "shapes", "sparse"]
SPEED = ROOT / "docs" / "speed"
# These suites have a page of their own. Those of accuracy are written up in their guides.
JOBS = ["pretrained", "int8", "imports", "serving", "records", "tables", "texts"]
ACCURACY = ["forecasts", "anomalies"]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)

    def choose(flag: str, choices: list[str], default: str) -> None:
        text = f"any of {', '.join(choices)} (default: {default})"
        parser.add_argument(flag, nargs="+", choices=choices, metavar="NAME", help=text)

    choose("--suites", list(SUITES), "all; with --only, the races against peers")
    choose(
        "--only",
        list(dict.fromkeys([*(each.name for each in ALL), "chain", *ARCHITECTURES])),
        "all",
    )
    choose("--engines", list(ENGINES), "all")
    cores = machine.usable_cores()
    add = parser.add_argument
    add("--threads", type=int, choices=range(1, cores + 1), default=cores, metavar="N")
    add("--quick", action="store_true", help="fewer, shorter rounds, and no torch-compile")
    add("--text", type=Path, help="what the suite language learns (default: Python's manual)")
    add("--queries", type=Path, help="a CSV of text and category, for the suite pretrained")
    add("--json", type=Path, default=ROOT / "build" / "benchmarks.json", help="the results' file")
    add("--docs", action="store_true", help="put the table and chart in the manual")
    add("--reuse", action="store_true", help="measure nothing, and report the results in --json")
    return parser.parse_args(arguments)


def _can_run(engine: str) -> bool:
    if reason := ENGINES[engine].build():
        print(f"Skipping {engine}: {reason}.", flush=True)
    return not reason


def measure(options: argparse.Namespace, folder: Path) -> Results:
    chosen = options.engines or set(ENGINES) - ({"torch-compile"} if options.quick else set())
    engines = [name for name in ENGINES if name in chosen and _can_run(name)]
    if not engines:
        sys.exit("None of these engines can run here.")
    suites = options.suites or (RACES if options.only else list(SUITES))
    rounds, seconds = (3, 0.1) if options.quick else (7, 0.12)
    texts = options.text, options.queries
    session = Session(engines, options.only, options.threads, rounds, seconds, folder, *texts)
    with closing(session) as run:
        results = Results(machine.describe(run), machine.peak_flops(run), failures=run.failures)
        print(*report.setting(results), sep="\n", flush=True)
        for name in suites:
            suite, rows = SUITES[name], []
            if "lamina" in engines or not suite.needs_lamina:
                with run.attempt(name):
                    rows.extend(suite.run(run))
            if rows:
                results.tables[suite.title] = rows
                report.print_table(suite.title, rows, results.peak_flops)
    return results


def publish(results: Results) -> None:
    """Rewrite each page that these results have a part of."""

    def part(suites: Iterable[str]) -> Results:
        titles = [SUITES[name].title for name in suites if name in SUITES]
        return replace(
            results, tables={t: results.tables[t] for t in titles if t in results.tables}
        )

    if (jobs := part(JOBS)).tables:
        report.update_page(SPEED / "jobs.md", report.markdown(jobs))
    if (networks := part(name for name in SUITES if name not in JOBS + ACCURACY)).tables:
        from benchmarks import chart  # Matplotlib is slow to import.

        chart.draw(networks, SPEED / "performance.svg")
        report.update_page(SPEED / "performance.md", report.markdown(networks, "performance.svg"))


def main(arguments: list[str] | None = None) -> int:
    options, start = parse(arguments), time.perf_counter()
    if options.reuse:
        results = Results.read(options.json)
        print(*report.setting(results), sep="\n")
        for title, rows in results.tables.items():
            report.print_table(title, rows, results.peak_flops)
    else:
        with tempfile.TemporaryDirectory() as folder:
            results = measure(options, Path(folder))
        if not (results.tables or results.failures):
            sys.exit("These suites, workloads and engines have no measurement in common.")
        results.write(options.json)
        print(f"Wrote {options.json} after {time.perf_counter() - start:.0f} s.")
    print(*report.verdict(results), sep="\n")
    if options.docs:
        publish(results)
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
