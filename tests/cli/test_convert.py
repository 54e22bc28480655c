"""`lamina convert`: small files, their check, and an input for each column."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import lamina as lm


@pytest.fixture
def net(fruit):
    data = lm.data.table("fruit.csv", "size")
    layers = [lm.Dense(128, "relu"), lm.Dense(128, "relu"), lm.Output(2)]
    net = lm.Sequential(layers, len(data.schema.features), normalizer=lm.Standardize(), seed=0)
    net.fit(data)
    net.save("m.lamina")
    return net


def report(finished):
    assert finished.status == 0, finished.err
    rows = (re.split(r"  +", line) for line in finished.out.splitlines()[1:])
    return {name: cells for name, *cells in rows}


def test_the_options_write_what_save_writes(lamina, net):
    for flags, options in {
        "--no-updater": {"updater": False},
        "--precision bfloat16": {"precision": "bfloat16"},
        "--precision int8": {"precision": "int8"},
    }.items():
        assert lamina(f"convert m.lamina small.lamina {flags}").status == 0
        net.save("saved.lamina", **options)
        assert Path("small.lamina").read_bytes() == Path("saved.lamina").read_bytes()


def test_the_check_reports_both_models(lamina, net):
    rows = report(lamina("convert m.lamina small.lamina --precision int8 --check fruit.csv"))
    sizes = [Path(name).stat().st_size for name in ("m.lamina", "small.lamina")]
    assert rows["size, MB"][2] == f"{sizes[1] / sizes[0]:.2f}x"
    before, after = net.predict("fruit.csv"), lm.load("small.lamina").predictor("int8")("fruit.csv")
    is_small = np.arange(80) % 8 <= 3
    for cell, y in zip(rows["loss"], (before, after), strict=False):
        assert float(cell) == pytest.approx(-np.log(y[range(80), is_small * 1]).mean(), abs=1e-4)
    assert float(rows["accuracy"][1]) == pytest.approx((after.argmax(1) == is_small).mean())
    largest = float(rows["largest difference of outputs"][0])
    assert 0 < largest == pytest.approx(abs(before - after).max(), rel=0.05)
    assert len(rows["examples per second"]) == 3


def test_the_check_takes_other_formats_and_unlabelled_data(lamina, net):
    rows = report(lamina("convert m.lamina m.onnx --check fruit.csv"))
    assert rows["accuracy"][0] == rows["accuracy"][1]
    Path("new.csv").write_text("width,colour,weight\n1.5,red,1000\n")
    rows = report(lamina("convert m.lamina small.lamina --no-updater --check new.csv"))
    assert "accuracy" not in rows and float(rows["largest difference of outputs"][0]) == 0


def test_columns(lamina, net):
    assert lamina("convert m.lamina m.onnx --columns").status == 0
    assert [one.name for one in onnx.load("m.onnx").graph.input] == ["width", "colour", "weight"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("out.onnx --precision int8", "for a .lamina file"),
        ("out.lamina --precision int4", "int8"),
        ("out.lamina --precision int8 --columns", "for an .onnx file"),
        ("out.lamina --check absent.csv", "There is no absent.csv"),
        ("out.lamina --check fruit.csv --label kind", "no labels"),
        ("fruit.csv --check fruit.csv", "would destroy an input"),
    ],
)
def test_a_refusal_writes_nothing(lamina, net, line, message):
    finished = lamina(f"convert m.lamina {line}")
    assert finished.status and message in finished.err
    assert not list(Path().glob("out.*"))
