"""Lamina, with its defaults."""

from functools import partial

import lamina as lm
from benchmarks import networks
from benchmarks.engines import LEARNING_RATE, Engine, Trainer
from benchmarks.networks import Workload
from lamina.layers.subgraph import Subgraph

_INPUTS = {1: lambda size: size, 2: lambda _, size: lm.Series(size), 3: lm.Image}
_STATISTICS = ("_mean", "_var")  # Batch norm keeps them among the parameters.


def _layer(layer: networks.Layer):
    match layer:
        case networks.Classes(units):
            return lm.Output(units, activation="softmax", loss="cross_entropy")
        case networks.Dense(units):
            return lm.Dense(units, activation="relu")
        case networks.Conv(filters, kernel, stride, padding, relu, depthwise):
            kind = lm.DepthwiseConv2D if depthwise else partial(lm.Conv2D, filters)
            activation = "relu" if relu else "identity"
            window = {"kernel": kernel, "stride": stride, "padding": padding}
            return kind(**window, activation=activation, bias=layer.bias)
        case networks.CausalConv(filters, kernel, dilation):
            return lm.Conv1D(
                filters, kernel, padding="causal", dilation=dilation, activation="relu"
            )
        case networks.Upsample():
            return lm.Upsampling2D(2)
        case networks.PixelClasses():
            return lm.LossLayer("cross_entropy", "softmax")
        case networks.MaxPool(size, stride, padding):
            return lm.MaxPool2D(size, stride, padding)
        case networks.GlobalAverage():
            return lm.GlobalAvgPool()
        case networks.Branches():
            nodes, ends = {}, ["x", "x"]
            for i, path in enumerate(layer.paths()):
                for name, inner in path.items():
                    nodes[name], ends[i] = (_layer(inner), ends[i]), name
            adds = isinstance(layer, networks.Residual)
            nodes["joined"] = (lm.Add() if adds else lm.Merge(), *ends)
            if adds and layer.relu:
                nodes["relu"] = (lm.ActivationLayer("relu"), "joined")
            return Subgraph(("x",), nodes, list(nodes)[-1])
        case networks.BatchNorm():
            return lm.BatchNorm()
        case networks.Relu():
            return lm.ActivationLayer("relu")
        case networks.Lstm(units):
            return lm.LSTM(units)
        case networks.BidirectionalLstm(units):
            return lm.Bidirectional(lm.LSTM(units))
        case networks.Gru(units):
            return lm.GRU(units)
        case networks.Relu6():
            return lm.ActivationLayer("relu6")
        case networks.LayerNorm():
            return lm.LayerNorm()
        case networks.Embedding(vocabulary, width, sparse):
            return lm.Embedding(vocabulary, width, **({"sparse": True} if sparse else {}))
        case networks.Transformer(heads, inner, causal):
            gelu = lm.activations.GELU("exact")
            return lm.TransformerBlock(heads, inner, gelu, causal=causal, norm_first=causal)
        case networks.Positions():
            return lm.PositionEmbedding()
        case networks.Vae(latent, hidden):
            return lm.VAE(latent, encoder=hidden, decoder=hidden)
    raise TypeError(layer)


def _arranged(layer: networks.Layer, weights: networks.Weights) -> networks.Weights:
    """The weights with the keys and axes that Lamina's layer has."""
    match layer:
        case networks.Conv(depthwise=True):
            return weights | {"W": weights["W"].transpose(2, 3, 0, 1)}
        case networks.Branches():
            return {
                f"{name}_{key}": values
                for path in layer.paths()
                for name, inner in path.items()
                for key, values in _arranged(inner, networks.weights_of(name, weights)).items()
            }
    return weights


class Lamina(Engine):
    def __init__(self, threads):
        super().__init__(threads)
        lm.set_threads(threads)

    @staticmethod
    def network(workload: Workload, **options):
        tokens = isinstance(workload.layers[0], networks.Embedding)
        net = lm.Sequential(
            [_layer(layer) for layer in workload.layers],
            input=(lm.Tokens if tokens else _INPUTS[len(workload.input)])(*workload.input),
            updater=lm.Adam(LEARNING_RATE),
            seed=0,
            **options,
        )
        for index, weights in enumerate(workload.weights()):
            table = net[index].param_table
            for key, values in _arranged(workload.layers[index], weights).items():
                table[key][...] = values
        return net

    def trainer(self, workload):
        net = self.network(workload)
        sizes = [
            view.size for key, view in net.param_table.items() if not key.endswith(_STATISTICS)
        ]
        return Trainer(net.step if workload.supervised else net[0].step, sum(sizes))

    def predictor(self, workload, folder):
        return partial(self.network(workload).predictor(), workload.data()[0])

    def onnx_predictor(self, path, inputs):
        return partial(lm.load(path).predictor(), inputs if len(inputs) > 1 else inputs["x"])

    def save(self, workload, folder):
        path = str(folder / f"{workload.name}.lamina")
        self.network(workload).save(path)
        return f"import lamina\noutput = lamina.load({path!r}).predict(x)"
