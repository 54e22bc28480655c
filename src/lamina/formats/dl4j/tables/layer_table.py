"""The table of layers and vertices, whose entries also say what shape each class takes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lamina.formats.dl4j import custom
from lamina.formats.dl4j.json_object import Json, JsonObject
from lamina.formats.dl4j.links import Link
from lamina.formats.dl4j.tables.table import ClassTable, Entry
from lamina.layers.base import Layer
from lamina.layers.dense import ActivationLayer
from lamina.layers.signal import ExampleShape

Sizes = tuple[int | None, ...]
VECTOR, SERIES, IMAGE, VOLUME = 1, 2, 3, 4


@dataclass(frozen=True)
class InputSpec:
    """What is known of the array that a layer takes. None stands for what is not.

    Attributes:
        sizes: Those of one example, in the array's own order.
        first: Whether the channels come first.
        width: The number of features or channels, which is known even where the rank is not.
        total: The number of values in an example.
        tokens: Whether it is a series of indices.
        flat: Whether each example may also come as one row.
    """

    sizes: Sizes | None = None
    first: bool | None = None
    width: int | None = None
    total: int | None = None
    tokens: bool = False
    flat: bool = False

    @classmethod
    def of(cls, extent: Sizes, width: int | None, first: bool | None) -> "InputSpec":
        """An array with these sizes besides its channels."""
        return cls((*extent, width) if first is False else (width, *extent), first, width)

    @property
    def extent(self) -> Sizes:
        """The sizes besides the channels."""
        return (self.sizes or ())[slice(-1) if self.first is False else slice(1, None)]

    @property
    def channels(self) -> int | None:
        """The number of features or channels."""
        return self.sizes[-1 if self.first is False else 0] if self.sizes else self.width


class Op(NamedTuple):
    """A layer, or one step of a preprocessor, with what it takes."""

    layer: Layer
    spec: InputSpec = InputSpec()


class Order(NamedTuple):
    """The key that says whether a class has its channels first, and its two values."""

    key: str
    first: str = "NCHW"
    last: str = "NHWC"
    trains_last: bool = True


Sized = Callable[[Any, Sequence[ExampleShape], ExampleShape], Json]


class LayerEntry(Entry):
    """A layer or vertex.

    Args:
        ranks: The numbers of axes that an example may have. By default, any.
        order: Where the class says its axis order. One with a single rank and none has its channels
            first.
        width: The key that holds the width of its input.
        sizes: The sizes of its input, where the class states more than the width.
        sized: The keys that follow from the layer and the shapes of its inputs and its output.
        inner: For a wrapper, the key that holds the layer inside.
    """

    def __init__(
        self,
        java: str,
        part: type[Layer],
        *links: Link | Iterable[Link],
        ranks: int | tuple[int, ...] = (),
        order: Order | None = None,
        width: str | None = None,
        sizes: Callable[[JsonObject], Sequence[int | None]] | None = None,
        sized: Sized | None = None,
        inner: str = "",
        when: Json | None = None,
        refused: str = "",
    ) -> None:
        super().__init__(java, part, *links, when=when, refused=refused)
        self.ranks = ranks if isinstance(ranks, tuple) else (ranks,)
        self.order, self.width, self.sizes, self.sized = order, width, sizes, sized
        self.inner = inner

    @property
    def is_vertex(self) -> bool:
        """Whether it can only be part of a graph."""
        return self.java.startswith("graph.")

    @property
    def is_same_diff(self) -> bool:
        """Whether it is built on SameDiff, whose layers spell their options in their own way."""
        return any(word in self.java for word in ("Attention", "Capsule", "LocallyConnected"))

    @property
    def takes_channels_last(self) -> bool:
        """Whether DL4J can run and train it on channels-last arrays."""
        return (
            self.order.trains_last if self.order else len(self.ranks) != 1 or VECTOR in self.ranks
        )

    def spec(self, source: JsonObject) -> InputSpec:
        """What the JSON object says of the layer's input."""
        first = None if self.takes_channels_last else True
        if order := self.order:
            first = source.choice(order.key, {order.first: True, order.last: False}, order.first)
        width = (source.get(self.width, 0) or None) if self.width else None
        if self.sizes:
            return InputSpec(tuple(self.sizes(source)), first)
        if len(self.ranks) != 1:
            return InputSpec(None, first, width)
        return InputSpec.of((None,) * (self.ranks[0] - 1), width, first)

    def shape_keys(self, layer: Layer, inputs: Sequence[ExampleShape], first: bool) -> Json:
        """The keys that state the layer's axis order and the width of its input."""
        keys: Json = {}
        if order := self.order:
            keys[order.key] = order.first if first else order.last
        if self.width:
            keys[self.width] = inputs[0][-1]
        return keys


LAYERS = ClassTable(
    Layer, "org.deeplearning4j.nn.conf.", custom.required(ActivationLayer("identity"))
)
