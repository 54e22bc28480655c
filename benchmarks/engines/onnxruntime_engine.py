"""ONNX Runtime with all its graph optimisations, on the model that PyTorch exported."""

import onnxruntime

from benchmarks.engines import Engine


class OnnxRuntime(Engine):
    def onnx_predictor(self, path, inputs):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        outputs = [session.get_outputs()[0].name]
        return lambda: session.run(outputs, inputs)[0]
