import numpy as np
import pytest
from conformance.cases import Case, assert_close
from conformance.conftest import recorded as recorded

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
