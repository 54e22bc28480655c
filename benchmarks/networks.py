"""Networks as plain data, which each engine builds for itself.

Shapes are those of one example, channels-last. Matrices are (inputs, outputs), and kernels
(filters, channels, ...).
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

Shape = tuple[int, ...]
Weights = dict[str, np.ndarray]


class Layer:
    def output(self, shape: Shape) -> Shape:
        return shape

    def parameters(self, shape: Shape) -> dict[str, Shape]:
        return {}

    def products(self, shape: Shape) -> dict[str, int]:
        """The multiply-adds of one example's forward pass, by weight matrix."""
        positions = math.prod(self.output(shape)[:-1])
        sizes = self.parameters(shape)
        return {key: positions * math.prod(size) for key, size in sizes.items() if len(size) > 1}


@dataclass(frozen=True)
class Dense(Layer):
    """Followed by ReLU. It flattens an image, and works on each step of a series."""

    units: int

    def output(self, shape):
        return (shape[0], self.units) if len(shape) == 2 else (self.units,)

    def parameters(self, shape):
        inputs = shape[-1] if len(shape) == 2 else math.prod(shape)
        return {"W": (inputs, self.units), "b": (self.units,)}


@dataclass(frozen=True)
class Classes(Dense):
    """Followed by softmax, with cross-entropy summed over time and averaged over the batch."""


