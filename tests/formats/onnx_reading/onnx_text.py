"""Small ONNX files from their text form, and ONNX Runtime's results for them."""

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose


def model_of(text, opset=19, functions="", **initializers):
    """An initializer is an array, or the shape of random floats."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model, rng = onnx.parser.parse_model(f"{header} g {text} {functions}"), np.random.default_rng(0)
    for name, given in initializers.items():
        array = rng.normal(0, 0.5, given).astype("f4") if isinstance(given, tuple) else given
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def written(path, *args, **options):
    onnx.save(model_of(*args, **options), path)
    return path


def reference(path, inputs):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, settings)
    return dict(
        zip((y.name for y in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def assert_predicts(net, inputs, expected):
    found = net.predict(inputs)
    for name, y in (found if isinstance(found, dict) else dict.fromkeys(expected, found)).items():
        if y.dtype.kind == "f":
            assert_allclose(y, expected[name], rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(y, expected[name], strict=True)


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")
