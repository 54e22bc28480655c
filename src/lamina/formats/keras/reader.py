"""From a Keras file to a network."""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from lamina.backends.base import zeros
from lamina.errors import FormatError, LaminaError
from lamina.extras import MissingExtraError
from lamina.formats import limits
from lamina.formats.dl4j.links import Inexpressible
from lamina.formats.dl4j.missing import MissingUpdater
from lamina.formats.keras import compiled, converting, storage, weights
from lamina.formats.keras.config import Config, Findings
from lamina.formats.keras.draft import Draft, Step
from lamina.formats.keras.structure import KerasLayer, Parser
from lamina.formats.options import ReadOptions
from lamina.layers.signal import ExampleShape
from lamina.layers.topology import CHAIN_INPUT
from lamina.network import inputs
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.network.options import Options
from lamina.network.slots import Slot
from lamina.nn.updaters import AdaGrad, Adam, RmsProp, Updater

_MOST_LISTED = 30


def read(path: Path, options: ReadOptions) -> Network:
    """The network in a `.keras` or `.h5` file."""
    with _explained(path):
        stored = storage.read(path)
        findings = _findings(stored, options)
        model = Parser(findings.version[0], stored.zipped).parse(stored.model)
        with limits.declaring("it"):
            draft, outputs = converting.convert(model, findings)
            if not findings.problems:
                keys = _output_keys(model)
                ends = compiled.add_losses(draft, outputs, keys, stored.compiled, findings)
                findings.problems += draft.unknown_results(ends)
        if findings.problems:
            listed = _listed(findings.problems, "\n- ")
            raise FormatError(f"Lamina cannot compute this Keras model:\n- {listed}")
        arrays = weights.find(model, stored)
        for layer in list(arrays):
            if layer.step and layer.step.from_weights:
                layer.step.layer = layer.step.from_weights(arrays.pop(layer))
        optimizer = _optimizer(model, stored, findings)
        with limits.declaring("it"):
            blueprint = _blueprint(model, draft, ends, optimizer.options)
        network = _with_weights(blueprint, arrays)
        _restore_state(network, model, arrays, stored, optimizer, findings)
    for message in dict.fromkeys(findings.warnings):
        warnings.warn(f"{path}: {message}", stacklevel=5)
    return network


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except MissingExtraError:
        raise
    except LaminaError as error:
        raise FormatError(f"{path}: {str(error).rstrip('.')}.") from error.__cause__
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(
            f"{path} is damaged, or not laid out as Keras saves a model ({error!r:.200})."
        ) from error


def _listed(items: Sequence[str], separator: str) -> str:
    items = list(dict.fromkeys(items))
    more = [f"and {len(items) - _MOST_LISTED} more"] * (len(items) > _MOST_LISTED)
    return separator.join(items[:_MOST_LISTED] + more)


def _findings(stored: storage.Stored, options: ReadOptions) -> Findings:
    version = tuple(map(int, re.findall(r"\d+", stored.version)[:3])) or (2,)
    theano = stored.content.texts.get("backend") == "theano"
    if version < (2,):  # It names no backend, but TensorFlow ends the names of weights with ":0".
        theano = not any(path.endswith(":0") for path in stored.content.arrays)
    return Findings(version, "tf" in stored.version or version >= (2, 4), theano, options.custom)


def _output_keys(model: KerasLayer) -> list[str]:
    keys: list[str] = []
    for one in model.outputs:
        repeats = sum(other.layer == one.layer for other in model.outputs[: len(keys)])
        keys.append(f"{one.layer}_{repeats}" if repeats else one.layer)
    return model.output_keys if model.output_keys and len(model.output_keys) == len(keys) else keys


def _described_optimizer(stored: storage.Stored) -> Any:
    given = stored.compiled or {}
    return given.get("optimizer_config") or given.get("optimizer")


def _optimizer(model: KerasLayer, stored: storage.Stored, findings: Findings) -> compiled.Optimizer:
    """If anything would make training differ from Keras's, an updater that refuses to run."""
    found, trained = compiled.Optimizer({}), [w for w in weights.weights_of(model) if w.trained]
    if described := _described_optimizer(stored):
        has_gains = any(one.variable.key in ("gamma", "beta") for one in trained)
        try:
            found = compiled.optimizer(described, findings, has_gains)
        except ValueError as error:
            findings.untrainable.append(str(error).rstrip("."))
    penalized = (one.layer.config.get(f"{one.variable.name}_regularizer", None) for one in trained)
    if found.options.get("gradient_normalization") and any(penalized):
        findings.untrainable.append("clipping that includes the regularisers' gradients")
    if not findings.untrainable:
        return found
    reason = (
        f"Lamina has no counterpart of {_listed(findings.untrainable, ', ')}. To train without "
        "that, choose an updater, as in lm.load(path, updater=lm.Adam())."
    )
    findings.warnings.append(f"It predicts as in Keras, but would not train so. {reason}")
    refusing = MissingUpdater(reason, _for_dl4j(found.options.get("updater") or Adam()))
    return compiled.Optimizer(found.options | {"updater": refusing})


