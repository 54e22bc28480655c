"""Layers on vectors and series, outputs, attention and wrappers."""

import re
from collections.abc import Sequence
from typing import Any

from lamina.formats.dl4j.json_object import Json, JsonObject
from lamina.formats.dl4j.links import (
    Inexpressible,
    Link,
    choice,
    ignored,
    implied,
    key,
    keys,
    nested,
    preferred,
    unwritten,
)
from lamina.formats.dl4j.tables.functions import (
    ACTIVATIONS,
    LOSSES,
    NAMED_ACTIVATION,
    RECONSTRUCTIONS,
    activation,
)
from lamina.formats.dl4j.tables.layer_table import IMAGE, LAYERS, SERIES, VECTOR, VOLUME, Order
from lamina.formats.dl4j.tables.layer_table import LayerEntry as Entry
from lamina.formats.dl4j.tables.randomness import Initialization
from lamina.layers import attention
from lamina.layers.autoencoders import VAE, AutoEncoder
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.dense import ActivationLayer, Dense
from lamina.layers.dropout import Dropout
from lamina.layers.embedding import Embedding
from lamina.layers.masking import MaskLayer, MaskZero
from lamina.layers.output import LossLayer, Output
from lamina.layers.recurrent import LSTM, SimpleRNN
from lamina.layers.scaling import ElementwiseMultiplication, PReLU
from lamina.layers.series import RepeatVector
from lamina.layers.signal import ExampleShape
from lamina.layers.special_outputs import CenterLossOutput, OneClassOutput
from lamina.layers.wrappers import Bidirectional, Frozen, LastTimeStep, TimeDistributed
from lamina.nn.activations import Identity
from lamina.nn.losses import MixtureDensity

_TIME = Order("rnnDataFormat", "NCW", "NWC")
_UNITS = [key("units", "nout"), activation()]
_BIAS = key("bias", "hasBias")
_LOSS = nested("loss", "lossFn", LOSSES)
_LAYER_NORM = key("layer_norm", "hasLayerNorm")
_NO_ACTIVATION = ignored(activationFn=ACTIVATIONS.write(Identity()))
_PRETRAINED = ignored("lossFunction", "visibleBiasInit", "preTrainIterations")


def same_width(layer: Any, inputs: Sequence[ExampleShape], output: ExampleShape) -> Json:
    """For a class that states the width of its output, which follows from its input."""
    return {"nout": output[-1]}


def _mixture(layer: Any, inputs: Sequence[ExampleShape], output: ExampleShape) -> Json:
    if not isinstance(layer.loss, MixtureDensity):
        return {}
    return {"lossFn": LOSSES.write(layer.loss) | {"labelWidth": layer.loss.label_width(output[-1])}}


def _read_reconstruction(source: JsonObject) -> Json:
    """DL4J's formula for an autoencoder's gradient is that of cross-entropy after a sigmoid."""
    if source.get("sparsity", 0):
        source.context.warn("Its autoencoder has a sparsity, which pretraining here does without.")
    sigmoid = source.child("activationFn").short == "ActivationSigmoid"
    entropy = re.search("ENT|KL", str(source.get("lossFunction", "")))
    return {"loss": "binary_cross_entropy"} if sigmoid and entropy else {}


def _read_batch_norm(source: JsonObject) -> Json:
    learned, gamma, beta = not source.get("lockGammaBeta", False), *_constants(source)
    # DL4J applies locked constants only if neither is neutral.
    applied = learned or (gamma != 1 and beta != 0)
    return {"learned": learned} | ({"gamma": gamma, "beta": beta} if applied else {})


def _constants(source: JsonObject) -> tuple[float, float]:
    return source.get("gamma", 1.0), source.get("beta", 0.0)


def _write_batch_norm(layer: BatchNorm) -> Json:
    if not layer.learned and (layer.gamma != 1) != (layer.beta != 0):
        raise Inexpressible("a fixed gamma without a fixed beta, or the other way round")
    return {"lockGammaBeta": not layer.learned, "gamma": layer.gamma, "beta": layer.beta}


def _slopes(source: JsonObject) -> list[int | None]:
    shared = source.get("sharedAxes", ())
    return [None if i in shared else size for i, size in enumerate(source.get("inputShape"), 1)]


def _slope_sizes(layer: PReLU, inputs: Sequence[ExampleShape], output: ExampleShape) -> Json:
    sizes = output.outside
    named = {axis % (len(sizes) + 1) for axis in layer.shared_axes}
    shared = [axis for axis, size in enumerate(sizes, 1) if size is None or axis in named]
    return {"inputShape": [size or 1 for size in sizes], "sharedAxes": shared or None}


