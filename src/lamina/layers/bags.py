"""A layer for sparse vectors, such as the terms of a text."""

from dataclasses import KW_ONLY

from lamina.engine import Array, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal, select
from lamina.nn.noise import Plain, RateLike
from lamina.validation import Count


class EmbeddingBag(Layer):
    """`sum(weight * W[index])` over an example's pairs `[index, weight]`: a sparse dense layer.

    The input is a series of pairs, `(batch, pairs, 2)`, or the same flattened to a vector. The
    output is `(batch, width)`. Updates are lazy, as those of a sparse `Embedding` are.

    Attributes:
        vocabulary: The number of indices, which start at 0.
        width: The size of each vector.
        dropout: The share of the pairs to drop in training.

    Example:
        >>> net = lm.Sequential([lm.EmbeddingBag(100, 1, init=2)], input=lm.Series(2))
        >>> net.predict([[[5, 0.5], [99, 1.0]]]).tolist()
        [[3.0]]
    """

    vocabulary: Count
    width: Count
    _: KW_ONLY
    bias: bool = False
    dropout: RateLike = 0.0

    def check(self) -> None:
        if self.input_dropout is not None:
            raise ConfigError("EmbeddingBag: indices cannot take noise. Use its dropout option.")

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        if shape[1:] != (2,) if shape.series else len(shape) > 1 or shape.features % 2:
            raise ShapeError(
                f"it takes pairs of an index and a weight, but its input has shape {shape.outside}."
                " Declare the input as lm.Series(2)."
            )
        table = Param((self.vocabulary, self.width), fans=(1, self.width), lookup=True, sparse=True)
        return {"W": table} | ({"b": Param((self.width,))} if self.bias else {})

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (source,) = inputs
        pairs: Array = select(source.mask, source.value)
        if source.shape.series:
            context.needs_whole_series()
        else:
            pairs = pairs.reshape(pairs.shape[0], pairs.shape[1] // 2, 2)
        indices, weights = pairs[..., 0], Plain(self.dropout).forward(pairs[..., 1], context)
        valid, note = ops.is_index(indices, self.vocabulary)
        context.require(valid, indices, f"whole numbers from 0 to {self.vocabulary - 1}{note}")
        total = (ops.gather(p["W"], indices) * weights[..., None]).sum(axis=1)
        mask = source.mask if source.time_mask is None else None
        return Signal(total + p["b"] if self.bias else total, mask, False, source.channels_first)
