"""From a DL4J model file to a network."""

import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.normalizers import Normalizer
from lamina.errors import ConfigError, FormatError
from lamina.formats import limits
from lamina.formats.dl4j import archive, legacy, state
from lamina.formats.dl4j.arranging import arrange
from lamina.formats.dl4j.inputs import infer_inputs
from lamina.formats.dl4j.missing import MissingUpdater, request
from lamina.formats.dl4j.normalizers import read_normalizer
from lamina.formats.dl4j.source import Json, Reading, Source
from lamina.formats.dl4j.steps import Steps, blaming, read_steps
from lamina.layers.wrappers import Frozen, unwrapped
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.network.options import Options
from lamina.network.progress import zeros
from lamina.network.slots import Slot
from lamina.nn.updaters import AdaDelta, MomentUpdater, Updater

# No bytes vouch for the size that a configuration alone declares. VGG-19 has 144 million.
MAX_BARE_PARAMETERS = 200_000_000


def read(path: Path, custom: Mapping[str, Any]) -> Network:
    """The network in a model zip or a bare configuration."""
    with archive.opened(path) as model:
        document, reading = model.configuration(), Reading(custom, model.release())
        top = Source(document, reading)
        normalizer = _normalizer(model, reading)
        with blaming(str(path)), np.errstate(over="raise"):
            legacy.upgrade(top.json, reading)
            with limits.declaring("it"):
                steps = read_steps(top)
                if reading.missing:
                    raise FormatError(request(reading.missing | reading.missing_for_training))
                blueprint = _blueprint(top, steps, normalizer)
            counts = _count(top, "iterationCount"), _count(top, "epochCount")
            if model.is_bare:
                limits.check_limit("it", blueprint.size, MAX_BARE_PARAMETERS, "parameters")
                network = Network(blueprint)
        if not model.is_bare:
            network = _with_weights(model, blueprint, steps)
        network.progress.iteration, network.progress.epoch = counts
        _restore_state(model, network, top)
        if left_out := model.java_serialised():
            reading.warn(f"Java objects are never interpreted, so these are left out: {left_out}.")
    if reading.missing_for_training:
        reading.warn(
            f"It predicts, but cannot be trained yet. {request(reading.missing_for_training)}"
        )
    for message in reading.warnings:
        warnings.warn(f"{path}: {message}", stacklevel=4)
    return network


def _count(top: Source, key: str) -> int:
    if not isinstance(count := top.get(key, 0), int) or not 0 <= count < 2**31:
        raise FormatError(f"its {key} cannot be {count!r:.40}.")
    return count


def _blueprint(top: Source, steps: Steps, normalizer: Normalizer | None) -> Blueprint:
    inputs = infer_inputs(steps, normalizer)
    entries = arrange(steps, inputs)
    options: Json = _options(top, steps) | {"normalizer": normalizer}
    if unsupported := _unsupported_training(steps):
        top.reading.warn(f"It predicts, but cannot be trained yet. {unsupported.reason}")
        entries = {
            name: (_with_updater(layer, unsupported), *rest)
            for name, (layer, *rest) in entries.items()
        }
    if steps.chain:
        entries = {
            name: (layer if name.isdigit() else layer.with_fields(name=name), *sources)
            for name, (layer, *sources) in entries.items()
        }
    blueprint = Blueprint(inputs, entries, steps.outputs, Options(**options), steps.chain)
    if [node.name for node in blueprint.nodes] != list(entries):
        raise FormatError("its stored order puts a vertex before one that it reads.")
    limits.check_limit("it", blueprint.size, limits.MAX_PARAMETERS, "parameters")
    return blueprint


