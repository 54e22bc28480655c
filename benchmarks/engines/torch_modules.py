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


class Recurrent(nn.Module):
    def __init__(self, module: nn.Module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return self.module(x)[0]


def _lstm(*ways: Weights) -> nn.Module:
    def reorder(values):
        candidate, forget, output, input_ = np.split(values.T, 4)
        return np.concatenate([input_, forget, candidate, output])

    sizes = len(ways[0]["W"]), len(ways[0]["RW"])
    lstm = nn.LSTM(*sizes, batch_first=True, bidirectional=len(ways) == 2)
    for suffix, weights in zip(("l0", "l0_reverse"), ways, strict=False):
        values = {"weight_ih": weights["W"], "weight_hh": weights["RW"], "bias_ih": weights["b"]}
        _filled(lstm, **{f"{name}_{suffix}": reorder(value) for name, value in values.items()})
        # The other engines have one bias.
        getattr(lstm, f"bias_hh_{suffix}").requires_grad_(False).zero_()
    return Recurrent(lstm)


def _gru(weights: Weights) -> nn.Module:
    units = len(weights["RW"])
    gru = _filled(
        nn.GRU(len(weights["W"]), units, batch_first=True),
        weight_ih_l0=weights["W"].T,
        weight_hh_l0=weights["RW"].T,
        bias_ih_l0=weights["b"],
        bias_hh_l0=np.pad(weights["rb"], (2 * units, 0)),
    )
    gru.bias_hh_l0.redundant = 2 * units  # The gates' second biases, which only add to the first.
    return Recurrent(gru)


class CausalConv(nn.Module):
    """As a channels-last image of one row, which is oneDNN's fastest layout and needs no copy."""

    def __init__(self, layer: networks.CausalConv, weights: Weights):
        super().__init__()
        sizes = weights["W"].shape[1], layer.filters, (1, layer.kernel)
        conv = nn.Conv2d(*sizes, dilation=(1, layer.dilation))
        self.conv = _filled(conv, weight=weights["W"][:, :, None], bias=weights["b"])
        self.before = (layer.kernel - 1) * layer.dilation

    def forward(self, x):
        row = functional.pad(x, (0, 0, self.before, 0))[:, None].permute(0, 3, 1, 2)
        return self.conv(row).relu_().permute(0, 2, 3, 1)[:, 0]


class MeanOverTime(nn.Module):
    def forward(self, x):
        return x.mean(1)


class Positions(nn.Module):
    def __init__(self, weights: Weights):
        super().__init__()
        self.table = nn.Parameter(torch.tensor(weights["W"]))

    def forward(self, x):
        return x + self.table


class Rotary(nn.Module):
    """Turns each feature of a head's first half with its partner in the second."""

    def __init__(self, size: int, steps: int):
        super().__init__()
        angles = torch.arange(steps)[:, None] * 10_000 ** (-torch.arange(0, size, 2) / size)
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, x):
        a, b = x.chunk(2, -1)
        return torch.cat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], -1)


class Transformer(nn.Module):
    def __init__(self, block: networks.Transformer, weights: Weights, rotary: Rotary | None = None):
        super().__init__()
        self.heads, self.causal, self.rotary = block.heads, block.causal, rotary or nn.Identity()
        self.qkv, self.out, self.up, self.down = (
            _linear(weights[f"{name}_W"], weights[f"{name}_b"])
            for name in ("qkv", "out", "up", "down")
        )
        self.norm1, self.norm2 = (
            _norm(nn.LayerNorm, networks.weights_of(name, weights)) for name in ("norm1", "norm2")
        )

    def attend(self, x):
        batch, steps, width = map(int, x.shape)
        q, k, v = (
            part.view(batch, steps, self.heads, -1).transpose(1, 2)
            for part in self.qkv(x).split(width, 2)
        )
        q, k = self.rotary(q), self.rotary(k)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return self.out(y.transpose(1, 2).reshape(batch, steps, width))

    def feed_forward(self, x):
        return self.down(functional.gelu(self.up(x)))

    def forward(self, x):
        if self.causal:
            x = x + self.attend(self.norm1(x))
            return x + self.feed_forward(self.norm2(x))
        x = self.norm1(x + self.attend(x))
        return self.norm2(x + self.feed_forward(x))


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


