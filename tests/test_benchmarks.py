"""The benchmarks' arithmetic, checks and report. No test depends on how long anything takes."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import report, workloads
from benchmarks.__main__ import SPEED, main
from benchmarks.checks import MismatchError, check_outputs, check_training
from benchmarks.engines.dl4j_engine import channels_first
from benchmarks.engines.lamina_engine import Lamina
from benchmarks.machine import usable_cores
from benchmarks.results import Results, Row, speed_against_peers, summary
from benchmarks.session import Timing
from benchmarks.workers import Trace


def timings(**rounds):
    return {engine: Timing(each, Trace(None, None, None)) for engine, each in rounds.items()}


def test_counts_match_those_worked_out_by_hand():
    assert workloads.LENET.parameter_count() == 520 + 25_050 + 400_500 + 5_010
    assert workloads.LSTM.parameter_count() == 278 * 800 + 401 * 800 + 201 * 77
    first, rest = 24 * 24 * 20 * 25, 8 * 8 * 50 * 500 + 800 * 500 + 500 * 10
    assert workloads.LENET.step_flops() == 2 * 64 * (2 * first + 3 * rest)


@pytest.mark.parametrize(
    "workload",
    (*workloads.STANDARD, *workloads.MODERN, *workloads.OTHER_SHAPES),
    ids=lambda each: each.name,
)
def test_lamina_builds_each_workload(workload):
    workload = replace(workload, batch=2)
    step, parameters = Lamina(usable_cores()).trainer(workload)
    assert parameters == workload.parameter_count()
    # Small random weights predict about evenly, so the loss is near that of a guess.
    x, y = workload.data()
    *_, (last, shape) = workload.walk()
    guess = x[0].size * math.log(2) if y is None else y[0].size * math.log(last.output(shape)[-1])
    assert guess / 3 < step(x, y) < guess * 3


def test_the_fastest_peer_by_median_sets_the_ratio():
    row = speed_against_peers("mlp", timings(lamina=[2, 2, 4], torch=[1, 9, 9], jax=[3, 3, 3]), 1.2)
    assert (row.value, row.spread, row.met, row.loses) == (1.5, (0.75, 1.5), True, False)
    row = speed_against_peers("mlp", timings(lamina=[2], jax=[1]), 1.2)
    assert (row.value, row.met, row.loses) == (0.5, False, True)
    assert speed_against_peers("mlp", timings(lamina=[2]), 1.2).met is None


def test_a_mean_needs_all_its_rows():
    rows = [Row("a", 1.0), Row("b", 4.0), Row("c", None)]
    assert summary("mean", rows, 2, at_least=1.6)[0].value == pytest.approx(2)
    assert summary("mean", rows, 3, at_least=1.6) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": 1444}, "1444 parameters, not 1443"),
        ({"first": 1.11}, "different losses"),
        ({"last": 1.1}, "did not fall"),
        ({"last": math.nan}, "did not fall"),
    ],
)
def test_engines_that_train_differently_are_not_compared(change, message):
    good = Trace(parameters=1443, first=1.1, last=0.5)
    check_training(workloads.TINY, {"lamina": good, "jax": good})
    with pytest.raises(MismatchError, match=message):
        check_training(workloads.TINY, {"lamina": good, "jax": good._replace(**change)})


def test_engines_that_predict_differently_are_not_compared():
    with pytest.raises(MismatchError, match="predict differently"):
        check_outputs({"lamina": np.array([0.5, 0.5]), "onnxruntime": np.array([0.51, 0.49])})


def test_saved_results_go_between_the_markers_of_the_page(tmp_path):
    row = speed_against_peers("mlp", timings(lamina=[2e-3], jax=[1e-3]), at_least=1.2)
    Results({}, 2e11, {"Training: speed": [replace(row, flops=1e11)]}).write(tmp_path / "run.json")
    page, original = tmp_path / "page.md", (SPEED / "performance.md").read_text(encoding="utf-8")
    page.write_text(original, encoding="utf-8")
    report.update_page(page, report.markdown(Results.read(tmp_path / "run.json"), "chart.svg"))
    text = page.read_text(encoding="utf-8")
    assert "| mlp | 2 ms | jax 1 ms | 0.50 | 0.50 to 0.50 | 50% |" in text
    assert "Targets met" not in text
    assert "Lamina loses to a peer on: mlp (Training)." in text
    assert text.startswith(original.split(report.START)[0])
    assert text.endswith(original.split(report.END)[1])


def test_the_terminal_shows_targets_and_verdicts(tmp_path, capsys):
    row = speed_against_peers("mlp", timings(lamina=[2e-3], jax=[1e-3]), at_least=1.2)
    Results({}, 2e11, {"Training: speed": [row]}).write(tmp_path / "run.json")
    assert main(["--reuse", f"--json={tmp_path / 'run.json'}"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "≥ 1.2 MISSED Targets met: 0 of 1." in shown


def test_a_run_compares_lamina_with_jax(tmp_path):
    pytest.importorskip("optax")
    path = tmp_path / "run.json"
    assert main(["--engines", "lamina", "jax", "--only", "tiny", "--quick", f"--json={path}"]) == 0
    [[row]] = json.loads(path.read_text())["tables"].values()
    assert row["value"] == pytest.approx(row["figures"]["jax"] / row["figures"]["lamina"])


def test_dl4j_is_skipped_with_a_message_where_java_is_absent(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="None of these engines"):
        main(["--engines", "dl4j"])
    assert "Skipping dl4j: it needs a JDK 17 and Maven." in capsys.readouterr().out


@pytest.mark.parametrize("workload", [workloads.LENET, workloads.LSTM], ids=lambda each: each.name)
def test_dl4j_gets_the_same_network_with_its_channels_first(workload):
    x, _ = replace(workload, batch=2).data()
    turned = channels_first(workload).predict(np.moveaxis(x, -1, 1))
    check_outputs(
        {"lamina": Lamina.network(workload).predict(x), "dl4j": np.moveaxis(turned, 1, -1)}
    )
