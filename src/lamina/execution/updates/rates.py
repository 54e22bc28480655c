"""Changing learning rates in place."""

from collections.abc import Sequence
from typing import Any

from lamina.errors import ConfigError
from lamina.execution.compiler import compiler_of
from lamina.execution.updates.trainer import trainers_of
from lamina.execution.updates.update import bind_rates, extent, segments_of
from lamina.layers.base import Layer, throughout
from lamina.layers.parameters import ParameterOptions
from lamina.layers.subgraph import Subgraph
from lamina.layers.topology import Node, error_context
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.nn.schedules import CountedSchedule, Fixed, Schedule

_UPDATERS = ("updater", "bias_updater")


def set_learning_rate(network: Network, rate: Any, which: Sequence[Any]) -> None:
    """Plans are kept, unless the change splits or joins the passes of the update."""
    before = network.blueprint
    with error_context("learning rate"):
        schedule = Schedule.of(rate)
    nodes = [node for node in before.find_all(which) if before.slots_of(node)]
    updaters = [slot.updater for node in nodes for slot in before.slots_of(node)]
    if not any("learning_rate" in updater.schedules() for updater in updaters):
        raise ConfigError(f"There is no learning rate to set: the updaters are {updaters[:1]}.")

    def with_rate(options: Any) -> Any:
        changes = {
            name: updater.with_fields(learning_rate=schedule)
            for name in _UPDATERS
            if (updater := getattr(options, name)) and "learning_rate" in updater.schedules()
        }
        return options.with_fields(**changes) if changes else options

    shared = before.options.with_fields(updater=before.options.updater or "adam")
    layers = {
        node.name: throughout(
            _with_own_updaters(before, node, shared if which else None), with_rate
        )
        for node in nodes
    }
    options = before.options if which else with_rate(shared)
    blueprint = before.changed(entries=before.entries_with(layers), options=options)
    with network.lock:
        trainers = trainers_of(network)
        old = [segment for one in trainers for segment in one.update.segments]
        new = [s for one in trainers for s in segments_of(one.task.slots(blueprint), one.progress)]
        if list(map(extent, new)) != list(map(extent, old)):
            network.adopt(blueprint)
            return
        network.blueprint = blueprint
        for trainer in trainers:
            trainer.slots = trainer.task.slots(blueprint)
        for segment in new:
            bind_rates(segment, compiler_of(network).scalars)


def changed_rates(before: Blueprint, after: Blueprint) -> dict[str, Schedule]:
    """By layer, the learning rates that differ, apart from those that are users' own code."""
    changed = {}
    for old, new in zip(before.slots, after.slots, strict=True) if after is not before else ():
        rate = new.updater.schedules().get("learning_rate")
        savable = isinstance(rate, Fixed | CountedSchedule) and rate.built_in
        if rate and savable and rate != old.updater.schedules().get("learning_rate"):
            changed[new.node.name] = rate
    return changed


def _with_own_updaters(blueprint: Blueprint, node: Node, shared: ParameterOptions | None) -> Layer:
    """The node's layer, stating the updaters that it takes from nested networks or `shared`."""
    slots = blueprint.slots_of(node)
    unstated = [name for name in _UPDATERS if any(name not in s.param.options for s in slots)]

    def stating(layer: Layer, updaters: dict[str, Any]) -> Layer:
        new = {name: one for name, one in updaters.items() if one and not getattr(layer, name)}
        return layer.with_fields(**new) if new else layer

    def nested(layer: Layer) -> Layer:
        defaults = (layer.defaults or {}) if isinstance(layer, Subgraph) else {}
        open_ = [name for name in unstated if not getattr(blueprint.options, name)]
        return stating(layer, {name: defaults.get(name) for name in open_})

    layer = throughout(node.layer, nested)
    return stating(layer, {name: getattr(shared, name, None) for name in unstated})
