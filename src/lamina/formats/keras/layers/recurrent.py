"""Recurrent layers, alone and both ways, with their states."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lamina.formats.keras.config import Config, UnsupportedError
from lamina.formats.keras.draft import MaskUse, Value, Variable
from lamina.formats.keras.layers.table import LayerCall, converts
from lamina.layers.base import Layer
from lamina.layers.bridges import AsState, StateMember
from lamina.layers.dense import ActivationLayer
from lamina.layers.merging import Merge
from lamina.layers.rearranging import Subset
from lamina.layers.recurrent import GRU, LSTM, Recurrent, SimpleRNN
from lamina.layers.series import ReverseTime
from lamina.layers.signal import ExampleShape
from lamina.layers.wrappers import Bidirectional, LastTimeStep
from lamina.nn.noise import Spatial

# For each of Lamina's blocks of columns, Keras's.
_GATES = {"SimpleRNN": (0,), "GRU": (1, 0, 2), "LSTM": (2, 1, 3, 0)}
_MODES = {"concat": "concat", "sum": "add", "mul": "mul", "ave": "average"}


def _kind(call: LayerCall) -> str:
    """An `RNN` around one of Keras's own cells is the layer of that name."""
    kind = call.source.kind
    if kind == "RNN":
        cell = call.config.absorb("cell")
        kind = cell.kind.removesuffix("Cell")
        call.source.trainable = call.source.trainable and cell.get("trainable", True)
        if kind not in _GATES:
            raise UnsupportedError(f"its cell {cell.kind!r:.60} is not supported")
    return kind


def _mask_use(call: LayerCall, start: list[Value]) -> MaskUse:
    """Keras 3 hands a layer its input's mask only if it has no other input, such as a state."""
    if not start or call.names_mask or call.findings.version < (3,):
        return "skips"
    return "drops" if call.findings.recurrence_ends_masks else "passes"


def _cell(call: LayerCall) -> tuple[Recurrent, list[Variable], list[str]]:
    """The layer, its variables, and the keys of the biases that Keras's lacks."""
    config, kind = call.config, _kind(call)
    config.ignore("zero_output_for_mask")
    if config.get("stateful", False):
        call.findings.warnings.append(
            f"Its {call.source.label} is stateful. Here every call starts from zeros, and "
            "net.stream() carries the state from one to the next."
        )
    rates = [config.get(key, 0.0) for key in ("dropout", "recurrent_dropout")]
    rates = rates if any(rates) and call.is_random() else [0.0, 0.0]
    options: dict[str, Any] = {
        "units": config.get("units", None) or config["output_dim"],
        "activation": call.activation(default="tanh"),
        "input_dropout": Spatial(rates[0]) if rates[0] else None,
        "recurrent_dropout": rates[1],
    }
    if kind != "SimpleRNN":
        options["gate_activation"] = call.activation("recurrent_activation", "sigmoid")
    biased, after = config.get("use_bias", True), kind == "GRU" and config.get("reset_after", False)
    if kind == "GRU":
        options |= {"reset_after": after, "gate_bias": after and biased}

    def reordered(key: str, w: np.ndarray) -> dict[str, np.ndarray]:
        blocks = np.split(w, len(_GATES[kind]), axis=-1)
        w = np.concatenate([blocks[i] for i in _GATES[kind]], axis=-1)
        if key != "b" or not after:
            return {key: w}
        (first, second), gates = w, 2 * options["units"]
        return {"b": first, "gb": second[:gates], "rb": second[gates:]}

    named = [("kernel", "W"), ("recurrent", "RW"), ("bias", "b")][: 2 + biased]
    variables = [
        Variable(name, key, None, functools.partial(reordered, key), group="cell")
        for name, key in named
    ]
    layer = {"SimpleRNN": SimpleRNN, "GRU": GRU, "LSTM": LSTM}[kind](**options)
    if not biased and kind == "LSTM":
        layer = layer.with_fields(forget_bias=0)
    return layer, variables, [] if biased else ["b", "rb"][: 1 + after]


def _start(call: LayerCall, states: int, ways: int) -> list[Value]:
    """The state to start from, if one is given. Both ways, Keras lists the forward one first."""
    given = call.named.pop("initial_state", None) or call.inputs[1:]
    given = [given] if isinstance(given, Value) else given
    if not given:
        return []
    if len(given) != states * ways:
        raise UnsupportedError(f"it needs {states * ways} initial states, not {len(given)}")
    if ways > 1:
        given = [call.before("start", Merge(), *given[i::states]) for i in range(states)]
    steps = [x.step for x in given]
    if [one.layer for one in steps] == [StateMember(i) for i in range(states)] and all(
        one.sources == steps[0].sources for one in steps
    ):
        return list(steps[0].sources)
    return [call.before("start", AsState(), *given)._replace(state=True)]


