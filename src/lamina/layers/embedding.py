"""Layers that look vectors up in a table: by index, or by position in a series."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, require_series, within
from lamina.layers.dense import vector_width
from lamina.layers.parameters import Param
from lamina.layers.positions import positions
from lamina.layers.signal import ExampleShape, Signal, select
from lamina.nn.activations import ActivationLike, activate
from lamina.validation import Count, Natural


class Embedding(Layer):
    """`activation(W[index] + b)`: a vector for one index, or a series of vectors for `Tokens`.

    An index that is not whole, or not in the table, is a `DataError`, unless its step is masked.

    Attributes:
        vocabulary: The number of indices, which start at 0.
        width: The size of each vector.
        sparse: Makes updates lazy, as PyTorch's `SparseAdam` is: a row whose gradient is zero
            keeps its values and its updater's state, and gets no penalty. A step then costs what
            its tokens do, however large the table. Such a table is row-major.
        row_major: Lays `W` out in `params` a vector at a time, which is quicker to look up. By
            default it is column-major, as in DL4J.
        padding_index: An index whose lookups have no gradient, as PyTorch's `padding_idx`.

    Example:
        >>> net = lm.Sequential([lm.Embedding(100, 8)], input=lm.Tokens())
        >>> net.predict([[5, 99, 0]]).shape
        (1, 3, 8)
    """

    vocabulary: Count
    width: Count
    activation: ActivationLike = "identity"
    _: KW_ONLY
    bias: bool = False
    sparse: bool = False
    row_major: bool = False
    padding_index: Natural | None = None

    def check(self) -> None:
        if self.input_dropout is not None:
            raise ConfigError("Embedding: indices cannot take noise. Put lm.Dropout after it.")

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        if tuple(shape[shape.series :]) not in ((), (1,)):
            raise ShapeError(
                f"it takes one index per example or step, but its input has shape {shape.outside}. "
                "Declare the input as lm.Tokens(), or as 1."
            )
        table = Param(
            (self.vocabulary, self.width),
            order="C" if self.row_major or self.sparse else "F",
            fans=(1, self.width),
            lookup=True,
            sparse=self.sparse,
        )
        return {"W": table} | ({"b": Param((self.width,))} if self.bias else {})

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        indices = select(context.mask, x.reshape(x.shape[: 1 + context.inputs[0].shape.series]))
        valid, note = ops.is_index(indices, self.vocabulary)
        context.require(valid, indices, f"whole numbers from 0 to {self.vocabulary - 1}{note}")
        z = ops.gather(p["W"], indices)
        if self.padding_index is not None:
            z = select(indices != self.padding_index, z, ops.stop_gradient(z))
        return activate(self.activation, z + p["b"] if self.bias else z, context)

    def transposed(
        self, p: Parameters, x: Signal, source: ExampleShape, context: LayerContext
    ) -> Signal:
        """A score for each index, as a language model with tied weights gives."""
        return x.carrying(x.flattened() @ p["W"].T)


def starts_with_embedding(layer: Layer) -> bool:
    """Whether it is an embedding, or wraps or lists layers of which the first is."""
    return isinstance(next(one for one in within(layer) if not one.children()), Embedding)


class PositionEmbedding(Layer, version_1={"restarts": True}):
    """Adds a learned vector `W[t]` to step t of a series, of which only present steps count.

    Attributes:
        length: The most steps that a series may have. By default, the input's fixed length.
        restarts: In truncated backpropagation, t starts from 0 in every piece.
        offset: The number of unused vectors at the start of `W`. RoBERTa has 2.
    """

    length: Count | None = None
    _: KW_ONLY
    restarts: bool = False
    offset: Natural = 0

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        require_series(shape)
        length, width = self.length or shape[0], vector_width(shape)
        if length is None or (shape[0] or 0) > length:
            raise ShapeError(
                f"it needs a vector for each step of its input {shape.outside}. "
                "Give it the most steps that a series has, as in lm.PositionEmbedding(512)."
            )
        return {"W": Param((self.offset + length, width), fans=(1, width))}

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        length = p["W"].shape[0] - self.offset
        memory = context.memory
        if self.restarts and memory and not memory.streaming:
            memory = None
        places = positions(x.shape, context.inputs[0].step_mask(), memory, context.aligns).steps
        # Padding may reach past the table.
        steps = select(context.mask, np.broadcast_to(places + 1, x.shape[:2]))
        context.require(steps <= length, steps, f"series of at most {length} steps")
        vectors = ops.gather(p["W"], places + self.offset if self.offset else places)
        return x + vectors.reshape(places.shape[0], *x.shape[1:])


class SegmentEmbedding(Layer):
    """Adds a learned vector `W[segment]` to each step, which tells the texts of a pair apart.

    It takes (batch, time, width) and, if there are several segments, their (batch, time) numbers.
    Without that second input, every step is in segment 0.

    Example:
        >>> nodes = {"both": (lm.SegmentEmbedding(2), "x", "segments")}
        >>> net = lm.Graph({"x": lm.Series(4), "segments": lm.Tokens()}, nodes, "both")
        >>> net.predict({"x": np.ones((1, 3, 4)), "segments": [[0, 0, 1]]}).shape
        (1, 3, 4)
    """

    arity: ClassVar[tuple[int, int | None]] = (1, 2)

    segments: Count = 2

    def parameters(self, shape: Any) -> dict[str, Param]:
        series, *numbers = (shape,) if isinstance(shape, ExampleShape) else shape
        require_series(series)
        if any(len(one) != 1 or not one.series for one in numbers):
            raise ShapeError("its second input must be the steps' segments, as lm.Tokens().")
        width = vector_width(series)
        return {"W": Param((self.segments, width), fans=(1, width))}

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x = inputs[0]
        if len(inputs) == 1:
            return x.carrying(x.flattened() + p["W"][0])
        numbers = select(x.mask, inputs[1].value)
        valid, note = ops.is_index(numbers, self.segments)
        context.require(valid, numbers, f"whole numbers from 0 to {self.segments - 1}{note}")
        return x.carrying(x.flattened() + ops.gather(p["W"], numbers))
