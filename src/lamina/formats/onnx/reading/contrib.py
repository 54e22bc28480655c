"""The operators that ONNX Runtime's quantiser adds to the standard's, as functions of those.

Each dequantises its inputs, applies a standard operator and quantises the result.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from lamina.formats.onnx.reading.storage import onnx

DOMAIN = "com.microsoft"

OPERATORS = {
    f"QLinear{name}": name
    for name in (
        *("Add", "Mul", "Concat", "Sigmoid", "LeakyRelu", "Softmax"),
        *("AveragePool", "GlobalAveragePool"),
    )
} | {"QGemm": "Gemm"}
"""The standard operator inside each."""

_OPSET = 13


def body(name: str, inputs: Sequence[str], attributes: Mapping[str, Any]) -> Any:
    """The function for one use of an operator, or None if that use is not supported."""
    given, options = [x and f"x{i}" for i, x in enumerate(inputs)], dict(attributes)
    opset = max(options.pop("opset").i, 10) if "opset" in options else _OPSET
    if name not in OPERATORS or ("channels_last" in options and options.pop("channels_last").i):
        return None
    if name == "QLinearConcat":
        operands, result = given[2:], given[:2]
    else:
        operands, result = (given[:6], given[7:]) if name == "QGemm" else (given[:-2], given[-2:])
    if len(operands) % 3 or ((any(result) and not all(result[:2])) or len(result) == 1):
        return None
    make, real = onnx.helper.make_node, [f"real{i}" for i in range(len(operands) // 3)]
    # Weights may have a scale for each output, which a transposed matrix has along axis 0.
    axis = 1 - options["transB"].i if "transB" in options else 1
    nodes = [
        make("DequantizeLinear", operands[3 * i : 3 * i + 3], [x], axis=axis)
        for i, x in enumerate(real)
    ]
    if name == "QGemm" and any(given[6:7]):
        alpha = options["alpha"].f if "alpha" in options else 1.0
        nodes += [
            make("Constant", [], ["alpha"], value_float=alpha),
            make("Mul", [given[1], given[4]], ["product"]),
            make("Mul", ["product", "alpha"], ["scale"]),
            make("DequantizeLinear", [given[6], "scale"], ["bias"], axis=-1),
        ]
        real.append("bias")
    nodes.append(make(OPERATORS[name], real, ["result"]))
    nodes[-1].attribute.extend(options.values())
    if any(result):
        nodes.append(make("QuantizeLinear", ["result", *result], ["quantized"]))
    return onnx.helper.make_function(
        DOMAIN, name, given, nodes[-1].output, nodes, [onnx.helper.make_opsetid("", opset)]
    )
