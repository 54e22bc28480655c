"""A workload as PyTorch modules."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks import networks
from benchmarks.networks import Shape, Weights, Workload


class FlattenChannelsLast(nn.Module):
    """Unlike `nn.Flatten`, it does not copy a channels-last image."""

    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


class Lstm(nn.Module):
    def __init__(self, weights: Weights):
        super().__init__()

        def reorder(values):
            candidate, forget, output, input_ = np.split(values.T, 4)
            return np.concatenate([input_, forget, candidate, output])

        self.lstm = _filled(
            nn.LSTM(len(weights["W"]), len(weights["RW"]), batch_first=True),
            weight_ih_l0=reorder(weights["W"]),
            weight_hh_l0=reorder(weights["RW"]),
            bias_ih_l0=reorder(weights["b"]),
            bias_hh_l0=np.zeros_like(weights["b"]),
        )
        self.lstm.bias_hh_l0.requires_grad = False  # The other engines have one bias.

    def forward(self, x):
        return self.lstm(x)[0]


class Vae(nn.Module):
    def __init__(self, depth: int, weights: Weights):
        super().__init__()

        def linear(name):
            return _linear(weights[f"{name}W"], weights[f"{name}b"])

        def hidden(side):
            return [m for i in range(depth) for m in (linear(f"{side}{i}"), nn.ReLU(inplace=True))]

        self.encoder = nn.Sequential(*hidden("e"))
        self.mean, self.log_variance = linear("pZXMean"), linear("pZXLogStd2")
        self.decoder = nn.Sequential(*hidden("d"), linear("pXZ"))

    def forward(self, x):
        return self.mean(self.encoder(x))

    def loss(self, x):
        encoded = self.encoder(x)
        mean, log_variance = self.mean(encoded), self.log_variance(encoded)
        logits = self.decoder(mean + torch.exp(0.5 * log_variance) * torch.randn_like(mean))
        error = functional.binary_cross_entropy_with_logits(logits, x, reduction="sum")
        divergence = -0.5 * (1 + log_variance - mean * mean - log_variance.exp()).sum()
        return (error + divergence) / len(x)


class Residual(nn.Module):
    def __init__(self, block: networks.Residual, shape: Shape, weights: Weights, channels_last):
        super().__init__()
        self.main, self.shortcut = nn.Sequential(), nn.Sequential()
        for modules, path in zip((self.main, self.shortcut), block.paths(), strict=True):
            given = shape
            for name, layer in path.items():
                own = networks.weights_of(name, weights)
                modules.extend(_modules(layer, given, own, channels_last))
                given = layer.output(given)

    def forward(self, x):
        return self.main(x) + self.shortcut(x)


def _filled(module: nn.Module, **values: np.ndarray) -> nn.Module:
    for name, array in values.items():
        getattr(module, name).data.copy_(torch.from_numpy(array))
    return module


def _linear(weight: np.ndarray, bias: np.ndarray) -> nn.Module:
    return _filled(nn.Linear(*weight.shape), weight=weight.T, bias=bias)


def _modules(
    layer: networks.Layer, shape: Shape, weights: Weights, channels_last: bool
) -> list[nn.Module]:
    relu = nn.ReLU(inplace=True)
    match layer:
        case networks.Dense(units):
            flatten, weight = [], weights["W"]
            if len(shape) == 3 and channels_last:
                flatten = [FlattenChannelsLast()]
            elif len(shape) == 3:
                flatten = [nn.Flatten()]
                weight = np.moveaxis(weight.reshape(*shape, units), 2, 0).reshape(-1, units)
            modules = [*flatten, _linear(weight, weights["b"])]
            return modules if isinstance(layer, networks.Classes) else [*modules, relu]
        case networks.Conv(filters, kernel, stride, padding):
            groups = filters if layer.depthwise else 1
            conv = nn.Conv2d(shape[-1], filters, kernel, stride, padding, groups=groups)
            _filled(conv, weight=weights["W"], bias=weights["b"])
            return [conv, relu] if layer.relu else [conv]
        case networks.MaxPool(size, stride, padding):
            return [nn.MaxPool2d(size, stride, padding)]
        case networks.GlobalAverage():
            return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        case networks.Residual():
            return [Residual(layer, shape, weights, channels_last), relu]
        case networks.BatchNorm():
            norm = nn.BatchNorm2d(shape[-1])
            return [_filled(norm, weight=weights["gamma"], bias=weights["beta"])]
        case networks.Relu():
            return [relu]
        case networks.Lstm():
            return [Lstm(weights)]
        case networks.Vae(_, hidden):
            return [Vae(len(hidden), weights)]
    raise TypeError(layer)


def build(workload: Workload, channels_last: bool = True) -> nn.Sequential:
    """The network up to its logits. Images go in with PyTorch's axes: batch, channels, y, x."""
    model = nn.Sequential()
    for (layer, shape), weights in zip(workload.walk(), workload.weights(), strict=True):
        model.extend(_modules(layer, shape, weights, channels_last))
    return model.to(memory_format=torch.channels_last) if channels_last else model
