"""New networks from old ones, keeping what still fits."""

import copy
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lamina.errors import ConfigError
from lamina.layers.base import Layer
from lamina.layers.parameters import ParameterOptions
from lamina.layers.subgraph import Rescale, Subgraph
from lamina.layers.topology import STATE, Node, blaming, upstream
from lamina.layers.wrappers import Frozen, name_of, unwrapped
from lamina.network.blueprint import Blueprint
from lamina.network.inputs import Tokens
from lamina.network.network import Network
from lamina.network.progress import Progress
from lamina.network.slots import Slot, table
from lamina.network.update import bind_rates, extents, runs_of
from lamina.nn.schedules import Schedule
from lamina.parts import fields


def _with_layers(blueprint: Blueprint, layers: Mapping[str, Layer]) -> dict[str, tuple[Any, ...]]:
    return {n.name: (layers.get(n.name, n.layer), *n.sources) for n in blueprint.nodes}


def _throughout(layer: Layer, change: Callable[[Layer], Layer]) -> Layer:
    return change(layer.with_children(lambda child: _throughout(child, change)))


def freeze(network: Network, which: Iterable[Any], backprop: bool) -> Network:
    def frozen(layer: Layer) -> Layer:
        if isinstance(layer, Frozen):
            return layer.with_fields(backprop=backprop)
        return Frozen(layer, backprop)

    layers = {node.name: frozen(node.layer) for node in network.blueprint.find_all(which)}
    return _successor(network, entries=_with_layers(network.blueprint, layers))


def unfreeze(network: Network, which: Iterable[Any]) -> Network:
    def thawed(layer: Layer) -> Layer:
        if not isinstance(layer, Frozen):
            return layer
        own = {name: value for name, value in layer.given().items() if name in fields(Layer)}
        inner: Layer = layer.inner
        own = {
            name: value
            for name, value in own.items()
            if name == "name" or getattr(inner, name) is None
        }
        return inner.with_fields(**own) if own else inner

    layers = {n.name: _throughout(n.layer, thawed) for n in network.blueprint.find_all(which)}
    return _successor(network, entries=_with_layers(network.blueprint, layers))


def replace(network: Network, which: Any, given: Any) -> Network:
    blueprint = network.blueprint
    node = blueprint.find(which)
    with blaming(node.label):
        layer = Layer.of(given)
    name = node.name
    if blueprint.chain and name_of(layer):
        name = _unused(name_of(layer), [n.name for n in blueprint.nodes if n is not node])
    elif name_of(node.layer):
        layer = layer.with_fields(name=name)

    def renamed(source: str) -> str:
        return (
            name + source.removeprefix(node.name)
            if source in (node.name, node.name + STATE)
            else source
        )

    entries = {
        renamed(key): (one, *map(renamed, sources))
        for key, (one, *sources) in _with_layers(blueprint, {node.name: layer}).items()
    }
    old, new = unwrapped(node.layer)[-1], unwrapped(layer)[-1]
    alike = (
        type(old) is type(new) and not isinstance(new, Subgraph) and new.init in (None, old.init)
    )
    origins = {name: node.name if alike else ""}
    return _successor(network, origins, entries=entries, outputs=map(renamed, blueprint.outputs))


def cut(network: Network, after: Any) -> Network:
    blueprint = network.blueprint
    last = blueprint.find(after).name
    kept = upstream(blueprint.nodes, [last])
    return _successor(
        network,
        inputs={name: given for name, given in blueprint.inputs.items() if name in kept},
        entries={name: entry for name, entry in blueprint.entries.items() if name in kept},
        outputs=[last],
    )


def append(network: Network, layers: Iterable[Any]) -> Network:
    blueprint = network.blueprint
    if len(blueprint.outputs) > 1:
        raise ConfigError(f"append needs one output, not {list(blueprint.outputs)}. Use cut first.")
    entries, (last,) = blueprint.entries, blueprint.outputs
    for layer in map(Layer.of, layers):
        name = _unused(name_of(layer) or str(len(entries)), [*blueprint.inputs, *entries])
        entries[name], last = (layer, last), name
    return _successor(network, entries=entries, outputs=[last])


def _unused(name: Any, taken: Collection[str]) -> str:
    if name in taken:
        raise ConfigError(f"There is already a layer {name!r}. Give the new one another name.")
    return str(name)


def with_options(network: Network, options: Mapping[str, Any]) -> Network:
    blueprint = network.blueprint
    overridden = [name for name in options if name in fields(ParameterOptions)]
    if "updater" in options and "bias_updater" not in options:
        overridden.append("bias_updater")
    cleared = dict.fromkeys(overridden)

    def without(layer: Layer) -> Layer:
        return layer.with_fields(**cleared) if cleared.keys() & layer.given().keys() else layer

    layers = {node.name: _throughout(node.layer, without) for node in blueprint.nodes}
    changed = blueprint.options.with_fields(**{**cleared, **options})
    new = _successor(network, entries=_with_layers(blueprint, layers), options=changed)
    if options.keys() <= {"backend", "precision", "cache", "workspace"}:
        new.run = network.run  # These change how the run goes on, and not where it stands.
    return new


