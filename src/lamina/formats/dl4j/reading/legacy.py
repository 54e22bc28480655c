"""The one place that knows old spellings. `upgrade` gives a configuration DL4J 1.0.0-M2.1's form.

With no version in a file, each field is recognised for itself. Old class names lack packages.
"""

from collections.abc import Callable, Iterable
from typing import Any

from lamina.formats.dl4j.json_object import TAG, Json, ReadContext, is_set, short_name
from lamina.formats.dl4j.tables.functions import ACTIVATIONS, LOSSES, RECONSTRUCTIONS
from lamina.formats.dl4j.tables.randomness import DISTRIBUTIONS, INITIALIZERS
from lamina.formats.dl4j.tables.spatial import KERNEL_FIRST, PATCHES_BY_COLUMN

# What the upgrade adds for a fact that M2.1's own form has no key for.
STATE_PER_PARAMETER = "#statePerParameter"

_LAYERS = {
    "dense": "DenseLayer",
    "output": "OutputLayer",
    "rnnoutput": "RnnOutputLayer",
    "loss": "LossLayer",
    "convolution": "ConvolutionLayer",
    "Convolution2D": "ConvolutionLayer",
    "convolution1d": "Convolution1DLayer",
    "Convolution1D": "Convolution1DLayer",
    "subsampling": "SubsamplingLayer",
    "Pooling2D": "SubsamplingLayer",
    "subsampling1d": "Subsampling1DLayer",
    "Pooling1D": "Subsampling1DLayer",
    "batchNormalization": "BatchNormalization",
    "localResponseNormalization": "LocalResponseNormalization",
    "embedding": "EmbeddingLayer",
    "activation": "ActivationLayer",
    "dropout": "DropoutLayer",
    "autoEncoder": "AutoEncoder",
    "gravesLSTM": "GravesLSTM",
    "gravesBidirectionalLSTM": "GravesBidirectionalLSTM",
    "GlobalPooling": "GlobalPoolingLayer",
    "zeroPadding": "ZeroPaddingLayer",
    "zeroPadding1d": "ZeroPadding1DLayer",
    "ElementWiseMult": "ElementWiseMultiplicationLayer",
}
_PREPROCESSORS = {
    name: f"{name[0].upper()}{name[1:]}PreProcessor"
    for name in (
        *("cnnToFeedForward", "feedForwardToCnn", "rnnToFeedForward", "feedForwardToRnn"),
        *("cnnToRnn", "rnnToCnn", "composableInput"),
    )
}
_LOSSES = {
    "XENT": "BinaryXENT",
    "SQUARED_LOSS": "L2",
    "EXPLL": "Poisson",
    "KL_DIVERGENCE": "KLD",
    "RECONSTRUCTION_CROSSENTROPY": "KLD",
    "MEAN_ABSOLUTE_ERROR": "MAE",
    "MEAN_ABSOLUTE_PERCENTAGE_ERROR": "MAPE",
    "MEAN_SQUARED_LOGARITHMIC_ERROR": "MSLE",
}
_HIDDEN_UNITS = {
    "BINARY": "sigmoid",
    "RECTIFIED": "relu",
    "SOFTMAX": "softmax",
    "IDENTITY": "identity",
    "GAUSSIAN": "identity",
}
_RATE = {"learningRate": "learningRate"}
_ADAM = _RATE | {"beta1": "adamMeanDecay", "beta2": "adamVarDecay", "epsilon": "epsilon"}
# An updater's old name: its class, and the layer's key for each of its own.
_UPDATERS: dict[str, tuple[str, dict[str, str]]] = {
    "SGD": ("Sgd", _RATE),
    "NESTEROVS": ("Nesterovs", _RATE | {"momentum": "momentum"}),
    "ADAM": ("Adam", _ADAM),
    "ADAMAX": ("AdaMax", _ADAM),
    "NADAM": ("Nadam", _ADAM),
    "ADAGRAD": ("AdaGrad", _RATE | {"epsilon": "epsilon"}),
    "RMSPROP": ("RmsProp", _RATE | {"rmsDecay": "rmsDecay", "epsilon": "epsilon"}),
    "ADADELTA": ("AdaDelta", {"rho": "rho", "epsilon": "epsilon"}),
    "NONE": ("NoOp", {}),
}
# A learning-rate policy: its schedule, and the conf's key for each of that one's.
_POLICIES = {
    "Exponential": ("ExponentialSchedule", {"gamma": "lrPolicyDecayRate"}),
    "Inverse": ("InverseSchedule", {"gamma": "lrPolicyDecayRate", "power": "lrPolicyPower"}),
    "Step": ("StepSchedule", {"decayRate": "lrPolicyDecayRate", "step": "lrPolicySteps"}),
}
# An old penalty: the class that M2.1 reads it as, and its key for the coefficient.
_PENALTIES = {"l1": ("L1Regularization", "l1"), "l2": ("WeightDecay", "coeff")}
_FLAT_UPDATER_KEYS = (
    *("learningRate", "biasLearningRate", "learningRateSchedule", "momentum", "momentumSchedule"),
    *("rho", "rmsDecay", "adamMeanDecay", "adamVarDecay", "epsilon"),
)
_ACTIVATION_KEYS = ("activationFn", "gateActivationFn", "pzxActivationFn")
_LOSS_KEYS = ("lossFn", "lossPositionScale", "lossClassPredictions")
_INNER_KEYS = ("layer", "underlying", "fwd", "bwd")