_EMBEDDING = [keys(vocabulary="nin", width="nout"), [activation()]]
_OUTPUT = [*_UNITS, _LOSS, _BIAS, unwritten("average")]
_LOSS_ALONE = [activation(), _LOSS, unwritten("average")]
_OF_VECTORS: Json = {"ranks": VECTOR, "width": "nin"}

LAYERS.add(
    Entry("layers.ActivationLayer", ActivationLayer, activation()),
    Entry(
        "layers.AutoEncoder",
        AutoEncoder,
        _UNITS,
        key("corruption", "corruptionLevel"),
        Link(("loss",), _read_reconstruction, lambda layer: {"sparsity": 0.0}),
        _PRETRAINED,
        **_OF_VECTORS,
    ),
    Entry(
        "layers.BatchNormalization",
        BatchNorm,
        keys(decay="decay", eps="eps"),
        Link(("learned", "gamma", "beta"), _read_batch_norm, _write_batch_norm),
        ignored("minibatch", useLogStd=False),
        unwritten("unbiased"),
        ranks=(VECTOR, IMAGE),
        order=Order("cnn2DFormat"),
        width="nin",
        sized=same_width,
    ),
    Entry(
        "layers.CenterLossOutputLayer",
        CenterLossOutput,
        [*_UNITS, _LOSS],
        keys(alpha="alpha", center_weight="lambda"),
        preferred(alpha_per_example=True),
        ignored("gradientCheck", hasBias=True),
        **_OF_VECTORS,
    ),
    Entry("layers.DenseLayer", Dense, _UNITS, _BIAS, _LAYER_NORM, **_OF_VECTORS),
    # The reader and the writer put the layer's noise, of whichever kind, in the place of this one.
    Entry("layers.DropoutLayer", Dropout, unwritten("rate"), _NO_ACTIVATION),
    Entry(
        "layers.misc.ElementWiseMultiplicationLayer",
        ElementwiseMultiplication,
        activation(),
        sized=same_width,
        **_OF_VECTORS,
    ),
    Entry(
        "layers.EmbeddingLayer",
        Embedding,
        *_EMBEDDING,
        key("bias", "hasBias", default=True),
        ranks=VECTOR,
        sizes=lambda source: [1],
    ),
    Entry(
        "layers.EmbeddingSequenceLayer",
        Embedding,
        *_EMBEDDING,
        _BIAS,
        ignored(inferInputLength=True, inputLength=1),
        ranks=SERIES,
        order=Order("outputFormat", "NCW", "NWC"),
    ),
    Entry("layers.LossLayer", LossLayer, _LOSS_ALONE, ranks=VECTOR, sized=_mixture),
    Entry("layers.RnnLossLayer", LossLayer, _LOSS_ALONE, ranks=SERIES, order=_TIME, sized=_mixture),
    Entry("layers.CnnLossLayer", LossLayer, _LOSS_ALONE, ranks=IMAGE, order=Order("format")),
    Entry(
        "layers.Cnn3DLossLayer",
        LossLayer,
        _LOSS_ALONE,
        ranks=VOLUME,
        order=Order("dataFormat", "NCDHW", "NDHWC"),
    ),
    Entry("layers.util.MaskLayer", MaskLayer),
    Entry(
        "ocnn.OCNNOutputLayer",
        OneClassOutput,
        keys(hidden="hiddenSize", nu="nu", initial_r="initialRValue"),
        activation(),
        preferred(squeeze=True),
        ignored("lossFn", "lastEpochSinceRUpdated", "activation", "hasBias"),
        ignored(windowSize=10000, configureR=False, nout=1),
        **_OF_VECTORS,
    ),
    Entry(
        "layers.OutputLayer",
        Output,
        _OUTPUT,
        unwritten("zero_masked"),
        sized=_mixture,
        **_OF_VECTORS,
    ),
    Entry(
        "layers.RnnOutputLayer",
        Output,
        [*_OUTPUT, preferred(zero_masked=False)],
        ranks=SERIES,
        order=_TIME,
        width="nin",
        sized=_mixture,
    ),
    Entry(
        "layers.PReLULayer",
        PReLU,
        key("shared_axes", "sharedAxes", read=tuple),
        sizes=_slopes,
        sized=_slope_sizes,
    ),
    Entry(
        "layers.misc.RepeatVector",
        RepeatVector,
        key("steps", "n"),
        _NO_ACTIVATION,
        ranks=VECTOR,
        order=Order("dataFormat", "NCW", "NWC"),
    ),
    Entry(
        "layers.variational.VariationalAutoencoder",
        VAE,
        keys(latent="nout", encoder="encoderLayerSizes", decoder="decoderLayerSizes"),
        [activation(), activation("latent_activation", "pzxActivationFn")],
        [
            nested("distribution", "outputDistribution", RECONSTRUCTIONS),
            key("samples", "numSamples"),
        ],
        _PRETRAINED,
        **_OF_VECTORS,
    ),
    Entry(
        "org.deeplearning4j.nn.layers.util.IdentityLayer",
        ActivationLayer,
        implied(activation="identity"),
    ),
)