def _successor(old: Network, origins: Mapping[str, str] | None = None, **changes: Any) -> Network:
    """The network of the changed blueprint. `origins` names the node that a new one replaces."""
    before, origins = old.blueprint, origins or {}
    blueprint = before.changed(**changes)
    same_outputs = [before.shapes[name] for name in before.outputs] == [
        blueprint.shapes[name] for name in blueprint.outputs
    ] and len(before.heads) == len(blueprint.heads)
    normalizer = blueprint.options.normalizer
    if not same_outputs and normalizer is not None:
        kept = {
            k: v for k, v in normalizer.given().items() if not k.startswith(("label", "outputs"))
        }
        options = blueprint.options.with_fields(normalizer=type(normalizer)(**kept))
        blueprint = blueprint.changed(options=options)
    new = Network(blueprint)
    new.metadata, new.schema = copy.deepcopy(old.metadata), old.schema
    if old.schema is not None and not same_outputs:
        new.schema = old.schema.with_fields(classes=None, targets=None)

    earlier = {(slot.node.name, slot.key): slot for slot in before.slots}
    sources: dict[Slot, Slot] = {}
    for slot in blueprint.slots:
        source = earlier.get((origins.get(slot.node.name, slot.node.name), slot.key))
        if source and source.param.shape == slot.param.shape:
            sources[slot] = source
        elif source and slot.param.frozen and slot.node.name not in origins:
            warnings.warn(
                f"{slot.node.label} reads a layer whose width changed, so its {slot.key!r} is new, "
                "yet it is frozen. Unfreeze it, so that it can learn.",
                stacklevel=4,
            )
    with old.lock:
        for slot, source in sources.items():
            slot.view(new.params)[...] = source.view(old.params)
        _carry(old.progress, new.progress, sources)
        for name in old.pretraining.keys() & set(blueprint.pretrainable) - set(origins):
            own = {slot: source for slot, source in sources.items() if slot.node.name == name}
            _carry(old.pretraining[name], new.pretraining_of(blueprint.by_name[name]), own)
    return new


def _carry(old: Progress, new: Progress, sources: Mapping[Slot, Slot]) -> None:
    """State is kept where the kind of updater is. If it is nowhere, training starts afresh."""
    for slot, source in sources.items():
        if type(slot.updater) is type(source.updater) and not slot.is_statistic:
            if old.iteration or np.any(old.of(source)):
                new.of(slot)[...] = old.of(source)
            new.iteration, new.epoch = old.iteration, old.epoch


def set_learning_rate(network: Network, rate: Any, which: Sequence[Any]) -> None:
    """In place. Plans are kept, unless the change splits or joins the passes of the update."""
    before = network.blueprint
    with blaming("learning rate"):
        schedule = Schedule.of(rate)

    def retimed(options: Any) -> Any:
        updaters = {name: getattr(options, name) for name in ("updater", "bias_updater")}
        changes = {name: _at_rate(one, schedule) for name, one in updaters.items() if one}
        return options.with_fields(**changes) if changes else options

    def retimed_node(node: Node) -> Layer:
        inherited = {
            (
                "bias_updater"
                if slot.param.role == "bias" and "bias_updater" in slot.options
                else "updater"
            ): slot.updater
            for slot in before.slots_of(node)
            if not slot.is_statistic
            and "updater" not in slot.param.options
            and (which or "updater" in slot.param.fallback)
        }
        return _throughout(
            node.layer.with_fields(**inherited) if inherited else node.layer, retimed
        )

    nodes = before.find_all(which)
    updaters = [slot.updater for node in nodes for slot in before.slots_of(node)]
    if not any("learning_rate" in updater.schedules() for updater in updaters):
        raise ConfigError(f"There is no learning rate to set: the updaters are {updaters[:1]}.")
    options = before.options
    if not which:
        options = retimed(options.with_fields(updater=options.updater or "adam"))
    layers = {node.name: retimed_node(node) for node in nodes}
    blueprint = before.changed(entries=_with_layers(before, layers), options=options)
    with network.lock:
        runs = {task: runs_of(task.slots(blueprint)) for task in network.trainers}
        if any(extents(runs[t]) != extents(one.runs) for t, one in network.trainers.items()):
            network.adopt(blueprint)
            return
        network.blueprint = blueprint
        for task in runs:
            bind_rates(runs[task], network.compiler.scalars)


def _at_rate(updater: Any, schedule: Schedule) -> Any:
    timed = "learning_rate" in updater.schedules()
    return updater.with_fields(learning_rate=schedule) if timed else updater


def as_layer(network: Network) -> Layer:
    """The network as one layer, starting from a copy of its parameters."""
    blueprint = network.blueprint
    if len(blueprint.outputs) > 1:
        raise ConfigError(
            f"a network with the outputs {list(blueprint.outputs)} is no layer. Cut it."
        )
    entries, (output,), inputs = blueprint.entries, blueprint.outputs, list(blueprint.inputs)
    normalizer = blueprint.options.normalizer
    for i, (name, given) in enumerate(blueprint.inputs.items() if normalizer else ()):
        assert normalizer is not None
        if not isinstance(given, Tokens) and (scaling := normalizer.input_scaling(name, i)):
            inputs[i] = f"{name} before scaling"
            entries[name] = (Rescale(*(tuple(a) for a in vars(scaling).values())), inputs[i])
    if normalizer and (scaling := normalizer.label_scaling(output, 0)):
        undo = Rescale(tuple(scaling.add), tuple(1 / scaling.multiply), tuple(scaling.subtract))
        entries[f"{output} scaled back"] = (undo, output)
        output = f"{output} scaled back"
    layer = Subgraph(
        tuple(inputs), entries, output, defaults=blueprint.options.parameter_options() or None
    )
    return layer.starting_from(table(blueprint.slots, network.params.copy()))
