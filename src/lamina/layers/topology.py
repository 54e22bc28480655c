"""Layers joined by name: putting them in order, running them, and inferring their shapes."""

import heapq
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lamina.engine import dims, ir, ops
from lamina.engine.primitives import sources
from lamina.engine.tensor import Tensor
from lamina.errors import ConfigError, ShapeError, suggest
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, declare, run
from lamina.layers.parameters import Declared
from lamina.layers.signal import ExampleShape, Signal
from lamina.layers.wrappers import name_of, unwrapped

STATE = ".state"
CHAIN_INPUT = "input"


class Node(NamedTuple):
    """A layer at its place in a network."""

    name: str
    index: int  # type: ignore[assignment]
    layer: Layer
    sources: tuple[str, ...]

    @property
    def label(self) -> str:
        name = "" if self.name == str(self.index) else f" {self.name!r}"
        return f"layer {self.index}{name} ({self.layer.title})"

    @property
    def source_names(self) -> list[str]:
        """The names of the inputs and layers that it reads."""
        return [source.removesuffix(STATE) for source in self.sources]


def chained(layers: Iterable[Any]) -> dict[str, tuple[Any, ...]]:
    """Layers as the entries of a graph, each reading the one before."""
    entries: dict[str, tuple[Any, ...]] = {}
    for index, given in enumerate(layers):
        with error_context(f"layer {index}"):
            layer = Layer.of(given)
        name = name_of(layer) or str(index)
        if name in entries:
            raise ConfigError(f"Two layers are called {name!r}. Give layer {index} another name.")
        entries[name] = (layer, next(reversed(entries), CHAIN_INPUT))
    return entries


def ordered(inputs: Iterable[str], entries: Mapping[str, Any]) -> tuple[Node, ...]:
    """The nodes of `{name: (layer, *sources)}`, each after its sources, else as declared."""
    given, names = set(inputs), list(entries)
    nodes = [_node(name, i, entries[name], given, entries) for i, name in enumerate(names)]
    waiting = {node.name: set(node.source_names) - given for node in nodes}
    readers: dict[str, list[Node]] = {name: [] for name in names}
    for node in nodes:
        for source in waiting[node.name]:
            readers[source].append(node)
    ready, order = [node.index for node in nodes if not waiting[node.name]], list[Node]()
    while ready:
        node = nodes[heapq.heappop(ready)]
        order.append(node._replace(index=len(order)))
        for reader in readers[node.name]:
            waiting[reader.name].remove(node.name)
            if not waiting[reader.name]:
                heapq.heappush(ready, reader.index)
    if stuck := [name for name in names if waiting[name]]:
        raise ConfigError(f"The nodes {stuck} form a cycle, or read from one. Remove an edge.")
    return tuple(order)


def _node(name: Any, index: int, entry: Any, inputs: set[str], entries: Mapping[str, Any]) -> Node:
    with error_context(f"node {name!r}"):
        if not isinstance(name, str) or not name or name in inputs or name.endswith(STATE):
            raise ConfigError(f"its name must be text, no input's, and not end in {STATE!r}.")
        if not isinstance(entry, tuple | list) or len(entry) < 2:
            raise ConfigError("it must be (layer, source, ...), such as (lm.Dense(8), 'x').")
        if any(isinstance(source, tuple | list) for source in entry[1:]):
            raise ConfigError("its sources follow the layer one by one: (layer, 'a', 'b').")
        node = Node(name, index, Layer.of(entry[0]), tuple(map(str, entry[1:])))
        for source in node.source_names:
            if source not in inputs and source not in entries:
                known = [*inputs, *entries]
                raise ConfigError(f"there is no source {source!r}. {suggest(source, known)}")
    return node


def upstream(nodes: Sequence[Node], names: Iterable[str]) -> set[str]:
    """`names`, and the inputs and nodes that they are computed from."""
    found = set(names)
    for node in reversed(nodes):
        if node.name in found:
            found.update(node.source_names)
    return found


@contextmanager
def error_context(label: str) -> Iterator[None]:
    """Put `label` before the message of an error in the declaration."""
    try:
        yield
    except (ConfigError, ShapeError) as error:
        error.args = (f"{label}: {error}",)
        raise


class Applied(NamedTuple):
    """A layer that has run, with what it takes to run it again."""

    layer: Layer
    p: Parameters
    source: ExampleShape


# Not in the layers' context, because a subgraph also infers its shapes, which takes none.
_applied: ContextVar[dict[str, Applied]] = ContextVar("applied")


def applied(name: str) -> Applied:
    """The earlier layer of this name, in the graph that is running or one around it."""
    known = _applied.get({})
    if name not in known:
        raise ConfigError(f"no layer before it is called {name!r}. {suggest(name, known)}")
    return known[name]


def walk(
    nodes: Iterable[Node],
    inputs: Mapping[str, Signal],
    prepare: Callable[[Node, Inputs], tuple[Parameters, LayerContext]],
    scoped: bool = True,
) -> dict[str, Signal]:
    """Run the nodes, with the parameters and context from `prepare`. Gives all signals by name."""
    signals, known = dict(inputs), dict(_applied.get({}))
    token = _applied.set(known)
    try:
        for node in nodes:
            with error_context(node.label), ir.scope(node.label if scoped else ir.current_layer()):
                as_given = unwrapped(node.layer)[-1].reads_signals_as_given
                given = tuple(_source(signals, source, as_given) for source in node.sources)
                p, context = prepare(node, given)
                signals[node.name] = run(node.layer, p, given, context)
                known[node.name] = Applied(node.layer, p, given[0].shape)
    finally:
        _applied.reset(token)
    return signals


