"""Several layers as one: a list in a wrapper, or a network inside another."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from lamina.engine import Array, dims
from lamina.errors import ConfigError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.parameters import Declared, ParameterOptions
from lamina.layers.signal import ExampleShape, Signal
from lamina.layers.topology import CHAIN_INPUT, Node, chained, infer, ordered, walk
from lamina.layers.wrappers import each
from lamina.validation import Coerce


def _entries(nodes: Any) -> dict[str, tuple[Any, ...]]:
    if not isinstance(nodes, Mapping):
        raise ConfigError("it must be a dict of (layer, source, ...) by name.")
    return {name: (Layer.of(layer), *sources) for name, (layer, *sources) in nodes.items()}


class Subgraph(Layer):
    """A graph of layers with one output. Its keys are `<node>_<key>`.

    Attributes:
        inputs: The names by which `nodes` read this layer's inputs.
        nodes: `{name: (layer, *sources)}`.
        output: The node whose output is this layer's.
        defaults: The options of the network that it was made from.
        channels_first: That network's axis order, for each input, which it goes on flattening and
            reshaping in. By default, that of the network around it.
    """

    shares_steps = False
    arity: ClassVar[tuple[int, int | None]] = (1, None)

    inputs: tuple[str, ...]
    nodes: Annotated[Mapping[str, tuple[Any, ...]], Coerce(_entries)]
    output: str
    _: KW_ONLY
    defaults: dict[str, Any] | None = None
    channels_first: tuple[bool, ...] | None = None

    @classmethod
    def chain(cls, layers: Iterable[Any]) -> "Subgraph":
        entries = chained(layers)
        if not entries:
            raise ConfigError("a list of layers cannot be empty.")
        return cls((CHAIN_INPUT,), entries, next(reversed(entries)))

    def starting_from(self, values: Mapping[str, Array]) -> "Subgraph":
        """Have these arrays, by key, as the first values of the parameters."""
        self._values = values
        return self

    def with_fields(self, **changes: Any) -> Self:
        """The first values go with the copy, unless the nodes change."""
        changed = super().with_fields(**changes)
        if "nodes" not in changes:
            changed.starting_from(getattr(self, "_values", {}))
        return changed

    def check(self) -> None:
        if self.output not in self.nodes:
            raise ConfigError(f"Subgraph: its output {self.output!r} is not one of its nodes.")
        if self.channels_first and len(self.channels_first) != len(self.inputs):
            raise ConfigError("Subgraph: channels_first needs one value for each input.")

    @cached_property
    def order(self) -> tuple[Node, ...]:
        return ordered(self.inputs, self.nodes)

    def parameters(self, shape: Any) -> dict[str, Declared]:
        if len(each(shape)) != len(self.inputs):
            raise ConfigError(f"it takes {len(self.inputs)} input(s), not {len(each(shape))}.")
        shapes = {
            name: ExampleShape(one, one.series, first)
            for name, one, first in self._arranged(each(shape))
        }
        inferred = infer(self.order, shapes)
        fallback = ParameterOptions(**(self.defaults or {})).parameter_options()
        values = getattr(self, "_values", {})
        return {
            (full := f"{name}_{key}"): replace(
                param,
                init=values.get(full, param.init),
                owner=f"{name}_{param.owner}",
                fallback={**fallback, **param.fallback},
            )
            for name, params in inferred.params.items()
            for key, param in params.items()
        }

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        def prepare(node: Node, _: Inputs) -> tuple[Parameters, LayerContext]:
            prefix = f"{node.name}_"
            return {
                k.removeprefix(prefix): v for k, v in p.items() if k.startswith(prefix)
            }, context

        named = {
            name: replace(x, channels_first=first) for name, x, first in self._arranged(inputs)
        }
        y = walk(self.order, named, prepare, scoped=False)[self.output]
        if y.channels_first == named[self.inputs[0]].channels_first:
            y = replace(y, channels_first=inputs[0].channels_first)
        # Pretraining trains all of a layer's parameters, so they must be the autoencoder's own.
        alone = all(key.startswith(f"{self.output}_") for key in p)
        return y if alone else replace(y, autoencoder=None)

    def _arranged(self, given: Sequence[Any]) -> Iterable[tuple[str, Any, bool]]:
        """Each input's name, its signal or shape, and whether its channels are first in here."""
        orders = self.channels_first or [one.channels_first for one in given]
        return zip(self.inputs, given, orders, strict=True)

    @property
    def title(self) -> str:
        titles = [layer.title for layer in self.children()]
        return f"[{', '.join(titles)}]" if len(titles) < 4 else f"[{len(titles)} layers]"

    def children(self) -> list[Layer]:
        return [entry[0] for entry in self.nodes.values()]

    def with_children(self, change: Callable[[Layer], Layer]) -> Layer:
        nodes = {name: (change(layer), *sources) for name, (layer, *sources) in self.nodes.items()}
        return self.with_fields(nodes=nodes)


class Rescale(Layer):
    """`(x - subtract) * multiply + add`. Each has one value, or one per feature or element."""

    subtract: tuple[float, ...] = (0.0,)
    multiply: tuple[float, ...] = (1.0,)
    add: tuple[float, ...] = (0.0,)

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        subtract, multiply, add = (
            np.reshape(values, x.shape[1:] if len(values) == dims.product(x.shape[1:]) else -1)
            for values in (self.subtract, self.multiply, self.add)
        )
        return (x - subtract) * multiply + add