def _options(top: Source, steps: Steps) -> Json:
    conf = next((step.conf for step in steps.steps if step.conf), Source({}, top.reading))
    truncated = top.choice("backpropType", {"Standard": False, "TruncatedBPTT": True}, "Standard")
    layers = (one for step in steps.steps for op in step.ops for one in unwrapped(op.layer))
    updaters = Counter(layer.updater for layer in layers if layer.updater)
    algorithm = conf.get("optimizationAlgo", "STOCHASTIC_GRADIENT_DESCENT")
    if algorithm != "STOCHASTIC_GRADIENT_DESCENT":
        top.reading.warn(
            f"It was trained by {algorithm!r:.40}, with a line search. Lamina takes its updater's "
            "steps as they are, so check the learning rate before training."
        )
    return {
        "seed": conf.get("seed", None),
        "dtype": "float64" if top.get("dataType", None) == "DOUBLE" else "float32",
        "truncate": top.get("tbpttFwdLength") if truncated else None,
        "reduction": "mean" if conf.get("miniBatch", True) else "sum",
        # Layers that are added later then train as most of the others do.
        "updater": next((updater for updater, _ in updaters.most_common(1)), None),
    }


def _unsupported_training(steps: Steps) -> MissingUpdater | None:
    if all(step.conf.get("minimize", True) for step in steps.steps if step.conf):
        return None
    reason = "It maximises its loss. Negate the loss, and choose an updater with with_options."
    return MissingUpdater(reason)


def _with_updater(layer: Any, updater: Updater) -> Any:
    if layer.updater is None:
        return layer.with_children(lambda inner: _with_updater(inner, updater))
    return layer.with_fields(updater=updater, bias_updater=None)


def _with_weights(model: archive.Archive, blueprint: Blueprint, steps: Steps) -> Network:
    stored = model.coefficients(blueprint.size)
    # The stored values decide the type, whatever the configuration says.
    dtype = "float64" if stored.itemsize == 8 else "float32"
    if stored.size and dtype != blueprint.options.dtype:
        blueprint = blueprint.changed(options=blueprint.options.with_fields(dtype=dtype))
    params = zeros(blueprint.size, blueprint.options.dtype)
    with np.errstate(invalid="ignore"):
        params[:] = stored
    del stored
    for step in steps.steps:
        if any(layer.get("useLogStd", False) for layer in step.nested()):
            for slot in blueprint.slots_of(blueprint.by_name[step.name]):
                if slot.key.endswith("var"):
                    with np.errstate(over="ignore"):
                        params[slot.span] = 100.0 ** params[slot.span].astype(np.float64)
    return Network(blueprint, params)


def _stored_updater(slot: Slot) -> Updater | None:
    stopped = any(
        isinstance(one, Frozen) and not one.backprop for one in unwrapped(slot.node.layer)
    )
    return None if slot.is_statistic or stopped else slot.updater


def _restore_state(model: archive.Archive, network: Network, top: Source) -> None:
    slots = network.blueprint.slots
    if archive.UPDATER_STATE not in model:
        return
    if any(isinstance(slot.updater, MissingUpdater) for slot in slots):
        top.reading.warn("Its updater's state is left out, since its layout is not known.")
        return
    merged = not top.get(legacy.STATE_PER_PARAMETER, False)
    order = list(state.stretches(slots, _stored_updater, merged))
    needed = sum(slot.size for slot, _ in order)
    found, vector = model.vector(archive.UPDATER_STATE, needed)
    if vector is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            state.scatter(vector, order, network.progress.state)
        if not any(_holds_negative_squares(slot, network) for slot in slots):
            return
        network.progress.state[:] = network.progress.fresh(slots, network.backend).state
    top.reading.warn(
        f"Its {archive.UPDATER_STATE} has {found:,} values that do not suit its updaters, "
        f"which need {needed:,}. Training starts with a fresh state."
    )


def _holds_negative_squares(slot: Slot, network: Network) -> bool:
    """A sign that the state was laid out in another way, which would turn training into NaN."""
    squared = isinstance(slot.updater, MomentUpdater | AdaDelta)
    return squared and bool((network.progress.of(slot)[1:] < 0).any())


def _normalizer(model: archive.Archive, reading: Reading) -> Normalizer | None:
    if archive.NORMALIZER not in model:
        return None
    with model.normalizer() as stream:
        try:
            normalizer = read_normalizer(stream)
        except ConfigError as error:
            raise FormatError(f"{stream.place} is damaged: {error!s:.300}") from None
    if normalizer is None:
        reading.warn(
            f"Its {archive.NORMALIZER} is a Java object, which is never interpreted, so it is left "
            "out. Scale the inputs as they were scaled in training."
        )
    return normalizer
