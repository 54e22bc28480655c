"""OpenVINO with its hints for latency and float32, on the model that PyTorch exported."""

import sys

from benchmarks.engines import Engine, onnx_input, onnx_path

sys.modules["openvino_telemetry"] = None  # Or importing OpenVINO would report to its makers.

import openvino  # noqa: E402


class OpenVino(Engine):
    def predictor(self, workload, folder):
        hints = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": self.threads,
        }
        model = openvino.Core().compile_model(onnx_path(workload, folder), "CPU", hints)
        request, x = model.create_infer_request(), onnx_input(workload)
        return lambda: request.infer(x, share_inputs=True, share_outputs=True)[0]