def upgrade(document: Json, context: ReadContext) -> None:
    """Rewrite a configuration in place."""
    confs = list(document.get("confs") or ())
    _each(document.get("inputPreProcessors") or {}, _preprocessor)
    _each(document.get("vertices") or {}, lambda vertex: _vertex(vertex, confs))
    for conf in confs:
        if is_set(conf.get("layer")):
            layer = _tagged(conf["layer"], _LAYERS)
            document[STATE_PER_PARAMETER] = isinstance(_innermost(layer).get("updater"), str) and (
                not _innermost(layer).get("iupdater")
            )
            conf["layer"] = _layer(layer, conf, context)
            # Only an unwrapped layer goes by its list of variables.
            if "var" in (conf.get("variables") or ()) and "useLogStd" in layer:
                layer["useLogStd"] = False
            elif "log10stdev" in (conf.get("variables") or ()) and "decay" in layer:
                layer["useLogStd"] = True


def _innermost(layer: Json) -> Json:
    inner = next((layer[key] for key in _INNER_KEYS if layer.get(key)), None)
    return layer if inner is None else _innermost(_tagged(inner, _LAYERS))


def _each(objects: Json, change: Callable[[Any], Any]) -> None:
    objects.update({key: change(value) for key, value in objects.items()})


def _apply(parent: Json, keys: Iterable[str], change: Callable[[Any], Any]) -> None:
    parent.update({key: change(parent[key]) for key in keys if is_set(parent.get(key))})


def _tagged(value: Any, names: dict[str, str]) -> Json:
    """An object that names its class as `{name: fields}` or as a name alone, with a tag instead."""
    if isinstance(value, str):
        value = {value: {}}
    if TAG not in value and len(value) == 1:
        ((name, fields),) = value.items()
        return {TAG: names.get(name) or names.get(_plain(name), name), **fields}
    if str(value.get(TAG)).startswith("org.deeplearning4j.nn.conf.layers."):
        value[TAG] = names.get(short_name(value[TAG]), value[TAG])
    return dict(value)


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _spellings(classes: Iterable[Any], *affixes: str) -> dict[str, str]:
    """Classes by their old names, which lack an affix and vary in letter case."""
    return {_plain(e.java.replace(affix, "")): e.java for e in classes for affix in affixes}


_ACTIVATION_NAMES = _spellings(ACTIVATIONS, "Activation") | {"leakyrelu": "ActivationLReLU"}
_LOSS_NAMES = _spellings(LOSSES, "Loss") | {old: f"Loss{new}" for old, new in _LOSSES.items()}
_DISTRIBUTION_NAMES = _spellings(DISTRIBUTIONS, "Distribution")
_INITIALIZER_NAMES = _spellings(INITIALIZERS, "WeightInit") | {
    "lecunnormal": "WeightInitNormal",
    "xavierfanin": "WeightInitNormal",
}
_RECONSTRUCTION_NAMES = _spellings(RECONSTRUCTIONS, "ReconstructionDistribution") | {
    "losswrapper": "LossFunctionWrapper"
}


def _activation(value: Any) -> Json:
    return _tagged(value, _ACTIVATION_NAMES)


def _loss(value: Any) -> Json:
    loss = _tagged(value, _LOSS_NAMES)
    if short_name(loss.get(TAG, "")) in _LOSS_NAMES.values():
        loss.pop("configProperties", None)
        loss.pop("numOutputs", None)
    return loss


def _distribution(value: Json) -> Json:
    if "type" in value:
        return {TAG if key == "type" else key: field for key, field in value.items()}
    return _tagged(value, _DISTRIBUTION_NAMES)


