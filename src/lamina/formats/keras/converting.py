"""The walk through a Keras model's calls, which lists every problem that it meets."""

from dataclasses import replace
from typing import Any

from lamina.errors import ConfigError, ShapeError
from lamina.formats import limits
from lamina.formats.keras.config import Findings, UnsupportedError, plain, request
from lamina.formats.keras.draft import Draft, MaskUse, Value, Variable
from lamina.formats.keras.layers import LAYERS, LayerCall
from lamina.formats.keras.layers.operations import operation
from lamina.formats.keras.structure import (
    MODELS,
    Arguments,
    KerasLayer,
    Reference,
    is_mask,
    ordered_calls,
    substituted,
)
from lamina.layers.base import Layer, declare
from lamina.layers.dense import Dense
from lamina.layers.signal import ExampleShape
from lamina.layers.subgraph import Subgraph
from lamina.layers.wrappers import TimeDistributed, unwrapped
from lamina.parts import fields

# Keras 3 writes out how it computes each mask, and ends with one of these.
_MASK_OPERATIONS = (
    "NotEqual",
    "Any",
    "LogicalOr",
    "LogicalAnd",
    "Equal",
    "LogicalNot",
    "ConvertToTensor",
)
_READING_MASKS = ("RNN", "SimpleRNN", "GRU", "LSTM", "Bidirectional", "GlobalAveragePooling1D")
_TAKING_SCALARS = (*MODELS, "Embedding", "Flatten", "Reshape")
_FLOATS = ("float32", "float64", "float16", "bfloat16", "mixed_float16", "mixed_bfloat16")


def convert(model: KerasLayer, findings: Findings) -> tuple[Draft, list[Value]]:
    """The steps of the whole model, and its outputs."""
    if model.kind not in MODELS:
        raise UnsupportedError(
            f"its model is of the class {model.kind!r:.60}, whose layers are joined by Python code "
            "that the file lacks. In Keras, call it on a keras.Input, and save that keras.Model"
        )
    draft, members = Draft(), {member.name: member for member in model.members}
    keyed = zip(model.input_keys, model.inputs, strict=True)
    inputs = [_input(key, members[one.layer], draft) for key, one in keyed]
    return draft, _model(LayerCall(model, draft, findings, [inputs]))


def _input(key: str, layer: KerasLayer, draft: Draft) -> Value:
    shape = plain(layer.config.get("batch_shape", None))
    if not shape:
        raise UnsupportedError("its input has no shape. In Keras, start the model with keras.Input")
    if dtype_of(layer) == "string" or layer.config.get("ragged", False) or len(shape) > 5:
        raise UnsupportedError(
            f"its input {layer.name!r:.100} is no array of numbers of 1 to 5 axes"
        )
    x = draft.add_input(key, ExampleShape(shape[1:] or [1]))
    x.step.is_scalar = len(shape) == 1
    return x


def dtype_of(layer: KerasLayer) -> Any:
    dtype = layer.config.get("dtype", "float32")
    if isinstance(dtype, dict):
        options = dtype.get("config", {})
        return options.get("name") or options.get("mode") or dtype.get("class_name")
    return dtype


def _model(call: LayerCall) -> list[Value]:
    """A nested model's layers join those around it."""
    model, given = call.source, call.arguments[0]
    members = {member.name: member for member in model.members}
    inputs = [given[key] for key in model.input_keys] if isinstance(given, dict) else call.inputs
    results = {one[:2]: [x] for one, x in zip(model.inputs, inputs, strict=True)}

    def value(one: Reference) -> Value:
        found = results[one[:2]]
        return found[min(one.result, len(found) - 1) if call.findings.problems else one.result]

    for name, index in ordered_calls(model):
        limits.check_limit("it", len(call.draft.steps), limits.MAX_LAYERS, "layers")
        positional, named = model.calls[name][index]
        masks = [one for key, one in named.items() if is_mask(key) and one is not None]
        named = {key: one for key, one in named.items() if not is_mask(key)}
        arguments = Arguments(*substituted([positional, named], value))
        inner = LayerCall(members[name], call.draft, call.findings, *arguments, call.training)
        inner.names_mask = any(one is not None for one in masks if not isinstance(one, list))
        made_up = inner.names_mask and inner.source.kind in _READING_MASKS
        made_up = made_up and not any(x.masks for x in inner.inputs) and not call.findings.problems
        if made_up or not all(_is_own_mask(one, members) for one in masks):
            call.findings.problems.append(f"{inner.source.label}: it is given a mask by hand")
        results[name, index] = _call(inner)
    for member in model.members:
        if member.kind == "AddLoss":
            call.findings.untrainable.append("the loss that add_loss gave it")
    return [value(one) for one in model.outputs]


def _is_own_mask(mask: Any, members: dict[str, KerasLayer]) -> bool:
    if isinstance(mask, list):
        return all(one is None or _is_own_mask(one, members) for one in mask)
    return isinstance(mask, Reference) and members[mask.layer].kind in _MASK_OPERATIONS


