"""Running one of the onnx package's own node cases through `lm.load`."""

import numpy as np
import onnx

import lamina as lm


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _with_constants(model, inputs):
    """Shapes and axes are inputs in these cases, and initializers in real models."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for name in list(inputs)[1:]:
        if isinstance(inputs[name], np.ndarray | np.generic):
            model.graph.initializer.append(onnx.numpy_helper.from_array(inputs[name], name))
    return model, dict(list(inputs.items())[:1])


def verdict(case, folder, constants=False):
    """None if the case passes, or else the error that refused it. A wrong result is an assertion.

    With `constants`, all inputs but the first are stored in the file.
    """
    (given, expected), model = case.data_sets[0], case.model
    inputs = {x.name: _array(value) for x, value in zip(model.graph.input, given, strict=False)}
    if constants:
        model, inputs = _with_constants(model, inputs)
    (path := folder / "case.onnx").write_bytes(model.SerializeToString())
    try:
        found = lm.load(path).predict(inputs)
    except lm.LaminaError as error:
        return error
    names = [y.name for y in model.graph.output]
    found = found if len(names) > 1 else {names[0]: found}
    for name, wanted in zip(names, map(_array, expected), strict=True):
        wanted = np.asarray(wanted)
        assert (found[name].shape, found[name].dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(found[name], wanted)
        else:
            np.testing.assert_allclose(found[name], wanted, rtol=case.rtol, atol=case.atol)
    return None