def _reconstruction(value: Json) -> Json:
    part = _tagged(value, _RECONSTRUCTION_NAMES)
    _apply(part, ["activationFn"], _activation)
    _apply(part, ["lossFunction"], _loss)
    _apply(part, ["reconstructionDistributions"], lambda all: list(map(_reconstruction, all)))
    return part


def _preprocessor(value: Json) -> Json:
    step = _tagged(value, _PREPROCESSORS)
    _apply(step, ["inputPreProcessors"], lambda steps: list(map(_preprocessor, steps)))
    return step


def _vertex(value: Json, confs: list[Json]) -> Json:
    vertex = _tagged(value, {})
    _apply(vertex, ["preProcessor"], _preprocessor)
    _apply(vertex, ["underlying"], lambda inner: _vertex(inner, confs))
    if vertex.get("layerConf"):
        confs.append(vertex["layerConf"])
    _same_diff(vertex)
    _initializers(vertex)
    return vertex


def _layer(layer: Json, conf: Json, context: ReadContext) -> Json:
    _apply(layer, _INNER_KEYS, lambda inner: _layer(_tagged(inner, _LAYERS), conf, context))
    layer.pop("legacyBatchScaledL2", None)
    _same_diff(layer)
    _pretrained(layer, conf, context)
    _functions(layer)
    _initializers(layer)
    _updaters(layer, conf, context)
    _penalties(layer, conf)
    _dropout(layer, conf)
    kind = short_name(layer.get(TAG, ""))
    if kind == "Convolution1DLayer":
        layer[KERNEL_FIRST] = _is_kernel_first(layer, context)
    if kind == "LocallyConnected2D":
        layer[PATCHES_BY_COLUMN] = "format" in layer
    if kind.startswith("Upsampling") and isinstance(layer.get("size"), int):
        layer["size"] = [layer["size"]] * 3
    if kind == "TimeDistributed" and "timeAxis" in layer:
        layer["rnnDataFormat"] = {1: "NWC", 2: "NCW"}[layer.pop("timeAxis")]
    if kind == "FrozenLayerWithBackprop" and "layer" in layer:
        layer["underlying"] = layer.get("underlying") or layer["layer"]
        del layer["layer"]
    return layer


def _is_kernel_first(layer: Json, context: ReadContext) -> bool:
    """From 1.0.0-M1 on, a 1D convolution's weights are [kernel, in, out], not [out, in, kernel]."""
    if "timeDistributedFormat" not in layer:
        return "rnnDataFormat" in layer  # Both came with beta7, and Lamina writes only the second.
    long_axes = sum(size > 1 for size in (layer["kernelSize"][0], layer["nin"], layer["nout"]))
    if long_axes < 2 or not context.has_weights:
        return True  # The order makes no difference.
    return context.release.is_at_least("M1", "the order of a 1D convolution's weights")


def _same_diff(layer: Json) -> None:
    """Layers built on SameDiff name their updater in their own way, even now."""
    if isinstance(layer.get("updater"), dict):
        layer["iupdater"] = layer.pop("updater")


def _pretrained(layer: Json, conf: Json, context: ReadContext) -> None:
    """An RBM has an autoencoder's parameters. Up to 0.6, neither stored its visible bias."""
    if layer.get(TAG) == "RBM":
        units = layer.pop("hiddenUnit")
        layer.update({TAG: "AutoEncoder", "activationFn": _HIDDEN_UNITS[units]})
        for key in ("visibleUnit", "k"):
            layer.pop(key, None)
        context.warn(
            "DL4J 1.0 dropped RBMs, and Lamina reads them as autoencoders. Those give the hidden "
            "units' mean, and pretrain in another way."
        )
    if layer.get(TAG) == "AutoEncoder" and "bB" in (conf.get("variables") or ()):
        layer[TAG] = "DenseLayer"
        for key in ("corruptionLevel", "sparsity", "lossFunction", "visibleBiasInit"):
            layer.pop(key, None)
    if layer.get(TAG) in ("AutoEncoder", "DenseLayer"):
        for key in ("customLossFunction", "preTrainIterations"):
            layer.pop(key, None)


def _functions(layer: Json) -> None:
    if isinstance(layer.get("activationFunction"), str):
        layer["activationFn"] = layer.get("activationFn") or layer["activationFunction"]
        del layer["activationFunction"]
    if short_name(layer.get(TAG, "")).endswith(("OutputLayer", "LossLayer")):
        named = layer.pop("customLossFunction", None) or layer.get("lossFunction")
        layer.pop("lossFunction", None)
        layer["lossFn"] = layer.get("lossFn") or named
    _apply(layer, _ACTIVATION_KEYS, _activation)
    _apply(layer, _LOSS_KEYS, _loss)
    _apply(layer, ["outputDistribution"], _reconstruction)
    for key, value in layer.items():
        # A user's layer may hold activations under keys of its own.
        wrapped = isinstance(value, dict) and len(value) == 1 and _plain(next(iter(value)))
        if "activation" in key.lower() and wrapped in _ACTIVATION_NAMES:
            layer[key] = _activation(value)