def _positions(shape: Shape, kernel: int, stride: int, padding: int) -> Shape:
    return tuple((side + 2 * padding - kernel) // stride + 1 for side in shape[:2])


@dataclass(frozen=True)
class Conv(Layer):
    filters: int
    kernel: int
    stride: int = 1
    padding: int = 0
    relu: bool = True
    depthwise: bool = False
    bias: bool = True

    def output(self, shape):
        return (*_positions(shape, self.kernel, self.stride, self.padding), self.filters)

    def parameters(self, shape):
        channels = 1 if self.depthwise else shape[-1]
        bias = {"b": (self.filters,)} if self.bias else {}
        return {"W": (self.filters, channels, self.kernel, self.kernel)} | bias


@dataclass(frozen=True)
class CausalConv(Layer):
    """Over time, followed by ReLU."""

    filters: int
    kernel: int
    dilation: int = 1

    def output(self, shape):
        return (shape[0], self.filters)

    def parameters(self, shape):
        return {"W": (self.filters, shape[-1], self.kernel), "b": (self.filters,)}


@dataclass(frozen=True)
class Upsample(Layer):
    """Repeats each pixel twice in each direction."""

    def output(self, shape):
        return (2 * shape[0], 2 * shape[1], shape[2])


@dataclass(frozen=True)
class PixelClasses(Layer):
    """Softmax over the channels, with cross-entropy summed over the pixels."""


@dataclass(frozen=True)
class MaxPool(Layer):
    size: int
    stride: int = 2
    padding: int = 0

    def output(self, shape):
        return (*_positions(shape, self.size, self.stride, self.padding), shape[2])


@dataclass(frozen=True)
class GlobalAverage(Layer):
    def output(self, shape):
        return shape[-1:]


@dataclass(frozen=True)
class BatchNorm(Layer):
    def parameters(self, shape):
        return {"gamma": shape[-1:], "beta": shape[-1:]}


@dataclass(frozen=True)
class Relu(Layer):
    pass


@dataclass(frozen=True)
class Relu6(Layer):
    pass


@dataclass(frozen=True)
class LayerNorm(Layer):
    def parameters(self, shape):
        return {"gamma": shape[-1:], "beta": shape[-1:]}


@dataclass(frozen=True)
class Embedding(Layer):
    """With `sparse`, the updater touches only the rows that were used."""

    vocabulary: int
    width: int
    sparse: bool = False

    def output(self, shape):
        return (*shape, self.width)

    def parameters(self, shape):
        return {"W": (self.vocabulary, self.width)}

    def products(self, shape):
        return {}


@dataclass(frozen=True)
class Positions(Layer):
    """Adds a learned vector to each step."""

    def parameters(self, shape):
        return {"W": shape}

    def products(self, shape):
        return {}


@dataclass(frozen=True)
class Transformer(Layer):
    """A block with biases and the exact GELU: GPT's (causal, pre-norm), or else BERT's."""

    heads: int
    inner: int
    causal: bool

    def parameters(self, shape):
        width = shape[-1]
        matrices = {"qkv": (width, 3 * width), "out": (width, width)}
        matrices |= {"up": (width, self.inner), "down": (self.inner, width)}
        return (
            {f"{name}_W": size for name, size in matrices.items()}
            | {f"{name}_b": size[1:] for name, size in matrices.items()}
            | {f"norm{index}_{key}": (width,) for index in (1, 2) for key in ("gamma", "beta")}
        )

    def products(self, shape):
        steps, width = shape
        return super().products(shape) | {"attention": (2 - self.causal) * steps * steps * width}


def _walk(layers: Iterable[Layer], shape: Shape) -> Iterator[tuple[Layer, Shape]]:
    for layer in layers:
        yield layer, shape
        shape = layer.output(shape)


@dataclass(frozen=True)
class Branches(Layer):
    """Two paths from one input. Its keys are `main0_W`, `shortcut1_gamma`, and so on."""

    main: tuple[Layer, ...]
    shortcut: tuple[Layer, ...] = ()

    def paths(self) -> list[dict[str, Layer]]:
        return [
            {f"{path}{index}": layer for index, layer in enumerate(getattr(self, path))}
            for path in ("main", "shortcut")
        ]

    def output(self, shape):
        return reduce(lambda shape, layer: layer.output(shape), self.main, shape)

    def parameters(self, shape):
        return self._of_all("parameters", shape)

    def products(self, shape):
        return self._of_all("products", shape)

    def _of_all(self, method: str, shape: Shape) -> dict:
        return {
            f"{name}_{key}": value
            for path in self.paths()
            for name, (layer, given) in zip(path, _walk(path.values(), shape), strict=True)
            for key, value in getattr(layer, method)(given).items()
        }


@dataclass(frozen=True)
class Residual(Branches):
    """The sum of the paths."""

    relu: bool = True


@dataclass(frozen=True)
class Skip(Branches):
    """The channels of the main path, then those of the input."""

    def output(self, shape):
        return (*shape[:-1], super().output(shape)[-1] + shape[-1])


def weights_of(name: str, weights: dict) -> dict:
    """The weights of one layer of `Branches`, by its own keys."""
    return {k.removeprefix(f"{name}_"): w for k, w in weights.items() if k.startswith(f"{name}_")}


@dataclass(frozen=True)
class Lstm(Layer):
    """The column blocks of its weights are the candidate, forget, output and input gates."""

    units: int

    def output(self, shape):
        return (shape[0], self.units)

    def parameters(self, shape):
        gates = 4 * self.units
        return {"W": (shape[-1], gates), "RW": (self.units, gates), "b": (gates,)}


@dataclass(frozen=True)
class BidirectionalLstm(Layer):
    """Two `Lstm`s side by side. The keys of the one that reads backwards start with `b`."""

    units: int

    def output(self, shape):
        return (shape[0], 2 * self.units)

    def parameters(self, shape):
        one = Lstm(self.units).parameters(shape)
        return {way + key: size for way in "fb" for key, size in one.items()}


@dataclass(frozen=True)
class Gru(Layer):
    """In PyTorch's form. `rb` is the candidate's recurrent bias."""

    units: int

    def output(self, shape):
        return (shape[0], self.units)

    def parameters(self, shape):
        gates = 3 * self.units
        return {
            "W": (shape[-1], gates),
            "RW": (self.units, gates),
            "b": (gates,),
            "rb": (self.units,),
        }


@dataclass(frozen=True)
class Vae(Layer):
    """Bernoulli, one sample, and `hidden` ReLU layers on either side. It predicts the mean."""

    latent: int
    hidden: tuple[int, ...]

    def output(self, shape):
        return (self.latent,)

    def parameters(self, shape):
        encoder, decoder = pairwise((*shape, *self.hidden)), pairwise((self.latent, *self.hidden))
        matrices = {f"e{index}": size for index, size in enumerate(encoder)}
        matrices["pZXMean"] = matrices["pZXLogStd2"] = (self.hidden[-1], self.latent)
        matrices |= {f"d{index}": size for index, size in enumerate(decoder)}
        matrices["pXZ"] = (self.hidden[-1], *shape)
        weights = {f"{name}W": size for name, size in matrices.items()}
        return weights | {f"{name}b": size[1:] for name, size in matrices.items()}


@dataclass(frozen=True)
class Workload:
    """A network, a batch size, and the same seeded data and starting weights for every engine."""

    name: str
    batch: int
    input: Shape
    layers: tuple[Layer, ...]

    @property
    def supervised(self) -> bool:
        return isinstance(self.layers[-1], Classes | PixelClasses)

    def walk(self) -> Iterator[tuple[Layer, Shape]]:
        """Each layer, with the shape of its input."""
        return _walk(self.layers, self.input)

    def parameter_count(self) -> int:
        sizes = (size for layer, shape in self.walk() for size in layer.parameters(shape).values())
        return sum(map(math.prod, sizes))

    def step_flops(self) -> int:
        """The arithmetic of a step's products, done directly: each runs forward, for its weights'
        gradient and, but for the first, for its input's."""
        products = [n for layer, shape in self.walk() for n in layer.products(shape).values()]
        spared = 0 if isinstance(self.layers[0], Embedding) else products[0]
        return 2 * self.batch * (3 * sum(products) - spared)

    def data(self, batches: int = 1) -> tuple[np.ndarray, np.ndarray | None]:
        """Tokens or inputs between 0 and 1, and class indices if it is supervised."""
        random, rows = np.random.default_rng(0), batches * self.batch
        if isinstance(first := self.layers[0], Embedding):
            x = random.integers(first.vocabulary, size=(rows, *self.input))
        else:
            x = random.random((rows, *self.input), np.float32)
        if not self.supervised:
            return x, None
        *_, (last, shape) = self.walk()
        *steps, classes = last.output(shape)
        return x, random.integers(classes, size=(rows, *steps))

    def weights(self) -> list[Weights]:
        random = np.random.default_rng(1)

        def draw(layer: Layer, key: str, size: Shape) -> np.ndarray:
            inputs = {1: 100, 2: size[0]}.get(len(size), math.prod(size[1:]))
            if isinstance(layer, Embedding | Positions):
                inputs = size[1]
            values = random.standard_normal(size, np.float32) / math.sqrt(inputs)
            return values + 1 if key.endswith("gamma") else values

        return [
            {key: draw(layer, key, size) for key, size in layer.parameters(shape).items()}
            for layer, shape in self.walk()
        ]
