"""ONNX Runtime with all its graph optimisations, on the model that PyTorch exported."""

import onnxruntime

from benchmarks.engines import Engine, onnx_input, onnx_path


class OnnxRuntime(Engine):
    def predictor(self, workload, folder):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        session = onnxruntime.InferenceSession(
            onnx_path(workload, folder), options, providers=["CPUExecutionProvider"]
        )
        inputs = {"x": onnx_input(workload)}
        outputs = [session.get_outputs()[0].name]
        return lambda: session.run(outputs, inputs)[0]