def _initializers(layer: Json) -> None:
    for suffix in ("", "Recurrent"):
        name, distribution = (layer.pop(key + suffix, None) for key in ("weightInit", "dist"))
        if name in ("ZERO", "ONES"):
            layer[f"weightInitFn{suffix}"] = {
                TAG: "WeightInitConstant",
                "value": int(name == "ONES"),
            }
        elif name == "DISTRIBUTION":
            wrapper = {TAG: "WeightInitDistribution", "distribution": distribution}
            layer[f"weightInitFn{suffix}"] = wrapper
        elif name:
            layer[f"weightInitFn{suffix}"] = _tagged(name, _INITIALIZER_NAMES)
    for key in ("weightInitFn", "weightInitFnRecurrent", "weightNoise"):
        _apply(layer.get(key) or {}, ["distribution"], _distribution)


def _updaters(layer: Json, conf: Json, context: ReadContext) -> None:
    """Up to 0.9 the updater's settings lie among the layer's, and the schedule in the conf."""
    if "updater" not in layer:
        return
    name = layer.pop("updater")
    flat = {key: layer.pop(key) for key in _FLAT_UPDATER_KEYS if is_set(layer.get(key))}
    if not name and not layer.get("iupdater"):
        return
    java, keys = _UPDATERS.get(name, (name, {}))
    built = {TAG: java} | {new: flat[old] for new, old in keys.items() if old in flat}
    updater = layer["iupdater"] = dict(layer.get("iupdater") or built)
    momenta = updater.pop("momentumSchedule", None) or flat.get("momentumSchedule")
    if momenta and "momentum" in updater:
        updater["momentumISchedule"] = _by_iteration(updater["momentum"], momenta)
    if "learningRate" not in updater:
        return
    rate = flat.get("learningRate", updater["learningRate"])
    for key, start in {"biasUpdater": flat.get("biasLearningRate", rate), "iupdater": rate}.items():
        schedule = _policy(start, flat.get("learningRateSchedule"), conf, context)
        if key == "iupdater" or start != rate:
            layer[key] = updater | {"learningRate": start, "learningRateSchedule": schedule}


def _by_iteration(start: float, values: Json) -> Json:
    return {TAG: "MapSchedule", "scheduleType": "ITERATION", "values": {"0": start} | values}


def _policy(start: Any, values: Json | None, conf: Json, context: ReadContext) -> Json | None:
    policy = conf.get("learningRatePolicy") or "None"
    if policy == "Schedule" and values:
        return _by_iteration(start, values)
    if policy in _POLICIES:
        java, keys = _POLICIES[policy]
        settings = {new: conf.get(old) for new, old in keys.items()}
        if all(map(is_set, settings.values())):
            return {TAG: java, "scheduleType": "ITERATION", "initialValue": start} | settings
    if policy not in ("None", "Schedule"):
        context.warn(
            f"The learning-rate policy {policy!r:.40} exists neither in Lamina nor in DL4J 1.0, so "
            "training keeps the last rate. Choose a schedule with set_learning_rate."
        )
    return None


def _penalties(layer: Json, conf: Json) -> None:
    """Before beta4, l2 was added to the updater's step: it is decay that ignores the rate."""
    found: dict[str, list[Json]] = {"regularization": [], "regularizationBias": []}
    for kind, (java, key) in _PENALTIES.items():
        for old in (kind, f"{kind}Bias", f"bias{kind.upper()}"):
            value = layer.pop(old, None)
            if is_set(value) and value > 0 and conf.get("useRegularization", True):
                schedule = {TAG: "FixedSchedule", "value": value}
                penalty = {TAG: java, key: schedule, "applyLR": False}
                found["regularization" if old == kind else "regularizationBias"].append(penalty)
    layer.update({key: penalties for key, penalties in found.items() if penalties})


def _dropout(layer: Json, conf: Json) -> None:
    kept = layer.pop("dropOut", None)
    if is_set(kept) and 0 < kept < 1:
        if conf.get("useDropConnect"):
            layer["weightNoise"] = {TAG: "DropConnect", "weightRetainProb": kept}
        else:
            layer["idropout"] = {TAG: "Dropout", "p": kept}
