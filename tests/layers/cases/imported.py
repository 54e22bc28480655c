"""The layers of a graph that was imported from ONNX."""

import numpy as np
from layers.harness import Case

from lamina.layers.operators.layer import Operator, Result


def _step(operator, inputs, output, dtype="float32", **attributes):
    return operator, 19, inputs, [output], attributes, dtype


_PRODUCT = Operator(
    [_step("Gemm", ["x", "w", "b"], "h", transB=1)],
    [("x", "float32")],
    weights={"w": ((3, 4), "weight"), "b": ((3,), "bias")},
)
_TIED = Operator(
    [_step("Mul", ["w", "scale"], "scaled"), _step("MatMul", ["h", "scaled"], "y")],
    [("h", "float32")],
    constants={"scale": np.float32([1, 2, 3, 4])},
    shared={"w": "product"},
)

CASES = [
    Case(
        "onnx_operators",
        {"product": (_PRODUCT, "x"), "tied": (_TIED, "product"), "y": (Result(), "tied")},
        {"x": 4},
    )
]