class Branches(nn.Module):
    def __init__(self, block: networks.Branches, shape: Shape, weights: Weights, channels_last):
        super().__init__()
        self.adds = isinstance(block, networks.Residual)
        self.main, self.shortcut = nn.Sequential(), nn.Sequential()
        for modules, path in zip((self.main, self.shortcut), block.paths(), strict=True):
            given = shape
            for name, layer in path.items():
                own = networks.weights_of(name, weights)
                modules.extend(_modules(layer, given, own, channels_last))
                given = layer.output(given)

    def forward(self, x):
        main, shortcut = self.main(x), self.shortcut(x)
        return main + shortcut if self.adds else torch.cat([main, shortcut], 1)


def _filled(module: nn.Module, **values: np.ndarray) -> nn.Module:
    for name, array in values.items():
        getattr(module, name).data.copy_(torch.from_numpy(array))
    return module


def _linear(weight: np.ndarray, bias: np.ndarray) -> nn.Module:
    return _filled(nn.Linear(*weight.shape), weight=weight.T, bias=bias)


def _norm(kind: type[nn.Module], weights: Weights) -> nn.Module:
    return _filled(kind(len(weights["gamma"])), weight=weights["gamma"], bias=weights["beta"])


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
            conv = nn.Conv2d(shape[-1], filters, kernel, stride, padding, 1, groups, layer.bias)
            _filled(conv, weight=weights["W"], **({"bias": weights["b"]} if layer.bias else {}))
            return [conv, relu] if layer.relu else [conv]
        case networks.MaxPool(size, stride, padding):
            return [nn.MaxPool2d(size, stride, padding)]
        case networks.GlobalAverage():
            return [MeanOverTime()] if len(shape) == 2 else [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        case networks.Branches():
            branches = Branches(layer, shape, weights, channels_last)
            return [branches, relu] if branches.adds and layer.relu else [branches]
        case networks.BatchNorm():
            return [_norm(nn.BatchNorm2d, weights)]
        case networks.LayerNorm():
            return [_norm(nn.LayerNorm, weights)]
        case networks.Relu6():
            return [nn.ReLU6(inplace=True)]
        case networks.Upsample():
            return [nn.Upsample(scale_factor=2)]
        case networks.PixelClasses():
            return []
        case networks.CausalConv():
            return [CausalConv(layer, weights)]
        case networks.Embedding(vocabulary, width, sparse):
            return [_filled(nn.Embedding(vocabulary, width, sparse=sparse), weight=weights["W"])]
        case networks.Positions():
            return [Positions(weights)]
        case networks.Transformer():
            return [Transformer(layer, weights)]
        case networks.Gru():
            return [_gru(weights)]
        case networks.BidirectionalLstm():
            return [_lstm(*({k[1:]: w for k, w in weights.items() if k[0] == way} for way in "fb"))]
        case networks.Relu():
            return [relu]
        case networks.Lstm():
            return [_lstm(weights)]
        case networks.Vae(_, hidden):
            return [Vae(len(hidden), weights)]
    raise TypeError(layer)


def build(workload: Workload, channels_last: bool = True) -> nn.Sequential:
    """The network up to its logits. Images go in with PyTorch's axes: batch, channels, y, x."""
    model = nn.Sequential()
    for (layer, shape), weights in zip(workload.walk(), workload.weights(), strict=True):
        model.extend(_modules(layer, shape, weights, channels_last))
    return model.to(memory_format=torch.channels_last) if channels_last else model


def rotary_gpt(weights: list[Weights], head_size: int, steps: int) -> nn.Sequential:
    """An embedding, causal blocks with rotary positions, a norm and the logits."""
    table, *blocks, norm, head = weights
    width, inner = blocks[0]["up_W"].shape
    block, rotary = networks.Transformer(width // head_size, inner, True), Rotary(head_size, steps)
    return nn.Sequential(
        _filled(nn.Embedding(*table["W"].shape), weight=table["W"]),
        *(Transformer(block, each, rotary) for each in blocks),
        _norm(nn.LayerNorm, norm),
        _linear(head["W"], head["b"]),
    )