def _results(call: LayerCall, y: Value, layer: Recurrent, ways: int, states: bool) -> list[Value]:
    """The output and, if asked, each array of the final state."""
    output = y
    if y.masks and call.findings.recurrence_ends_masks:
        output = call.before("unmasked", ActivationLayer("identity"), y)
    if not states:
        return [output]
    n, state, name = layer.units, y._replace(state=True), call.source.name
    members = [
        call.draft.add(f"{name}_{'hc'[i]}", StateMember(i), [state], shape=ExampleShape([n * ways]))
        for i in range(layer.states)
    ]
    if ways == 1:
        return [output, *members]
    halves = Subset(0, n), Subset(n, 2 * n)
    return [output, *(call.before("half", half, member) for half in halves for member in members)]


def _over_time(config: Config) -> Callable[[Layer], Layer]:
    return (lambda layer: layer) if config.get("return_sequences", False) else LastTimeStep


@converts("RNN", "the layer of its cell", "a `SimpleRNNCell`, `GRUCell` or `LSTMCell`")
@converts("SimpleRNN GRU LSTM", "the same, in `LastTimeStep` unless `return_sequences`")
def _recurrent(call: LayerCall) -> list[Value]:
    config, (layer, variables, fixed) = call.config, _cell(call)
    returns_state, x = config.get("return_state", False), call.arranged()
    start, wrap = _start(call, layer.states, 1), _over_time(config)
    use = _mask_use(call, start)
    if config.get("go_backwards", False):
        if x.masks and config.get("return_sequences", False):
            raise UnsupportedError("go_backwards with a mask and return_sequences is not supported")
        x = call.before("reversed", ReverseTime(), x, mask="skips" if use == "skips" else "drops")
    y = call.add(layer, x, *start, mask=use, variables=variables, fixed=fixed, wrap=wrap)
    y.step.repeats = use == "skips" and not config.get("zero_output_for_mask", False)
    y.step.joins = "any" if use == "passes" else None
    return _results(call, y, layer, 1, returns_state)


def _one_way(variable: Variable, way: str, group: str) -> Variable:
    def convert(w: np.ndarray) -> dict[str, np.ndarray]:
        return {way + key: values for key, values in variable.converted(w).items()}

    return variable._replace(convert=convert, group=f"{group}/cell")


def _differences(a: Config, b: Config) -> list[str]:
    same = ("name", "go_backwards", "seed", "dtype", "zero_output_for_mask")
    keys = (key for key in a.json if key not in same and not key.endswith("_initializer"))
    return [
        key for key in keys if _without_identity(a.json[key]) != _without_identity(b.json.get(key))
    ]


def _without_identity(value: Any) -> Any:
    if not isinstance(value, dict) or not isinstance(options := value.get("config"), dict):
        return value.get("config") if isinstance(value, dict) else value
    return {key: _without_identity(one) for key, one in options.items() if key != "name"}


@converts("Bidirectional", "`Bidirectional`", "the same layer both ways, and a `merge_mode`")
def _bidirectional(call: LayerCall) -> list[Value]:
    config, source = Config(call.config["layer"]), call.source
    if call.config.get("merge_mode", None) is None:
        raise UnsupportedError("merge_mode=None is not supported")
    mode = call.config.choice("merge_mode", _MODES)
    if config.kind not in (*_GATES, "RNN"):
        raise UnsupportedError(f"its layer {config.kind!r:.60} is not supported")
    if described := call.config.get("backward_layer", None):
        backward = Config(described)
        if backward.kind != config.kind or _differences(config, backward):
            raise UnsupportedError("a backward_layer that differs is not supported")
    source.trainable = source.trainable and config.get("trainable", True)
    inner = replace(call, source=replace(source, config=config))
    (layer, variables, fixed), over_time = _cell(inner), _over_time(config)
    returns_state = config.get("return_state", False)
    if config.get("activity_regularizer", None):
        call.trains_otherwise("the activity_regularizer")
    both = [
        _one_way(variable, way, group)
        for way, group in (("f", "forward_layer"), ("b", "backward_layer"))
        for variable in variables
    ]
    x, start = call.arranged(), _start(call, layer.states, 2)
    use = _mask_use(call, start)

    def wrap(layer: Layer) -> Layer:
        return Bidirectional(over_time(layer), mode)  # type: ignore[arg-type]

    y = inner.add(layer, x, *start, mask=use, variables=both, fixed=fixed, wrap=wrap)
    y.step.joins = "any" if use == "passes" else None
    source.variables, source.step = inner.source.variables, inner.source.step
    if unread := config.unread():
        raise UnsupportedError(f"its layer's {', '.join(unread)} is not supported")
    return _results(call, y, layer, 2, returns_state)
