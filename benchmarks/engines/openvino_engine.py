"""OpenVINO with its hints for latency and float32, on the model that PyTorch exported."""

import sys

from benchmarks.engines import Engine

sys.modules["openvino_telemetry"] = None  # Or importing OpenVINO would report to its makers.

import openvino  # noqa: E402


class OpenVino(Engine):
    def onnx_predictor(self, path, inputs):
        hints = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": self.threads,
        }
        core = openvino.Core()
        model = core.read_model(path)
        model.reshape({name: list(x.shape) for name, x in inputs.items()})  # It is faster so.
        request = core.compile_model(model, "CPU", hints).create_infer_request()
        return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]