def _source(signals: Mapping[str, Signal], source: str, as_given: bool) -> Signal:
    signal = signals[source.removesuffix(STATE)]
    if not source.endswith(STATE):
        if as_given:
            return replace(signal, value=signal.value.copy())
        # A copy is free, and keeps views from chaining through the whole depth of a network.
        value = signal.value.copy() if signal.value.ndim > 1 else signal.value[:, None]
        return replace(signal, value=value, state=(), objective=None, autoencoder=None)
    if not signal.state:
        raise ConfigError(f"it reads {source!r}, but only recurrent layers have a state.")
    return Signal(signal.state[0], channels_first=signal.channels_first, state=signal.state)


@dataclass(frozen=True)
class Inferred:
    """What follows from the shapes of a graph's inputs."""

    signals: dict[str, Signal]
    shapes: dict[str, ExampleShape]
    params: dict[str, dict[str, Declared]]


# For layers that cannot be traced with symbolic sizes. Real layers seldom have a prime width, and
# these leave the same remainder under every usual stride. The first two that fit are used: a table
# of positions may be short, and a model that reads lines of text pools their height down to 1.
_SOME_BATCH, _SOME_SIZES = 12, (61, 181, 37, 13, 29)


def infer(nodes: Sequence[Node], shapes: Mapping[str, ExampleShape]) -> Inferred:
    """Trace the nodes once, declaring each one's parameters from the shapes that reach it.

    Free sizes are symbols: one each or, if a layer needs that, one for the same axis of all inputs.
    """
    batch = dims.symbol("batch")
    try:
        return _inferred(nodes, shapes, batch, lambda name, axis: dims.symbol(f"{name}.{axis}"))
    except dims.SizeDependent:
        pass
    try:
        return _inferred(nodes, shapes, batch, lambda name, axis: dims.symbol(f"size.{axis}"))
    except dims.SizeDependent:
        pass
    if not any(None in shape for shape in shapes.values()):
        return _inferred(nodes, shapes, _SOME_BATCH, lambda name, axis: _SOME_SIZES[0])
    fitting, errors = [], []
    for size in _SOME_SIZES:
        try:
            fitting.append(_at_size(nodes, shapes, size))
        except ShapeError as error:
            errors.append(error)
        if len(fitting) == 2:
            return _common(nodes, *fitting)
    raise errors[0]


def _at_size(nodes: Sequence[Node], shapes: Mapping[str, ExampleShape], size: int) -> Inferred:
    stand_ins = {size << halvings for halvings in range(7)}
    try:
        return _inferred(nodes, shapes, _SOME_BATCH, lambda name, axis: size, stand_ins)
    except ShapeError:
        # Branches that are halved, enlarged and joined, as in a U-Net, need a size that halves.
        return _inferred(nodes, shapes, _SOME_BATCH, lambda name, axis: size * 64, stand_ins)


def _common(nodes: Sequence[Node], first: Inferred, second: Inferred) -> Inferred:
    """What holds at both stand-in sizes. A size that differs between them is free."""
    for node in nodes:
        one, other = ([p.shape for p in at.params[node.name].values()] for at in (first, second))
        if one != other:
            raise ShapeError(
                f"{node.label}: its parameters depend on a free size. Fix the input's sizes, or "
                "put a global pool before it."
            )
    for name, shape in first.shapes.items():
        sizes = [a if a == b else None for a, b in zip(shape, second.shapes[name], strict=True)]
        first.shapes[name] = ExampleShape(sizes, shape.series, shape.channels_first)
    return first


def _inferred(
    nodes: Sequence[Node],
    shapes: Mapping[str, ExampleShape],
    batch: dims.Size,
    free: Callable[[str, int], dims.Size],
    stand_ins: Container[dims.Size] = (),
) -> Inferred:
    params: dict[str, dict[str, Declared]] = {}

    def shape_of(signal: Signal) -> ExampleShape:
        sizes = [None if size in stand_ins else size for size in signal.shape]
        return ExampleShape(sizes, signal.series, signal.channels_first)

    def prepare(node: Node, inputs: Inputs) -> tuple[Parameters, LayerContext]:
        declared = params[node.name] = declare(node.layer, [shape_of(s) for s in inputs])
        p = {key: Tensor(sources.read(key, 0, param.shape)) for key, param in declared.items()}
        return p, LayerContext()

    def entry(name: str, shape: ExampleShape) -> Signal:
        sizes = [free(name, axis) if size is None else size for axis, size in enumerate(shape)]
        value = Tensor(sources.read(name, 0, (batch, *sizes)))
        return Signal(value, None, shape.series, shape.channels_first)

    signals = walk(nodes, {name: entry(name, shape) for name, shape in shapes.items()}, prepare)
    return Inferred(signals, {name: shape_of(signal) for name, signal in signals.items()}, params)


class Shared(Layer):
    """An earlier layer, applied again with the same weights.

    Attributes:
        target: The name of that layer.
        transpose: Runs a dense or convolutional layer backwards, without its bias, as the decoder
            of an autoencoder with tied weights does.

    Example:
        >>> layers = [lm.Dense(3, name="encode"), lm.Shared("encode", transpose=True)]
        >>> net = lm.Sequential(layers, input=8)
        >>> net.predict(np.ones((2, 8))).shape, len(net.params)
        ((2, 8), 27)
    """

    shares_steps = False
    arity = (1, None)

    target: str
    transpose: bool = False

    @property
    def borrows_from(self) -> Collection[str]:
        return (self.target,)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        layer, p, source = applied(self.target)
        if context.frozen:
            p = {key: ops.stop_gradient(context.stored(value)) for key, value in p.items()}
        if self.transpose:
            return layer.transposed(p, inputs[0], source, context)
        return run(layer, p, inputs, context)
