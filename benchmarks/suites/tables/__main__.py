"""The test loss of `lm.train` and its peers on real tables, over scikit-learn's best."""

import argparse
import json
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import lamina as lm
from benchmarks.suites.tables.datasets import CLASSES, REPORTED, TUNING, Table
from benchmarks.suites.tables.peers import PEERS, SCIKIT_LEARN

MODELS = ["Lamina", *PEERS]


def test_loss(table: Table, model: str, train: Any, test: Any) -> float:
    """The log loss or the root mean squared error."""
    classifies = table.task == CLASSES
    x, y = train.drop(columns=table.label), train[table.label]
    if model == "Lamina":
        with warnings.catch_warnings(action="ignore"):
            net = lm.train(train, table.label, task=table.task, progress=False)
            predicted = net.predict(test[x.columns])
            actual = net.schema.load(test).labels
    else:
        predicted = PEERS[model](x, y, test[x.columns], classifies)
        actual = test[table.label].to_numpy()
        actual = np.searchsorted(np.unique(y), actual) if classifies else actual
    if classifies:
        return float(-np.log(predicted[np.arange(len(test)), actual].clip(1e-15)).mean())
    return float(np.sqrt(np.mean((predicted.ravel() - actual.ravel()) ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.suites.tables", description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the tables that were tuned on")
    parser.add_argument("--quick", action="store_true", help="the first three tables")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--json", type=Path, default=Path("build/tables.json"), help="keeps peers")
    options = parser.parse_args()
    known = json.loads(options.json.read_text()) if options.json.exists() else {}
    models = [name for name in MODELS if name in options.models or name in SCIKIT_LEARN]
    print("| table | rows |", " | ".join(models), "|\n" + "|---" * (len(models) + 2) + "|")
    ratios = []
    for table in (TUNING if options.tuning else REPORTED)[: 3 if options.quick else None]:
        train, test = table.split()
        found = known.setdefault(table.name, {})
        for model in models:
            if model == "Lamina" or model not in found:
                start = time.process_time()
                loss = test_loss(table, model, train, test)
                found[model] = {"loss": loss, "cpu_seconds": time.process_time() - start}
        options.json.write_text(json.dumps(known, indent=1))
        best = min(found[model]["loss"] for model in SCIKIT_LEARN)
        ratios.append([found[model]["loss"] / best for model in models])
        _print_row(table.name, f"{len(train):,}", ratios[-1])
    _print_row("geometric mean", "", np.exp(np.log(ratios).mean(axis=0)))
    _print_row("worst", "", np.max(ratios, axis=0))


def _print_row(name: str, rows: str, ratios: Any) -> None:
    print(f"| {name} | {rows} |", " | ".join(f"{one:.3f}" for one in ratios), "|", flush=True)


if __name__ == "__main__":
    main()
