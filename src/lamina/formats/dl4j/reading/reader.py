"""From a DL4J model file to a network."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from lamina.backends.base import zeros
from lamina.data.normalizers import Normalizer
from lamina.errors import ConfigError, FormatError
from lamina.formats import limits
from lamina.formats.dl4j import archive, updater_state
from lamina.formats.dl4j.java_io import open_input
from lamina.formats.dl4j.json_object import Json, JsonObject, ReadContext
from lamina.formats.dl4j.missing import MissingUpdater, request
from lamina.formats.dl4j.normalizers import read_normalizer
from lamina.formats.dl4j.reading import legacy
from lamina.formats.dl4j.reading.arranging import arrange
from lamina.formats.dl4j.reading.inputs import infer_inputs
from lamina.formats.dl4j.reading.steps import StepGraph, error_context, read_steps
from lamina.formats.dl4j.releases import ReleaseRange, UncertainReleaseError
from lamina.formats.options import ReadOptions
from lamina.layers.wrappers import Frozen, unwrapped
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.network.options import Options
from lamina.network.slots import Slot
from lamina.nn.updaters import AdaDelta, MomentUpdater, Updater

# No stored bytes confirm the size that a configuration alone declares. VGG-19 has 144 million.
MAX_UNSTORED_PARAMETERS = 200_000_000


def read(path: Path, options: ReadOptions) -> Network:
    """The network in a model zip, or in a configuration alone."""
    stated = None if options.dl4j_version is None else ReleaseRange.stated(options.dl4j_version)
    with archive.open_archive(path) as model:
        document, params_rank = model.configuration(), model.params_rank()
        with error_context(str(path)):
            release = stated or ReleaseRange.inferred(document, params_rank)
        context = ReadContext(options.custom, release, has_weights=params_rank is not None)
        top = JsonObject(document, context)
        normalizer = _normalizer(model, context, options)
        with error_context(str(path)), np.errstate(over="raise"):
            legacy.upgrade(top.json, context)
            with limits.declaring("it"):
                steps = read_steps(top)
                if context.missing:
                    raise FormatError(request(context.missing | context.missing_for_training))
                blueprint = _blueprint(top, steps, normalizer)
            counts = _count(top, "iterationCount"), _count(top, "epochCount")
            if model.is_configuration_only:
                limits.check_limit("it", blueprint.size, MAX_UNSTORED_PARAMETERS, "parameters")
                network = Network(blueprint)
        if not model.is_configuration_only:
            network = _with_weights(model, blueprint, steps)
        network.progress.iteration, network.progress.epoch = counts
        if not _restore_state(model, network, top) and (updates := network.progress.iteration):
            # With a fresh state, Adam's bias correction starts again too.
            trained = (slot for slot in blueprint.slots if not slot.is_statistic)
            network.progress.missed = {slot.full_key: updates for slot in trained}
        network.attachments = model.extra_entries()
        if normalizer is None and archive.NORMALIZER in model and not options.normalizer_replaced:
            content = model.read(archive.NORMALIZER, archive.MAX_NORMALIZER_BYTES)
            network.attachments[archive.NORMALIZER] = content
        if left_out := model.obsolete_entries():
            context.warn(f"Java objects are never interpreted, so these are left out: {left_out}.")
    if context.missing_for_training:
        context.warn(
            f"It predicts, but cannot be trained yet. {request(context.missing_for_training)}"
        )
    for message in context.warnings:
        warnings.warn(f"{path}: {message}", stacklevel=5)
    return network


def _count(top: JsonObject, key: str) -> int:
    if not isinstance(count := top.get(key, 0), int) or not 0 <= count < 2**31:
        raise FormatError(f"its {key} cannot be {count!r:.40}.")
    return count


def _blueprint(top: JsonObject, steps: StepGraph, normalizer: Normalizer | None) -> Blueprint:
    inputs = infer_inputs(steps, normalizer)
    entries = arrange(steps, inputs)
    options: Json = _options(top, steps) | {"normalizer": normalizer}
    if unsupported := _unsupported_training(steps):
        top.context.warn(f"It predicts, but cannot be trained yet. {unsupported.reason}")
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


def _options(top: JsonObject, steps: StepGraph) -> Json:
    conf = next((step.conf for step in steps.steps if step.conf), JsonObject({}, top.context))
    truncated = top.choice("backpropType", {"Standard": False, "TruncatedBPTT": True}, "Standard")
    layers = (one for step in steps.steps for op in step.ops for one in unwrapped(op.layer))
    updaters = Counter(layer.updater for layer in layers if layer.updater)
    algorithm = conf.get("optimizationAlgo", "STOCHASTIC_GRADIENT_DESCENT")
    if algorithm != "STOCHASTIC_GRADIENT_DESCENT":
        top.context.warn(
            f"It was trained by {algorithm!r:.40}, with a line search. Lamina takes its updater's "
            "steps as they are, so check the learning rate before training."
        )
    return {
        "seed": conf.get("seed", None),
        "dtype": "float64" if top.get("dataType", None) == "DOUBLE" else "float32",
        "truncate": top.get("tbpttFwdLength") if truncated else None,
        "align_series": False,
        "reduction": "mean" if conf.get("miniBatch", True) else "sum",
        # Layers that are added later then train as most of the others do.
        "updater": next((updater for updater, _ in updaters.most_common(1)), None),
    }


def _unsupported_training(steps: StepGraph) -> MissingUpdater | None:
    if all(step.conf.get("minimize", True) for step in steps.steps if step.conf):
        return None
    reason = "It maximises its loss. Negate the loss, and choose an updater with with_options."
    return MissingUpdater(reason)


def _with_updater(layer: Any, updater: Updater) -> Any:
    if layer.updater is None:
        return layer.with_children(lambda inner: _with_updater(inner, updater))
    return layer.with_fields(updater=updater, bias_updater=None)


def _with_weights(model: archive.Archive, blueprint: Blueprint, steps: StepGraph) -> Network:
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


def _restore_state(model: archive.Archive, network: Network, top: JsonObject) -> bool:
    """Whether the file has an updater's state that could be used."""
    slots = network.blueprint.slots
    if archive.UPDATER_STATE not in model:
        return False
    if any(isinstance(slot.updater, MissingUpdater) for slot in slots):
        top.context.warn("Its updater's state is left out, since its layout is not known.")
        return False
    merged = not top.get(legacy.STATE_PER_PARAMETER, False)
    order = list(updater_state.storage_order(slots, _stored_updater, merged))
    needed = sum(slot.size for slot, _ in order)
    found, vector = model.vector(archive.UPDATER_STATE, needed)
    if vector is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            updater_state.scatter(vector, order, network.progress.state)
        finite = np.isfinite(network.progress.state).all()
        if finite and not any(_holds_negative_squares(slot, network) for slot in slots):
            return True
        network.progress.state[:] = network.progress.fresh(slots, network.backend).state
    top.context.warn(
        f"Its {archive.UPDATER_STATE} has {found:,} values that do not suit its updaters, "
        f"which need {needed:,}. Training starts with a fresh state."
    )
    return False


