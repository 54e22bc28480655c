"""Telling the learned weights from the constants, which ONNX stores alike."""

import re
from collections.abc import Sequence

import numpy as np

from lamina.formats.onnx.reading.flattening import FlatGraph
from lamina.layers.operators.layer import Weight
from lamina.layers.operators.steps import Step

_AFFINE, _NORM = {1: "weight", 2: "bias"}, {1: "gain", 2: "gain"}
_FACTORS = {0: "weight", 1: "weight", 2: "weight"}
_RECURRENT = {1: "weight", 2: "weight", 3: "bias", 7: "weight"}

# What a stored tensor is, by the input of an operator that it reaches. Other inputs are constants.
_ROLES: dict[str, dict[int, str]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _AFFINE),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _RECURRENT),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization", "GroupNormalization"), _NORM),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "PRelu"), _NORM),
    **dict.fromkeys(("MatMul", "Einsum"), _FACTORS),
    "Gemm": {0: "weight", **_AFFINE},
    "Gather": {0: "weight"},
}
# These take a learned offset, scale or token as readily as a constant.
_AMBIGUOUS = {"Add": "bias", "Sum": "bias", "Concat": "bias", "Mul": "gain"}
# What reaches the first input of these is what reaches their result.
_PASSING = {
    *("Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Expand"),
    *("Tile", "Slice", "Split", "Resize", "Pad", "Div", "Sub", "Neg", "Exp", "Clip", "Min"),
    *("Sigmoid", "Tanh", "Softplus", "Relu", "Softmax", "Gather"),
}
_STATISTIC = re.compile(r"(^|[._/])(mean|std|var|variance|mask|inv_freq|pe)$")
_GENERATED = re.compile(r"onnx::|val_\d|/|\d+$")

PARAMETER, STATISTIC = "PARAMETER", "STATISTIC"
"""Among a graph's `kinds`: what is trained, and what lies among the parameters but is not."""

Use = tuple[str, bool]
"""A role, and whether only learned weights are used so."""


def separate_copies(graph: FlatGraph) -> None:
    """PyTorch's exporter stores equal weights once, and names the others with `Identity` nodes."""
    steps = []
    for step in graph.steps:
        if step.operator == "Identity" and step.inputs[0] in graph.initializers:
            graph.constants[step.outputs[0]] = graph.constants[step.inputs[0]]
            graph.initializers.add(step.outputs[0])
        else:
            steps.append(step)
    graph.steps = steps


def learned(graph: FlatGraph, data: set[str], from_pytorch: bool) -> dict[str, Weight]:
    """The weights, by name. `data` names the values that depend on the inputs' elements."""
    floats = {name for name, x in graph.constants.items() if x.dtype.kind == "f" and x.size}
    # Some converters write no initializers, but a `Constant` node for each weight.
    stored = floats & graph.initializers or {n for n in floats if graph.constants[n].size > 1}
    named = stored if from_pytorch and not graph.kinds else set()
    attributes = {name for name in named if not _GENERATED.match(name)}
    uses, found = _uses(graph, data, attributes), {}
    tables = {step.inputs[0] for step in graph.steps if step.operator == "Gather"}
    for name in stored.intersection(x for step in graph.steps for x in step.reads()):
        if graph.kinds.get(name) == STATISTIC:
            uses[name] = "statistic", True
        elif graph.kinds.get(name) == PARAMETER:
            uses.setdefault(name, ("gain", True))
    for name in stored & uses.keys():
        (role, certain), array = uses[name], graph.constants[name]
        if name in graph.kinds:
            certain = graph.kinds[name] in (PARAMETER, STATISTIC)
        elif graph.kinds and certain and role == "gain":
            certain = array.min() < array.max()  # The exporter makes these up for a plain norm.
        elif not certain and name in graph.initializers:
            certain = _looks_learned(name, array, name in attributes)
        if certain and np.isfinite(array).all():
            is_table = name in tables and array.ndim == 2 and role != "statistic"
            found[name] = Weight(array.shape, role, is_table)
    return found


def _looks_learned(name: str, array: np.ndarray, is_attribute: bool) -> bool:
    """Not a lone number, unless it is a module's own, nor a statistic or a mask."""
    low, high = array.min(), array.max()
    is_mask = low < high and array.size > 2 and ((array == low) | (array == high)).all()
    is_mask = is_mask and 0 in (low, high)
    return (array.size > 1 or is_attribute) and not (
        is_mask or low <= -1e4 or _STATISTIC.search(name)
    )


def _uses(graph: FlatGraph, data: set[str], attributes: set[str]) -> dict[str, Use]:
    """How each value that does not depend on the data is used, where a weight could be."""
    products = {name for step in graph.steps if step.operator in _ROLES for name in step.outputs}
    unscaled = set(graph.inputs)  # What is done to these before any weight is preprocessing.
    for step in graph.steps:
        if step.operator not in _ROLES and unscaled.issuperset(data.intersection(step.reads())):
            unscaled.update(data.intersection(step.outputs))
    uses: dict[str, Use] = {}

    def use_of(step: Step, place: int, on_data: bool) -> Use | None:
        name, operator = step.inputs[place], step.operator
        array = graph.constants.get(name, np.zeros((2, 2)))
        onward = None if on_data else next(filter(None, map(uses.get, step.outputs)), None)
        if onward and operator in _AMBIGUOUS:
            return onward[0], onward[1] and array.size > 1
        if onward and place == 0 and operator in _PASSING:
            return onward
        if role := _ROLES.get(operator, {}).get(place):
            return (role, True) if on_data or onward else None
        is_preprocessing = not unscaled.isdisjoint(step.outputs) and name not in attributes
        if not on_data or operator not in _AMBIGUOUS or is_preprocessing:
            return None
        is_bias = operator == "Add" and array.ndim == 1 and not products.isdisjoint(step.inputs)
        return _AMBIGUOUS[operator], is_bias

    def visit(steps: Sequence[Step], is_inner: bool) -> None:
        for step in reversed(steps):
            on_data = is_inner or not data.isdisjoint(step.outputs)
            for inner in (one for one in step.attributes.values() if isinstance(one, dict)):
                visit(inner["steps"], on_data)
            for place, name in enumerate(step.inputs):
                use = None if name in data else use_of(step, place, on_data)
                if use and use[1] >= uses.get(name, use)[1]:
                    uses[name] = use

    visit(graph.steps, is_inner=False)
    return uses
