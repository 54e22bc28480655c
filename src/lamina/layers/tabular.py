"""The layers of the default model for tables."""

import itertools
import math
from dataclasses import KW_ONLY

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal
from lamina.nn.activations import ActivationLike, activate
from lamina.nn.initializers import LecunNormal, RandomNormal, RandomUniform
from lamina.nn.noise import Plain, RateLike
from lamina.validation import Count, Natural, Positive

# An input's scale moves this much faster than a weight, so that it can switch the input off.
_SCALE_RATE = 10.0


class TableFeatures(Layer):
    """Bounds a table's standardised numbers, and adds a piecewise linear encoding of them.

    The output is the bounded numbers, then the ramps, then any further inputs as they are.
    Gorishniy et al. 2022, arXiv:2203.05556; Holzmüller et al. 2024, arXiv:2407.04491.

    Attributes:
        low: The least value of each of the first inputs.
        high: The greatest.
        soft: If set, they are then squashed towards this size: `x / sqrt(1 + (x / soft)^2)`.
        ramps: Each is `(input, start, stop, centre)`, a feature that rises from `-centre` to
            `1 - centre` as that input goes from `start` to `stop`.

    Example:
        >>> layer = lm.TableFeatures((-2,), (2,), ramps=((0, 0, 4, 0),))
        >>> lm.Sequential([layer], input=2).predict([[100, 7]]).tolist()
        [[2.0, 0.5, 7.0]]
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    _: KW_ONLY
    soft: Positive | None = None
    ramps: tuple[tuple[Natural, float, float, float], ...] = ()

    def check(self) -> None:
        if len(self.low) != len(self.high):
            raise ConfigError("TableFeatures: low and high need one value per number each.")
        if any(at >= len(self.low) or stop <= start for at, start, stop, _ in self.ramps):
            raise ConfigError("TableFeatures: a ramp needs one of the numbers, and start < stop.")

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        count = len(self.low)
        if x.shape[-1] < count:
            raise ShapeError(f"it bounds {count} numbers, but its input has {x.shape[-1]}.")
        if not count:
            return x
        bounded = np.clip(x[..., :count], np.array(self.low), np.array(self.high))
        parts = [bounded / np.sqrt(1 + np.square(bounded / self.soft)) if self.soft else bounded]
        if self.ramps:
            sources, start, stop, centre = np.array(self.ramps).T
            rise = (_columns(bounded, sources.astype(int)) - start) * (1 / (stop - start))
            parts.append(np.clip(rise, 0, 1) - centre)
        return np.concatenate([*parts, *([x[..., count:]] if x.shape[-1] > count else [])], -1)


class TableEnsemble(Layer):
    """Small dense networks side by side, each of whose layers is one batched product for all.

    The input is a row for all the members, `(batch, features)`, or one for each, `(batch, members,
    features)`. The output is `(batch, members, units)`. A row holds numbers, then an index for each
    of `categories`, then the pairs `[index, weight]` of `texts`. Each member learns a scale for
    each number. The members come first in every parameter. Gorishniy et al. 2025, arXiv:2410.24210.

    Attributes:
        networks: The number of members.
        units: The outputs of each.
        hidden: The widths of their hidden layers. Without any, a member is a linear model.
        dropout: The share of hidden units and of embeddings to drop in training.
        periodic: The numbers that also enter as a cosine with a learned frequency and phase. One
            may be listed several times.
        categories: For each index, how many values it has.
        texts: For each text, the size of its vocabulary and its number of pairs.
        embedding: The width of their vectors. The members also get the categories' products.
        sparse: As for `Embedding`.

    Example:
        >>> members = lm.TableEnsemble(8, 3, hidden=(16,), categories=(100,))
        >>> lm.Sequential([members], input=3).predict([[0.5, -1.0, 99]]).shape
        (1, 8, 3)
    """

    networks: Count
    units: Count
    hidden: tuple[Count, ...] = ()
    activation: ActivationLike = "relu"
    _: KW_ONLY
    dropout: RateLike = 0.0
    periodic: tuple[Natural, ...] = ()
    categories: tuple[Count, ...] = ()
    texts: tuple[tuple[Count, Count], ...] = ()
    embedding: Count = 16
    sparse: bool = False

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        k, numbers = self.networks, shape[-1] - self._lookups
        if shape[:-1] not in ((), (k,)) or numbers < max(self.periodic, default=-1) + 1:
            raise ShapeError(f"its input {shape.outside} is not a row, or one for each member.")
        found, waves = {}, len(self.periodic)
        first, *others = *self.hidden, self.units
        blocks = {"": numbers, "wave_": waves, "embedding_": self._embedded * bool(self.hidden)}
        for prefix, size in blocks.items():
            if size:
                fans = sum(blocks.values()), first
                found[f"{prefix}W0"] = Param((k, size, first), LecunNormal(), fans=fans)
            if size and prefix != "embedding_":
                found[f"{prefix}gate"] = Param((k, 1, size), 1, role="statistic")
                found[f"{prefix}scale"] = Param((k, 1, size), 0, role="gain")
        if waves:
            found["frequency"] = Param((k, 1, waves), RandomNormal(std=0.5), role="gain")
            found["phase"] = Param((k, 1, waves), RandomUniform(-math.pi, math.pi), role="gain")
        if self._lookups:
            table = k * sum(self._vocabularies), self.embedding if self.hidden else self.units
            found["table"] = Param(table, RandomNormal(std=0.02), lookup=True, sparse=self.sparse)
        found["b0"] = Param((k, 1, first), role="bias")
        for at, fans in enumerate(itertools.pairwise([first, *others]), 1):
            found[f"W{at}"] = Param((k, *fans), LecunNormal(), fans=fans)
            found[f"b{at}"] = Param((k, 1, fans[1]), role="bias")
        return found

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x = inputs[0].value
        x = x[None] if x.ndim == 2 else x.transpose(1, 0, 2)
        count, z = x.shape[-1] - self._lookups, p["b0"]
        if count:
            z = z + _scaled(p, "", x[..., :count]) @ p["W0"]
        if self.periodic:
            numbers = _columns(x[..., :count], np.array(self.periodic))
            waves = np.cos(numbers * (2 * math.pi * p["frequency"]) + p["phase"])
            z = z + _scaled(p, "wave_", waves) @ p["wave_W0"]
        if self._lookups:
            vectors = self._vectors(p["table"], x[..., count:], context)
            z = z + (self._joined(vectors) @ p["embedding_W0"] if self.hidden else sum(vectors))
        for at in range(1, len(self.hidden) + 1):
            z = self._dropped(activate(self.activation, z, context), context)
            z = z @ p[f"W{at}"] + p[f"b{at}"]
        return Signal(z.transpose(1, 0, 2), None, True, False)

    def _vectors(self, table: Array, x: Array, context: LayerContext) -> list[Array]:
        """One `(members, batch, width)` for each category and text."""
        ids, sizes = len(self.categories), np.array(self._vocabularies)
        counts = [1] * ids + [pairs for _, pairs in self.texts]
        indices, weights = x[..., :ids], np.ones_like(x[..., :ids])
        if self.texts:
            indices = np.concatenate([indices, x[..., ids::2]], -1)
            weights = np.concatenate([weights, x[..., ids + 1 :: 2]], -1)
        valid = (indices >= 0) & (indices < np.repeat(sizes, counts)) & (indices % 1 == 0)
        expected = "the index of a category or a term"
        context.require(valid.transpose(1, 0, 2), indices.transpose(1, 0, 2), expected)
        starts = np.arange(self.networks)[:, None, None] * sizes.sum() + np.cumsum(sizes) - sizes
        found = ops.gather(table, indices.astype(int) + np.repeat(starts, counts, -1))
        found = found * self._dropped(weights, context)[..., None]
        spans = itertools.pairwise([0, *itertools.accumulate(counts)])
        return [found[:, :, start:stop].sum(axis=2) for start, stop in spans]

    def _joined(self, vectors: list[Array]) -> Array:
        """With the sum of the categories' pairwise products, as in a factorisation machine."""
        if len(ids := vectors[: len(self.categories)]) > 1:
            vectors = [*vectors, np.square(sum(ids)) - sum(map(np.square, ids))]
        return np.concatenate(vectors, -1)

    def _dropped(self, x: Array, context: LayerContext) -> Array:
        """Random draws go by the first axis, which must be the examples for workers to agree."""
        members, batch, width = x.shape
        kept = Plain(self.dropout).forward(ops.full((batch, members, width), 1), context)
        return x * kept.transpose(1, 0, 2) if context.training else x

    @property
    def _lookups(self) -> int:
        return len(self.categories) + 2 * sum(pairs for _, pairs in self.texts)

    @property
    def _vocabularies(self) -> list[int]:
        return [*self.categories, *(size for size, _ in self.texts)]

    @property
    def _embedded(self) -> int:
        return self.embedding * (len(self._vocabularies) + (len(self.categories) > 1))


