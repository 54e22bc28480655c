"""Initialisers, their distributions, dropout and weight noise."""

from typing import Any

from lamina.formats.dl4j import custom, missing
from lamina.formats.dl4j.json_object import TAG, Json, JsonObject
from lamina.formats.dl4j.links import Inexpressible, Link, ignored, implied, key, keys, nested
from lamina.formats.dl4j.tables.table import ClassTable, Entry
from lamina.formats.dl4j.tables.updaters import scheduled
from lamina.layers import dropout
from lamina.nn import initializers as i
from lamina.nn import noise, weight_noise

_CONF = "org.deeplearning4j.nn.conf."
_NORMAL = keys(mean="mean", std="std")

DISTRIBUTIONS = ClassTable(
    i.Initializer, _CONF + "distribution.", custom.required(i.Zeros()), "type"
)
DISTRIBUTIONS.add(
    Entry(
        "BinomialDistribution",
        i.Binomial,
        keys(trials="numberOfTrials", probability="probabilityOfSuccess"),
    ),
    Entry("ConstantDistribution", i.Constant, key("value")),
    Entry("NormalDistribution", i.RandomNormal, _NORMAL),
    Entry("GaussianDistribution", i.RandomNormal, _NORMAL),
    Entry("LogNormalDistribution", i.LogNormal, _NORMAL),
    Entry("OrthogonalDistribution", i.Orthogonal, key("gain")),
    Entry("TruncatedNormalDistribution", i.TruncatedNormal, _NORMAL),
    Entry("UniformDistribution", i.RandomUniform, keys(lower="lower", upper="upper")),
)

# With stored weights an initialiser is unused, so one that either side lacks becomes the default.
INITIALIZERS = ClassTable(
    i.Initializer, "org.deeplearning4j.nn.weights.", lambda source: i.Xavier()
)
INITIALIZERS.add(
    Entry("WeightInitConstant", i.Constant, key("value")),
    Entry("WeightInitIdentity", i.Identity, key("scale")),
    Entry("WeightInitLecunUniform", i.LecunUniform),
    Entry("WeightInitNormal", i.LecunNormal),
    Entry("WeightInitRelu", i.He),
    Entry("WeightInitReluUniform", i.HeUniform),
    Entry("WeightInitSigmoidUniform", i.SigmoidUniform),
    Entry("WeightInitUniform", i.FanInUniform),
    *(
        Entry(
            f"WeightInitVarScaling{java}Fan{fan.title()}",
            i.VarianceScaling,
            key("scale"),
            implied(mode=f"fan_{fan}", distribution=ours),
        )
        for java, ours in {"Normal": "truncated_normal", "Uniform": "uniform"}.items()
        for fan in ("in", "out", "avg")
    ),
    Entry("WeightInitXavier", i.Xavier),
    Entry("WeightInitXavierLegacy", i.XavierLegacy),
    Entry("WeightInitXavierUniform", i.XavierUniform),
)


class Initialization:
    """Initialisers, which Java divides into schemes and wrapped distributions."""

    @staticmethod
    def read(source: JsonObject) -> Any:
        """The initialiser that a JSON object describes."""
        if source.short != "WeightInitDistribution":
            return INITIALIZERS.read(source)
        inner = source.get("distribution", None) and source.child("distribution")
        return DISTRIBUTIONS.read(inner) if inner and DISTRIBUTIONS.entry(inner) else i.Xavier()

    @staticmethod
    def write(part: Any) -> Json:
        """The JSON object for an initialiser."""
        if any(entry.part is type(part) for entry in INITIALIZERS):
            return INITIALIZERS.write(part)
        try:
            wrapper = INITIALIZERS.package + "WeightInitDistribution"
            return {TAG: wrapper, "distribution": DISTRIBUTIONS.write(part)}
        except Inexpressible:
            return INITIALIZERS.write(i.Xavier())


_KEPT = scheduled("rate", "p", "pschedule", kept=True)

DROPOUTS = ClassTable(noise.Noise, _CONF + "dropout.", missing.MissingNoise.placeholder_for)
DROPOUTS.add(
    Entry("AlphaDropout", noise.Alpha, _KEPT, keys(alpha="alpha", scale="lambda")),
    Entry("Dropout", noise.Plain, _KEPT, ignored("helperAllowFallback", "initializedHelper")),
    Entry("GaussianDropout", noise.Gaussian, scheduled("rate", "rate", "rateSchedule")),
    Entry("GaussianNoise", noise.Additive, scheduled("std", "stddev", "stddevSchedule")),
    Entry("SpatialDropout", noise.Spatial, _KEPT),
)


NOISE_LAYERS: dict[type, type[dropout.NoiseLayer]] = {
    noise.Plain: dropout.Dropout,
    noise.Spatial: dropout.SpatialDropout,
    noise.Gaussian: dropout.GaussianDropout,
    noise.Alpha: dropout.AlphaDropout,
    noise.Additive: dropout.GaussianNoise,
}


def _on_biases(name: str) -> Link:
    """DL4J's noise on biases stays on at inference, so it cannot express noise that does not."""

    def reader(source: JsonObject) -> Json:
        return dict.fromkeys(("biases", "biases_at_inference"), source.get(name, False))

    def writer(part: Any) -> Json:
        if part.biases and not part.biases_at_inference:
            raise Inexpressible("weight noise on biases in training only")
        return {name: part.biases}

    return Link(("biases", "biases_at_inference"), reader, writer)


_DRAWN = [nested("distribution", "distribution", DISTRIBUTIONS), _on_biases("applyToBias")]

WEIGHT_NOISES = ClassTable(
    weight_noise.WeightNoise, _CONF + "weightnoise.", missing.MissingWeightNoise.placeholder_for
)
WEIGHT_NOISES.add(
    Entry(
        "DropConnect",
        weight_noise.DropConnect,
        scheduled("rate", "weightRetainProb", "weightRetainProbSchedule", kept=True),
        implied(rescale=False),
        _on_biases("applyToBiases"),
    ),
    Entry("WeightNoise", weight_noise.AdditiveWeightNoise, _DRAWN, when={"additive": True}),
    Entry("WeightNoise", weight_noise.MultiplicativeWeightNoise, _DRAWN, when={"additive": False}),
)
