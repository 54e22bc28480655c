"""New networks from old ones, keeping what still fits."""

import copy
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from lamina.backends.base import zeros
from lamina.data.texts.schema import TextSchema
from lamina.errors import ConfigError
from lamina.layers.adapters import Adapted, is_adaptable
from lamina.layers.base import Layer, throughout, within
from lamina.layers.parameters import ParameterOptions
from lamina.layers.subgraph import Subgraph
from lamina.layers.topology import STATE, error_context
from lamina.layers.wrappers import Frozen, name_of, unwrap, unwrapped
from lamina.network.blueprint import Blueprint
from lamina.network.folding import add_adapters, folded
from lamina.network.network import Network
from lamina.network.progress import Progress
from lamina.network.scaling import inherited, label_kind
from lamina.network.slots import Slot, table
from lamina.parts import fields


def freeze(network: Network, which: Iterable[Any], backprop: bool) -> Network:
    def frozen(layer: Layer) -> Layer:
        if isinstance(layer, Frozen):
            return layer.with_fields(backprop=backprop)
        return Frozen(layer, backprop)

    layers = {node.name: frozen(node.layer) for node in network.blueprint.find_all(which)}
    return _edited(network, entries=network.blueprint.entries_with(layers))


def unfreeze(network: Network, which: Iterable[Any]) -> Network:
    def unfrozen(layer: Layer) -> Layer:
        return unwrap(layer) if isinstance(layer, Frozen | Adapted) else layer

    layers = {n.name: throughout(n.layer, unfrozen) for n in network.blueprint.find_all(which)}
    return _edited(network, entries=network.blueprint.entries_with(layers))


def with_adapters(network: Network, which: Iterable[Any], rank: int) -> Network:
    """Layers without parameters stay as they are, so that `Shared` ones train their target's."""
    network, layers = folded(network), dict[str, Layer]()
    blueprint = network.blueprint
    for node in blueprint.find_all(which):
        slots, layer = blueprint.slots_of(node), node.layer
        if any(is_adaptable(slot.param) for slot in slots):
            layers[node.name] = Adapted(unwrap(layer) if isinstance(layer, Frozen) else layer, rank)
        elif slots and not blueprint.is_frozen(node):
            layers[node.name] = Frozen(layer)
    if not any(isinstance(layer, Adapted) for layer in layers.values()):
        raise ConfigError("None of these layers has a weight matrix to adapt. Choose others.")
    return _edited(network, entries=blueprint.entries_with(layers))


def replace(network: Network, which: Any, given: Any) -> Network:
    blueprint = network.blueprint
    node = blueprint.find(which)
    with error_context(node.label):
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
        for key, (one, *sources) in blueprint.entries_with({node.name: layer}).items()
    }
    old, new = unwrapped(node.layer)[-1], unwrapped(layer)[-1]
    alike = (
        type(old) is type(new) and not isinstance(new, Subgraph) and new.init in (None, old.init)
    )
    origins = {name: node.name if alike else ""}
    return _edited(network, origins, entries=entries, outputs=map(renamed, blueprint.outputs))


def cut(network: Network, after: Any) -> Network:
    blueprint = network.blueprint
    last = blueprint.find(after).name
    kept = {last}
    for node in reversed(blueprint.nodes):
        if node.name in kept:
            kept.update(node.source_names)
            kept.update(name for one in within(node.layer) for name in one.borrows_from)
    return _edited(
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
    return _edited(network, entries=entries, outputs=[last])


def rewire(
    network: Network, inputs: Mapping[str, Any], entries: Mapping[str, Any], outputs: Iterable[str]
) -> Network:
    """Another graph, in which the layers that keep their names keep their weights."""
    return _edited(network, inputs=inputs, entries=entries, outputs=outputs)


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

    layers = {node.name: throughout(node.layer, without) for node in blueprint.nodes}
    changed = blueprint.options.with_fields(**{**cleared, **options})
    new = _edited(network, entries=blueprint.entries_with(layers), options=changed)
    if options.keys() <= {"backend", "precision", "cache", "workspace"}:
        new.run = network.run  # These change how the run goes on, and not where it stands.
    return new


def _edited(old: Network, origins: Mapping[str, str] | None = None, **changes: Any) -> Network:
    """The network of the changed blueprint. `origins` names the node that a new one replaces."""
    before, origins = old.blueprint, origins or {}
    blueprint = before.changed(**changes)
    label_sources = _label_sources(before, blueprint)
    normalizer = inherited(before, blueprint, label_sources)
    if normalizer != blueprint.options.normalizer:
        blueprint = blueprint.changed(options=blueprint.options.with_fields(normalizer=normalizer))
    new = Network(blueprint, zeros(blueprint.size, blueprint.options.dtype), shared=False)
    new.metadata, new.schema = copy.deepcopy(old.metadata), old.schema
    new.attachments = dict(old.attachments)
    if old.schema is not None and not len(label_sources) == len(before.outputs) == len(
        blueprint.outputs
    ):
        new.schema = old.schema.with_fields(classes=None, targets=None)
    if isinstance(new.schema, TextSchema) and len(blueprint.inputs) == 1:
        new.schema = new.schema.with_fields(segments=False, separate=False)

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
        for slot in blueprint.slots:
            source = sources.get(slot)
            values = source.view(old.params) if source else slot.first_values(blueprint.seed)
            slot.view(new.params)[...] = values
        add_adapters(table(before.slots, old.params), sources, new.params)
        _carry(old.progress, new.progress, blueprint.slots, sources)
        for name in old.pretraining.keys() & set(blueprint.pretrainable) - set(origins):
            node = blueprint.by_name[name]
            _carry(
                old.pretraining[name], new.pretraining_of(node), blueprint.slots_of(node), sources
            )
    return new


def _label_sources(before: Blueprint, after: Blueprint) -> dict[str, str]:
    """The old output whose labels each new one takes, where there is one."""
    single = len(before.outputs) == len(after.outputs) == 1
    pairs = {name: before.outputs[0] if single else name for name in after.outputs}
    return {
        new: old
        for new, old in pairs.items()
        if old in before.outputs
        and before.shapes[old] == after.shapes[new]
        and label_kind(before, old) == label_kind(after, new)
    }


def _carry(
    old: Progress, new: Progress, slots: Iterable[Slot], sources: Mapping[Slot, Slot]
) -> None:
    """State is kept where the kind of updater is. If it is nowhere, training starts afresh."""
    missed = {}
    for slot in (slot for slot in slots if not slot.is_statistic):
        source, updates = sources.get(slot), 0
        if source and type(slot.updater) is type(source.updater):
            state = old.of(source)
            # Zeros over zeros would only make a frozen layer's state take memory.
            if state.any() or (old.iteration and new.of(slot).any()):
                new.of(slot)[...] = state
            new.iteration, new.epoch = old.iteration, old.epoch
            # Older files and DL4J's do not say how long a layer has been frozen.
            untrained = source.param.frozen and state.size and not state.any()
            updates = 0 if untrained else old.updates_of(source)
        missed[slot.full_key] = old.iteration - updates
    new.missed = {key: count for key, count in missed.items() if count and new.iteration}
