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
            return kind(kernel=kernel, stride=stride, padding=padding, activation=activation)
        case networks.MaxPool(size, stride, padding):
            return lm.MaxPool2D(size, stride, padding)
        case networks.GlobalAverage():
            return lm.GlobalAvgPool()
        case networks.Residual():
            nodes, ends = {}, ["x", "x"]
            for i, path in enumerate(layer.paths()):
                for name, inner in path.items():
                    nodes[name], ends[i] = (_layer(inner), ends[i]), name
            nodes |= {"sum": (lm.Add(), *ends), "relu": (lm.ActivationLayer("relu"), "sum")}
            return Subgraph(("x",), nodes, "relu")
        case networks.BatchNorm():
            return lm.BatchNorm()
        case networks.Relu():
            return lm.ActivationLayer("relu")
        case networks.Lstm(units):
            return lm.LSTM(units)
        case networks.Vae(latent, hidden):
            return lm.VAE(latent, encoder=hidden, decoder=hidden)
    raise TypeError(layer)


class Lamina(Engine):
    def __init__(self, threads):
        super().__init__(threads)
        lm.set_threads(threads)

    @staticmethod
    def network(workload: Workload, **options):
        net = lm.Sequential(
            [_layer(layer) for layer in workload.layers],
            input=_INPUTS[len(workload.input)](*workload.input),
            updater=lm.Adam(LEARNING_RATE),
            seed=0,
            **options,
        )
        for index, weights in enumerate(workload.weights()):
            if getattr(workload.layers[index], "depthwise", False):
                weights["W"] = weights["W"].transpose(2, 3, 0, 1)
            for key, values in weights.items():
                net[index].param_table[key][...] = values
        return net

    def trainer(self, workload):
        net = self.network(workload)
        sizes = [
            view.size for key, view in net.param_table.items() if not key.endswith(_STATISTICS)
        ]
        return Trainer(net.step if workload.supervised else net[0].step, sum(sizes))

    def predictor(self, workload, folder):
        return partial(self.network(workload).predictor(), workload.data()[0])

    def save(self, workload, folder):
        path = str(folder / f"{workload.name}.lamina")
        self.network(workload).save(path)
        return f"import lamina\noutput = lamina.load({path!r}).predict(x)"