def _scaled(p: Parameters, prefix: str, x: Array) -> Array:
    return x * (p[f"{prefix}gate"] * (1 + _SCALE_RATE * p[f"{prefix}scale"]))


def _columns(x: Array, sources: np.ndarray) -> Array:
    return np.take(x, sources, axis=-1)


class Blend(Layer):
    """A weighted mean of groups of models, from inputs `(batch, models, outputs)` that it joins.

    Each group's mean output is first multiplied by `scale`, and `shift` is added.

    Attributes:
        groups: How many models each has.
        shares: The weight of each.
        classes: Whether the outputs are logits. The groups' probabilities are then averaged, and
            the result is their logarithm. Otherwise the result is kept between the statistics
            `low` and `high`, which training widens to what it meets.

    Example:
        >>> net = lm.Sequential([lm.Blend((2, 1), (0.5, 0.5))], input=lm.Series(1, 3))
        >>> net.predict([[[1], [3], [6]]]).tolist()
        [[4.0]]
    """

    arity = (1, None)
    shares_steps = False

    groups: tuple[Count, ...]
    shares: tuple[Positive, ...]
    _: KW_ONLY
    classes: bool = False
    scale: float = 1.0
    shift: tuple[float, ...] = (0.0,)

    def check(self) -> None:
        if not 0 < len(self.groups) == len(self.shares):
            raise ConfigError("Blend needs at least one group, and a share for each.")

    def parameters(self, shape: ExampleShape | tuple[ExampleShape, ...]) -> dict[str, Param]:
        shapes = [shape] if isinstance(shape, ExampleShape) else shape
        if any(len(s) != 2 for s in shapes) or sum(s[0] or 0 for s in shapes) != sum(self.groups):
            raise ShapeError(f"its inputs must hold the outputs of {sum(self.groups)} models.")
        if self.classes:
            return {}
        bounds = {"low": -1e30, "high": 1e30}
        return {key: Param(shapes[0][1:], at, role="statistic") for key, at in bounds.items()}

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        models = np.concatenate([one.value for one in inputs], axis=1)
        spans = itertools.pairwise([0, *itertools.accumulate(self.groups)])
        means = [self.scale * models[:, a:b].mean(axis=1) + np.array(self.shift) for a, b in spans]
        pairs = list(zip(means, self.shares, strict=True))
        if self.classes:
            logs = np.stack([ops.log_softmax(z) + math.log(share) for z, share in pairs])
            top = ops.stop_gradient(logs.max(axis=0))
            return Signal(top + np.log(np.exp(logs - top).sum(axis=0)), None, False, False)
        y = np.stack([z * share for z, share in pairs]).sum(axis=0)
        if context.training and not context.frozen:
            context.update(p["low"], np.minimum(p["low"], y.min(axis=0)))
            context.update(p["high"], np.maximum(p["high"], y.max(axis=0)))
        else:
            y = np.clip(y, p["low"], p["high"])
        return Signal(y, None, False, False)