def _for_dl4j(updater: Updater) -> str:
    """What a DL4J file gets in the place of the updater that refuses."""
    from lamina.formats.dl4j.tables.updaters import UPDATERS

    try:
        return json.dumps(UPDATERS.write(updater))
    except Inexpressible:
        return ""


def _input(shape: ExampleShape) -> inputs.Input:
    first = shape.channels_first
    if shape.series and len(shape) == 1:
        return inputs.Tokens(shape[0])
    if shape.series:
        return inputs.Series(_input(ExampleShape(shape[1:])), shape[0], channels_first=first)
    kind = {1: inputs.Vector, 3: inputs.Image, 4: inputs.Volume}[len(shape)]
    return inputs.Input.of(kind(*shape, channels_first=first))


def _blueprint(
    model: KerasLayer, draft: Draft, ends: Sequence[Step], options: dict[str, Any]
) -> Blueprint:
    double = any(converting.dtype_of(one) == "float64" for one in model.within() if one.variables)
    settings = Options(**options, dtype="float64" if double else "float32", align_series=False)
    entries, entry = draft.entries(ends), draft.inputs[0]
    limits.check_limit("it", len(entries), limits.MAX_LAYERS, "layers")
    chain = [(name,) for name in (entry.name, *entries)][:-1] == [e[1:] for e in entries.values()]
    if model.kind == "Sequential" and chain and CHAIN_INPUT not in entries:
        layers = [layer.with_fields(name=name) for name, (layer, _) in entries.items()]
        return Blueprint.of_chain(layers, _input(entry.shape), settings)
    types = {step.name: _input(step.shape) for step in draft.inputs}
    return Blueprint(types, entries, [step.name for step in ends], settings)


def _placed(
    weight: weights.Weight, array: np.ndarray, slots: dict[str, Slot]
) -> list[tuple[Slot, np.ndarray]]:
    """The parameters that an array of a Keras variable's shape is for, each with its values."""
    assert weight.layer.step is not None
    try:
        parts = weight.variable.converted(array).items()
        keyed = ((weight.layer.step.full_key(key), values) for key, values in parts)
        found = [(slots[key], values) for key, values in keyed if key]
        if all(slot.param.shape == values.shape for slot, values in found):
            return found
    except (IndexError, ValueError):
        pass
    raise FormatError(
        f"its {weight.variable.name} of {weight.layer.label} has shape {array.shape}, which does "
        "not fit that layer and its input."
    )


def _with_weights(blueprint: Blueprint, arrays: weights.Arrays) -> Network:
    limits.check_limit("it", blueprint.size, limits.MAX_PARAMETERS, "parameters")
    slots = {slot.full_key: slot for slot in blueprint.slots}
    placed = {
        slot: values
        for layer, own in arrays.items()
        for place, array in enumerate(own)
        for slot, values in _placed(weights.Weight(layer, place), array, slots)
    }
    params = zeros(blueprint.size, blueprint.options.dtype)
    for slot in blueprint.slots:
        slot.view(params)[...] = placed[slot] if slot in placed else slot.first_values(0)
    return Network(blueprint, params, shared=False)


def _restore_state(
    network: Network,
    model: KerasLayer,
    arrays: weights.Arrays,
    stored: storage.Stored,
    optimizer: compiled.Optimizer,
    findings: Findings,
) -> None:
    updater, progress = optimizer.options.get("updater"), network.progress
    if updater is None or isinstance(updater, MissingUpdater):
        return
    if isinstance(updater, AdaGrad | RmsProp):
        config = Config(_described_optimizer(stored))
        usual = 0.1 if isinstance(updater, AdaGrad) and not config.json else 0.0
        progress.state[...] = config.get("initial_accumulator_value", usual)
    count, state = weights.optimizer_state(stored)
    planes = len(updater.initial_state())
    if planes and not state:
        return
    trained = [one for one in weights.weights_of(model) if one.trained]
    for order in (trained, weights.sorted_by_name(trained, arrays, stored)):
        with suppress(FormatError, ValueError):
            progress.state[...] = _laid_out(network, order, state, planes, optimizer.paired)
            progress.iteration = count
            return
    findings.warnings.append(
        "Its optimiser's state does not fit the weights that are trained, so training starts with "
        "a fresh one."
    )


def _laid_out(
    network: Network,
    trained: Sequence[weights.Weight],
    arrays: Sequence[np.ndarray],
    planes: int,
    paired: bool,
) -> np.ndarray:
    """The updater's state, or an error if the arrays are not that of these weights."""
    slots, size = {slot.full_key: slot for slot in network.blueprint.slots}, len(trained)
    state: np.ndarray = np.zeros_like(network.progress.state)
    for plane in range(planes):
        in_pairs = paired and planes > 1 and plane < 2
        own = arrays[plane : 2 * size : 2] if in_pairs else arrays[plane * size :][:size]
        for weight, array in zip(trained, own, strict=True):
            for slot, values in _placed(weight, array, slots):
                slot.view(state[plane])[...] = values
    if len(arrays) % max(size, 1) or not np.isfinite(state).all():
        raise ValueError
    return state