def _holds_negative_squares(slot: Slot, network: Network) -> bool:
    """A sign that the state was laid out in another way, which would turn training into NaN."""
    squared = isinstance(slot.updater, MomentUpdater | AdaDelta)
    return squared and bool((network.progress.of(slot)[1:] < 0).any())


def _normalizer(
    model: archive.Archive, context: ReadContext, options: ReadOptions
) -> Normalizer | None:
    """The normalizer in the file that the user named, or else in the model's zip."""
    path = options.normalizer_file
    if path is None and archive.NORMALIZER not in model:
        return None
    # One that is about to be replaced only tells the input's width, whatever its release.
    release = ReleaseRange.stated("M2.1") if options.normalizer_replaced else context.release
    with model.normalizer() if path is None else open_input(Path(path)) as stream:
        limits.check_limit(stream.place, stream.remaining, archive.MAX_NORMALIZER_BYTES, "bytes")
        try:
            normalizer = read_normalizer(stream, release)
        except UncertainReleaseError as error:
            raise FormatError(f"{stream.place}: {error}") from None
        except ConfigError as error:
            raise FormatError(f"{stream.place} is damaged: {error!s:.300}") from None
    if normalizer is None and path is not None:
        raise FormatError(
            f"{path} is a Java object, which Lamina never interprets. In Java, save one of DL4J's "
            "own normalizers with NormalizerSerializer."
        )
    if normalizer is None and not options.normalizer_replaced:
        context.warn(
            f"Its {archive.NORMALIZER} is a Java object, which is never interpreted, so it is not "
            "applied. Scale the inputs as they were scaled in training."
        )
    return normalizer