def _call(call: LayerCall) -> list[Value]:
    """After a problem its input stands for its output, so that later ones are found too."""
    source, findings = call.source, call.findings
    if not call.arguments:
        first = next(
            (key for key in ("inputs", "sequences", "query", "x") if key in call.named), None
        )
        call.arguments = [call.named.pop(first)] if first else []
    stand_in = call.inputs[:1]
    try:
        _follow_training(call)
        results = _converter(call)(call)
        if unread := _unread(call):
            raise UnsupportedError(f"{', '.join(unread)} is not supported")
    except (ConfigError, ShapeError) as error:
        if isinstance(error, UnsupportedError) or not findings.problems:
            findings.problems.append(f"{source.label}: {str(error).rstrip('.')}")
        return stand_in
    except (LookupError, TypeError, ValueError):
        if not findings.problems:
            raise
        return stand_in
    if source.config.get("activity_regularizer", None):
        call.trains_otherwise("the activity_regularizer")
    return [results] if isinstance(results, Value) else results


def _follow_training(call: LayerCall) -> None:
    training = call.named.pop("training", None)
    # Keras 3 also records the default of the layers that have one, which fit overrides.
    defaulted = call.source.kind not in (*MODELS, "BatchNormalization") and training is False
    if training is not None and not (defaulted and call.findings.version >= (3,)):
        call.training = bool(training)


def _unread(call: LayerCall) -> list[str]:
    source = call.source
    if source.kind in MODELS or call.findings.supplied(source.name, source.kind) is not None:
        return []
    found = [
        f"the argument {key:.60}" for key, one in call.named.items() if one
    ] + source.config.unread()
    quantized = source.variables and dtype_of(source) not in _FLOATS
    return (
        [f"dtype={dtype_of(source)!r:.60}"] if quantized and dtype_of(source) != "int32" else found
    )


def _converter(call: LayerCall) -> Any:
    source = call.source
    if call.findings.supplied(source.name, source.kind) is not None:
        return _custom
    if any(x.step.is_scalar for x in call.inputs) and source.kind not in _TAKING_SCALARS:
        raise UnsupportedError("its input has the shape (). In Keras, make that (1,)")
    if source.is_operation:
        return operation(source.kind)
    if source.kind in MODELS:
        return _model
    if source.kind == "TimeDistributed":
        return _time_distributed
    if source.kind == "Lambda":
        example = "lm.ActivationLayer(function)"
        raise UnsupportedError(f"its Python code is never run. {request(source.name, example)}")
    if source.kind not in LAYERS:
        raise UnsupportedError(f"Lamina has no such layer. {request(source.kind, 'MyLayer')}")
    return LAYERS[source.kind].convert


def _custom(call: LayerCall) -> Value:
    """The user's layer. Its parameters take Keras's weights in their order."""
    source, options = call.source, plain(call.config.json)
    layer = call.findings.supplied(source.name, source.kind)
    try:
        if isinstance(layer, type) and issubclass(layer, Layer):
            own = fields(layer).keys() - fields(Layer).keys()
            layer = layer(**{key: value for key, value in options.items() if key in own})
        elif callable(layer):
            layer = layer(options)
        layer = Layer.of(layer)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UnsupportedError(
            "custom must have a layer for it, a layer's class, or a function from its options to a "
            f"layer ({error!s:.200}). Wrap a function of the input in lm.ActivationLayer"
        ) from error
    inputs = [call.draft.arranged(x) for x in call.inputs]
    declared = declare(layer, [x.shape for x in inputs])
    variables = [Variable(key, key, trainable=p.role != "statistic") for key, p in declared.items()]
    return call.add(layer, *inputs, variables=sorted(variables, key=lambda one: not one.trainable))


def _time_distributed(call: LayerCall) -> Value:
    (member,), x = call.source.members, call.arranged(series=True)
    if (first := call.source.step) is not None:
        y = call.draft.add(call.source.name, Layer.of(first.layer), [x], first.mask_use)
        y.step.shares = first
        return y
    tokens = len(x.shape) == 2 and any(one.kind == "Embedding" for one in member.within())
    draft = Draft(inside=True)
    step = draft.add_input("step", ExampleShape(x.shape[1:] or [1], tokens))
    y = draft.arranged(_call(replace(call, source=member, draft=draft, arguments=[step]))[0])
    if call.findings.problems:
        return x
    if any(one.from_weights for one in draft.steps) or y.step.layer is None:
        raise UnsupportedError("Normalization inside it is not supported")
    entries = draft.entries([y.step])
    layer = (
        entries[y.step.name][0] if len(entries) == 1 else Subgraph(("step",), entries, y.step.name)
    )
    stepwise = len(x.shape) == 2 and isinstance(unwrapped(layer)[-1], Dense)
    use: MaskUse = "drops" if call.findings.recurrence_ends_masks else "passes"
    result = call.draft.add(
        call.source.name, layer if stepwise else TimeDistributed(layer), [x], use
    )
    for inner in draft.steps:
        inner.parent, inner.among_others = result.step, len(entries) > 1
    call.source.step = result.step
    return result
