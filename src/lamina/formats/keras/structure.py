"""A Keras model as a tree of layers, and the calls that join each model's layers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lamina.errors import FormatError
from lamina.formats import limits
from lamina.formats.keras.config import Config, UnsupportedError, plain
from lamina.formats.keras.draft import Step, Variable

MODELS = ("Sequential", "Functional", "Model")


class Reference(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


class Arguments(NamedTuple):
    """Those of one call, with a `Reference` for each tensor."""

    positional: list[Any]
    named: dict[str, Any]


@dataclass(eq=False)
class KerasLayer:
    """A layer, an operation or a model.

    Attributes:
        members: A model's layers, or the one that `TimeDistributed` wraps.
        input_keys: What a dict of inputs calls them. So too `output_keys`, if it gives a dict.
        calls: By member's name, the arguments of each of its calls.
        variables: Its own weights in Keras's order, once it is converted.
        step: The step that has them.
    """

    name: str
    config: Config
    trainable: bool
    is_operation: bool = False
    members: list["KerasLayer"] = field(default_factory=list)
    calls: dict[str, list[Arguments]] = field(default_factory=dict)
    inputs: list[Reference] = field(default_factory=list)
    outputs: list[Reference] = field(default_factory=list)
    input_keys: list[str] = field(default_factory=list)
    output_keys: list[str] | None = None
    variables: list[Variable] = field(default_factory=list)
    step: Step | None = None

    @property
    def kind(self) -> str:
        return self.config.kind

    @property
    def label(self) -> str:
        return f"layer {self.name!r:.100} ({self.kind:.60})"

    def within(self) -> list["KerasLayer"]:
        """Itself and all that lie inside it, each once."""
        return list(dict.fromkeys([self, *(one for m in self.members for one in m.within())]))


class Parser:
    """Builds the tree. In a `.keras` file, models may have layers in common."""

    def __init__(self, major: int, zipped: bool) -> None:
        self._major, self._zipped, self._count = major, zipped, 0
        self._shared: dict[Any, KerasLayer] = {}

    def parse(self, described: Any, trainable: bool = True) -> KerasLayer:
        self._count += 1
        limits.check_limit("it", self._count, limits.MAX_LAYERS, "layers")
        identity = described.get("shared_object_id") if self._zipped else None
        if identity in self._shared:
            return self._shared[identity]
        config = Config(described)
        if "input_layers" in config.json and "layers" in config.json:
            config.kind = "Functional"
        name = described.get("name") or config.get("name", config.kind.lower())
        # In Keras 2 a frozen model overrules its layers' own flags.
        trainable |= self._major >= 3
        layer = KerasLayer(str(name), config, trainable and bool(config.get("trainable", True)))
        if config.kind == "TimeDistributed":
            layer.members = [self.parse(config["layer"], layer.trainable)]
        elif config.kind in MODELS:
            listed = config["layers"]
            layer.members = [self.parse(one, layer.trainable) for one in listed]
            if config.kind == "Sequential":
                _chain(layer)
            else:
                self._connect(layer, listed)
        if identity is not None:
            self._shared[identity] = layer
        return layer

    def _connect(self, model: KerasLayer, listed: list[Any]) -> None:
        for member, described in zip(model.members, listed, strict=True):
            nodes = described["inbound_nodes"]
            self._count += max(len(nodes) - 1, 0)
            limits.check_limit("it", self._count, limits.MAX_LAYERS, "layers")
            calls = [_arguments(node) for node in nodes]
            member.is_operation = self._is_operation(described, calls)
            model.calls[member.name] = calls
        outputs = plain(model.config["output_layers"])
        model.output_keys = list(outputs) if isinstance(outputs, dict) else None
        inputs = _marked(plain(model.config["input_layers"]))
        model.inputs = list(references(inputs))
        keyed = isinstance(inputs, dict) and len(inputs) == len(model.inputs)
        model.input_keys = list(inputs) if keyed else [one.layer for one in model.inputs]
        model.outputs = list(references(_marked(outputs)))
        self._renumber(model)

    def _is_operation(self, described: Any, calls: list[Arguments]) -> bool:
        """Whether it is one of `keras.ops`, some of which have the names of layers."""
        if self._major < 3:
            return False
        if module := described.get("module"):
            return ".ops." in f"{module}."
        return (
            bool(calls)
            and "trainable" not in described["config"]
            and not described["config"].get("layers")
        )

    def _renumber(self, model: KerasLayer) -> None:
        """A nested model's own graph may count as its first call, which the file leaves out."""
        kinds = {member.name: member.kind for member in model.members}
        if self._major >= 3:
            skips = {name for name, kind in kinds.items() if kind == "Functional"}
        else:
            highest: Counter[str] = Counter()
            for one in references([model.outputs, model.calls]):
                highest[one.layer] = max(highest[one.layer], one.call)
            skips = {name for name, calls in model.calls.items() if 0 < len(calls) <= highest[name]}

        def moved(one: Reference) -> Reference:
            return one._replace(call=max(one.call - 1, 0)) if one.layer in skips else one

        model.outputs = [moved(one) for one in model.outputs]
        for calls in model.calls.values() if self._major < 3 else ():
            calls[:] = [Arguments(*substituted(list(call), moved)) for call in calls]


