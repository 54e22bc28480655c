from pathlib import Path

import numpy as np
import pytest
from conformance.cases import Case, assert_close
from conformance.conftest import recorded as recorded
from formats.dl4j.test_releases import CONSTANT_SECOND_COLUMN, ROW, SINCE_BETA7, adder

import lamina as lm


def test_info_describes_a_model_that_dl4j_trained(lamina, recorded):
    facts = lamina(f"info {recorded}/handover-conv/after5.zip --json").json
    assert [layer["type"] for layer in facts["layers"]] == ["Conv2D", "Output"]
    assert (facts["parameters"], facts["iterations"]) == (18 + 18, 5)
    assert facts["inputs"] == {"input": [2, 3, 3]}


@pytest.mark.parametrize("name", ["flat-image", "mask-stacked-lstm", "handover-graph"])
@pytest.mark.parametrize("suffix", ["lamina", "zip"])
def test_a_converted_model_predicts_what_dl4j_did(lamina, recorded, name, suffix):
    assert lamina(f"convert {recorded}/{name}/model.zip out.{suffix}").status == 0
    case = Case(recorded / name)
    case.net = lm.load(f"out.{suffix}")
    case.assert_outputs()


@pytest.mark.parametrize("name", ["batch-norm2d-NCHW", "graves-both-ways-NCW"])
def test_a_model_converted_to_onnx_predicts_what_dl4j_did(lamina, recorded, name):
    runtime, case = pytest.importorskip("onnxruntime"), Case(recorded / name)
    assert lamina(f"convert {recorded}/{name}/model.zip out.onnx").status == 0
    session = runtime.InferenceSession("out.onnx")
    dtype = np.float64 if "double" in session.get_inputs()[0].type else np.float32
    (output,) = session.run(None, {"input": case.x.astype(dtype)})
    assert_close(output.astype(float), case.recorded("output0"), 1e-5)


@pytest.fixture
def uncertain(lamina):
    """Arguments for a model whose release decides what its separate normalizer does."""
    adder(Path(), SINCE_BETA7, ROW, normalizer=None)
    Path("scaler.bin").write_bytes(CONSTANT_SECOND_COLUMN)
    Path("rows.csv").write_text("a,b,y\n2,1,0.5\n2,3,1.5\n")
    return "--normalizer-file scaler.bin"


@pytest.mark.parametrize(
    "line",
    [
        "info m.zip",
        "predict m.zip rows.csv --ignore y",
        "evaluate m.zip rows.csv --label y",
        "convert m.zip m.lamina",
        "profile m.zip",
        "report m.zip",
    ],
)
def test_each_command_takes_the_release_and_the_normalizers_file(lamina, uncertain, line):
    assert "--dl4j-version" in lamina(f"{line} {uncertain}").err
    assert lamina(f"{line} {uncertain} --dl4j-version 1.0.0-M2").status == 0


@pytest.mark.parametrize(("version", "expected"), [("beta7", [1e5, 3e5]), ("M2", [1, 3])])
def test_the_release_decides_the_predictions(lamina, uncertain, version, expected):
    rows = lamina(f"predict m.zip rows.csv --ignore y {uncertain} --dl4j-version {version}").rows
    assert [float(row["prediction"]) for row in rows] == pytest.approx(expected)