_RECURRENT = [
    *_UNITS,
    unwritten("recurrent_dropout"),
    Link(
        ("recurrent_init",),
        nested("recurrent_init", "weightInitFnRecurrent", Initialization).read,
        lambda layer: {},
    ),
]
_LSTM = [
    *_RECURRENT,
    preferred(masked_state="ignore"),
    key("forget_bias", "forgetGateBiasInit"),
    activation("gate_activation", "gateActivationFn"),
]
_OF_SERIES: Json = {"ranks": SERIES, "order": _TIME, "width": "nin"}


def _write_no_layer_norm(layer: SimpleRNN) -> Json:
    if layer.layer_norm:
        raise Inexpressible("layer_norm=True (it fails in DL4J 1.0.0-M2.1)")
    return {}


LAYERS.add(
    Entry("layers.LSTM", LSTM, _LSTM, implied(peepholes=False), **_OF_SERIES),
    Entry("layers.GravesLSTM", LSTM, _LSTM, implied(peepholes=True), **_OF_SERIES),
    Entry(
        "layers.recurrent.SimpleRnn",
        SimpleRNN,
        [*_RECURRENT, preferred(masked_state="reset")],
        _LAYER_NORM._replace(write=_write_no_layer_norm),
        **_OF_SERIES,
    ),
    # The reader and the writer fill in what a wrapper wraps.
    Entry(
        "layers.recurrent.Bidirectional",
        Bidirectional,
        choice("mode", "mode", {m.upper(): m for m in ("concat", "add", "mul", "average")}),
        ignored("bwd", "rnndataFormat"),
        inner="fwd",
    ),
    Entry("layers.recurrent.LastTimeStep", LastTimeStep, inner="underlying"),
    Entry(
        "layers.recurrent.TimeDistributed",
        TimeDistributed,
        ranks=SERIES,
        order=_TIME,
        inner="underlying",
    ),
    Entry("layers.util.MaskZeroLayer", MaskZero, key("value", "maskingValue"), inner="underlying"),
    Entry("layers.misc.FrozenLayer", Frozen, implied(backprop=False), inner="layer"),
    Entry(
        "layers.misc.FrozenLayerWithBackprop", Frozen, implied(backprop=True), inner="underlying"
    ),
    Entry("graph.FrozenVertex", Frozen, implied(backprop=False), inner="underlying"),
)


def _read_heads(source: JsonObject) -> Json:
    projected = source.get("projectInput", False)
    units = source.get("nout") if projected or source.short.startswith("Recurrent") else None
    size = source.get("headSize", 0) or None
    return {
        "heads": source.get("nheads"),
        "projected": projected,
        "units": units,
        "head_size": size,
    }


def _head_sizes(layer: Any, inputs: Sequence[ExampleShape], output: ExampleShape) -> Json:
    return {"nout": output[-1], "headSize": layer.head_size or output[-1] // layer.heads}


def _vertex_sizes(layer: Any, inputs: Sequence[ExampleShape], output: ExampleShape) -> Json:
    names = ("ninQueries", "ninKeys", "ninValues")
    widths = {name: shape[-1] for name, shape in zip(names, inputs, strict=True)}
    return widths | _head_sizes(layer, inputs, output)


_HEADS = Link(
    ("heads", "projected", "units", "head_size"),
    _read_heads,
    lambda layer: {"nheads": layer.heads, "projectInput": layer.projected},
)
_ALL_QUERIES = preferred(masked_queries=True)
_ATTENDING: Json = {"ranks": SERIES, "width": "nin", "sized": _head_sizes}

LAYERS.add(
    Entry("layers.SelfAttentionLayer", attention.SelfAttention, _HEADS, _ALL_QUERIES, **_ATTENDING),
    Entry(
        "layers.LearnedSelfAttentionLayer",
        attention.LearnedSelfAttention,
        [_HEADS, key("queries", "nqueries")],
        refused="it fails in DL4J 1.0.0-M2.1",
        **_ATTENDING,
    ),
    Entry(
        "layers.RecurrentAttentionLayer",
        attention.RecurrentAttention,
        [_HEADS, NAMED_ACTIVATION, _BIAS, preferred(masked_state="update"), ignored("timeSteps")],
        **_ATTENDING,
    ),
    Entry(
        "graph.AttentionVertex",
        attention.AttentionVertex,
        [_HEADS, ignored("ninKeys", "ninValues")],
        ranks=SERIES,
        width="ninQueries",
        sized=_vertex_sizes,
    ),
)