def _chain(model: KerasLayer) -> None:
    """Give a `Sequential` the calls of a functional model."""
    if not model.members:
        raise FormatError(f"its {model.label} has no layers.")
    entry = model.members[0]
    if entry.kind != "InputLayer":
        innermost = next(one for one in entry.within() if one.kind not in MODELS)
        shape = innermost.config.get("batch_shape", None) or model.config.get(
            "build_input_shape", None
        )
        described = {"class_name": "InputLayer", "config": {"batch_shape": shape}}
        entry = KerasLayer(f"{entry.name}_input", Config(described), True)
        model.members.insert(0, entry)
    model.inputs = model.outputs = [Reference(entry.name, 0, 0)]
    model.input_keys = [entry.name]
    for member in model.members[1:]:
        calls = model.calls.setdefault(member.name, [])
        calls.append(Arguments(list(model.outputs), {}))
        model.outputs = [Reference(member.name, len(calls) - 1, 0)]


def _arguments(node: Any) -> Arguments:
    if isinstance(node, dict) and "args" in node:
        return Arguments(_marked(plain(node["args"])), _marked(plain(node.get("kwargs", {}))))
    node = plain(node)
    if isinstance(node, dict):  # Keras 2, with a dict of inputs.
        return Arguments([{key: Reference(*one[:3]) for key, one in node.items()}], {})
    entries = _entries(node)
    named = _marked(entries[0][3]) if len(entries[0]) > 3 else {}
    given = [e[2] if e[0] == "_CONSTANT_VALUE" else Reference(*e[:3]) for e in entries]
    return Arguments([given[0] if len(given) == 1 else given], named)


def _entries(node: Any) -> list[Any]:
    """Keras 2's [layer, call, result, keywords] for each tensor of the first argument."""
    if isinstance(node[0], str):
        return [node]
    return [entry for item in node for entry in _entries(item)]


def _marked(value: Any) -> Any:
    """The JSON with a `Reference` wherever it names a tensor."""
    if isinstance(value, dict):
        if value.get("class_name") == "__keras_tensor__":
            return Reference(*value["config"]["keras_history"])
        return {key: _marked(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if list(map(type, value)) == [str, int, int] and value[0] != "...":
        return Reference(*value)
    return [_marked(item) for item in value]


def references(value: Any) -> Iterator[Reference]:
    if isinstance(value, Reference):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)


def substituted(value: Any, change: Any) -> Any:
    """The arguments with `change` applied to each reference."""
    if isinstance(value, Reference):
        return change(value)
    if isinstance(value, dict):
        return {key: substituted(item, change) for key, item in value.items()}
    return [substituted(item, change) for item in value] if isinstance(value, list) else value


def is_mask(name: str) -> bool:
    """Whether Keras 3 fills the argument of this name from the input's own mask."""
    return name in ("mask", "query_mask", "value_mask", "key_mask", "sequences_mask")


def ordered_calls(model: KerasLayer) -> list[tuple[str, int]]:
    """The calls that the outputs need, masks aside, each after those that it reads."""
    given = {one[:2] for one in model.inputs}

    def sources(name: str, index: int) -> list[tuple[str, int]]:
        if not 0 <= index < len(model.calls.get(name, ())):
            raise UnsupportedError(f"it reads call {index} of {name!r:.100}, which it lacks")
        positional, named = model.calls[name][index]
        read = references([positional, [v for key, v in named.items() if not is_mask(key)]])
        return [one[:2] for one in read if one[:2] not in given]

    def visit(roots: list[tuple[str, int]]) -> list[tuple[str, int]]:
        done: dict[tuple[str, int], None] = {}
        stack, begun = [(root, False) for root in reversed(roots)], set()
        while stack:
            call, ready = stack.pop()
            if ready:
                done[call] = None
            elif call not in done:
                if call in begun:
                    raise UnsupportedError(f"its layer {call[0]!r:.100} reads its own output")
                begun.add(call)
                stack += [(call, True), *((one, False) for one in reversed(sources(*call)))]
        return list(done)

    places = {name: place for place, name in enumerate(model.calls)}
    needed = visit([one[:2] for one in model.outputs if one[:2] not in given])
    return visit(sorted(needed, key=lambda call: (places[call[0]], call[1])))
