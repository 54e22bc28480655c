"""What a network takes. Arrays are batch-first and, unless `channels_first`, channels-last."""

from dataclasses import KW_ONLY
from numbers import Integral
from typing import Annotated, Any

from lamina.errors import ConfigError
from lamina.layers.operators.steps import ElementType
from lamina.layers.signal import ExampleShape
from lamina.parts import Part
from lamina.validation import Coerce, Count


class Input(Part, family="input"):
    """The type of one example.

    Attributes:
        channels_first: DL4J's order, for this input and for the outputs and labels that follow from
            it: (batch, channels, height, width), and (batch, features, time).
        dtype: The type that an ONNX export declares for it, such as "int64". Arrays of any type of
            number are taken all the same.
        batch: The only batch size that an imported graph works for. If that is 1, it predicts a
            larger batch one example at a time.
        size_names: What an ONNX export calls the free size of each axis of the whole array. Sizes
            of one name are equal.
    """

    _: KW_ONLY
    channels_first: bool = False
    dtype: ElementType | None = None
    batch: Count | None = None
    size_names: tuple[str | None, ...] = ()

    @property
    def shape(self) -> ExampleShape:
        raise NotImplementedError

    @classmethod
    def adapt(cls, value: Any) -> Any:
        """A number is a vector of that size."""
        if isinstance(value, Integral):
            return Vector(int(value))
        raise ConfigError(
            f"Expected an input type, got {value!r}. Give a size, or lm.Vector, lm.Image, "
            "lm.Volume, lm.Series or lm.Tokens."
        )


InputLike = Annotated[int | Input, Coerce(Input.of)]


class Vector(Input):
    """`(batch, size)`. A size of None is free, where no weights depend on it."""

    size: Count | None

    @property
    def shape(self) -> ExampleShape:
        return ExampleShape([self.size], False, self.channels_first)


class Image(Input):
    """`(batch, height, width, channels)`. A height or width of None is free.

    Attributes:
        accepts_flat: Also takes each example flattened to a row, as many DL4J models do.
    """

    height: Count | None
    width: Count | None
    channels: Count | None
    _: KW_ONLY
    accepts_flat: bool = False

    @property
    def shape(self) -> ExampleShape:
        return ExampleShape([self.height, self.width, self.channels], False, self.channels_first)


class Volume(Input):
    """`(batch, depth, height, width, channels)`, otherwise as `Image`."""

    depth: Count | None
    height: Count | None
    width: Count | None
    channels: Count | None
    _: KW_ONLY
    accepts_flat: bool = False

    @property
    def shape(self) -> ExampleShape:
        sizes = [self.depth, self.height, self.width, self.channels]
        return ExampleShape(sizes, False, self.channels_first)


class Series(Input):
    """`(batch, time, ...)`, where a step is a vector of a size, or another input type.

    Attributes:
        keeps_masked: Lets the numbers in masked steps through to layers that read them, as DL4J's
            LSTMs do. Otherwise those steps hold 0.

    Example:
        >>> net = lm.Sequential([lm.LastTimeStep(lm.GRU(4))], input=lm.Series(3))
        >>> net.predict([np.ones((5, 3)), np.ones((9, 3))]).shape
        (2, 4)
    """

    step: InputLike
    length: Count | None = None
    _: KW_ONLY
    keeps_masked: bool = False

    @property
    def shape(self) -> ExampleShape:
        step = Input.of(self.step).shape
        return ExampleShape([self.length, *step], True, self.channels_first or step.channels_first)


class Tokens(Input):
    """`(batch, time)` whole numbers, for `Embedding`."""

    length: Count | None = None

    @property
    def shape(self) -> ExampleShape:
        return ExampleShape([self.length], True, self.channels_first)


class NDArray(Input, named="ndarray"):
    """An input of an imported graph that no other type describes. A size of None is free.

    Attributes:
        batched: False if `sizes` are those of the whole array, which then counts as one example.
    """

    sizes: tuple[Count | None, ...]
    _: KW_ONLY
    batched: bool = True

    @property
    def shape(self) -> ExampleShape:
        return ExampleShape(self.sizes)
