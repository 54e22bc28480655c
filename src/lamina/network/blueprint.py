"""A network's declaration, and all that follows from it before there are any numbers."""

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from lamina.effort import metered
from lamina.engine.tensor import tracing
from lamina.errors import ConfigError, suggest
from lamina.layers.base import Layer, throughout
from lamina.layers.operators.layer import Result
from lamina.layers.signal import ExampleShape
from lamina.layers.topology import CHAIN_INPUT, Node, chained, error_context, infer, ordered
from lamina.layers.wrappers import Frozen, unwrapped
from lamina.network.inputs import Input
from lamina.network.options import Options
from lamina.network.slots import Slot


class Head(NamedTuple):
    """An output that has a loss. `labels` is None if the loss takes none."""

    labels: ExampleShape | None
    kind: str


class Blueprint:
    """Immutable. Building one checks the declaration, and allocates nothing.

    Attributes:
        chain: Whether it was declared as a list of layers.
        nodes: In the order of the flat vector.
        shapes: The shape of one example, for each input and node.
        effort: What it took to infer them, which is limited in files.
        heads: The outputs that have a loss.
        output_types: The outputs of an imported graph that are not of the network's own float.
        batch: The only batch size that it works for, if there is one.
        unbatched: Whether its inputs have no batch axis, and count as one example.
        giving_logits: Those of them that lack the softmax or sigmoid that their loss applies.
        pretrainable: The nodes that have an unsupervised loss.
        slots: The parameters, in the order of the flat vector, whose length is `size`.
        extent: The length of the buffer "gradients": `size`, then room for the statistics' changes.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any],
        entries: Mapping[str, Any],
        outputs: Iterable[str],
        options: Options,
        chain: bool = False,
    ) -> None:
        if not inputs or not entries:
            raise ConfigError("A network needs at least one input and one layer.")
        self.inputs = {}
        for name, given in inputs.items():
            with error_context(f"input {name!r}"):
                if not isinstance(name, str):
                    raise ConfigError("its name must be text.")
                self.inputs[name] = Input.of(given)
        self.chain, self.nodes = chain, ordered(inputs, entries)
        self.by_name = {node.name: node for node in self.nodes}
        self.outputs = tuple(dict.fromkeys(outputs))
        if not self.outputs:
            raise ConfigError("A network needs at least one output.")
        for name in self.outputs:
            if name not in self.by_name:
                raise ConfigError(
                    f"Unknown node {name!r} in the outputs. {suggest(name, self.by_name)}"
                )
        self.seed = int.from_bytes(os.urandom(4)) if options.seed is None else options.seed
        self.options = options.with_fields(seed=self.seed)

        with tracing(options.dtype), metered() as meter:
            inferred = infer(self.nodes, {name: given.shape for name, given in self.inputs.items()})
        self.shapes, self.effort = inferred.shapes, meter.spent
        self.pretrainable = [name for name, out in inferred.signals.items() if out.autoencoder]
        self.heads = {
            name: Head(self._like(name, objective.labels), objective.kind)
            for name in self.outputs
            if (objective := inferred.signals[name].objective)
        }
        self.output_types = {
            name: dtype
            for name in self.outputs
            if isinstance(layer := unwrapped(self.by_name[name].layer)[-1], Result)
            and (dtype := layer.type_of(inferred.signals[name])) not in (None, options.dtype)
        }
        self.batch = next((one.batch for one in self.inputs.values() if one.batch), None)
        self.unbatched = not all(getattr(one, "batched", True) for one in self.inputs.values())
        objectives = {name: inferred.signals[name].objective for name in self.heads}
        self.giving_logits = [n for n, one in objectives.items() if one and one.scores is not None]
        declared = [(n, *item) for n in self.nodes for item in inferred.params[n.name].items()]
        self.size = self.extent = sum(math.prod(param.shape) for _, _, param in declared)
        self._slots_of: dict[str, list[Slot]] = {node.name: [] for node in self.nodes}
        slots: dict[str, Slot] = {}
        offset, defaults = 0, options.parameter_options()
        for node, key, param in declared:
            place = self.extent if param.role == "statistic" else offset
            slot = Slot(
                node, key, offset, place, param, {**param.fallback, **defaults, **param.options}
            )
            if slots.setdefault(slot.full_key, slot) is not slot:
                raise ConfigError(f"Two parameters have the key {slot.full_key!r}. Rename a layer.")
            self._slots_of[node.name].append(slot)
            offset += slot.size
            self.extent += slot.size * slot.is_statistic
        self.slots = list(slots.values())

    @classmethod
    def of_chain(cls, layers: Iterable[Any], input: Any, options: Options) -> "Blueprint":
        entries = chained(layers)
        return cls({CHAIN_INPUT: input}, entries, list(entries)[-1:], options, chain=True)

    def _like(self, name: str, sizes: tuple[Any, ...] | None) -> ExampleShape | None:
        """One example of a batch of labels of these sizes, free wherever the output is."""
        if sizes is None:
            return None
        output = self.shapes[name]
        free = [i for i, size in enumerate(output) if size is None]
        sizes = tuple(None if i in free else size for i, size in enumerate(sizes[1:]))
        return ExampleShape(sizes, output.series, output.channels_first)

    @property
    def entries(self) -> dict[str, tuple[Any, ...]]:
        return {node.name: (node.layer, *node.sources) for node in self.nodes}

    def entries_with(self, layers: Mapping[str, Layer]) -> dict[str, tuple[Any, ...]]:
        """`entries`, with these layers in the place of the nodes' own.

        Nested networks among the others forget the values that they started from, which an edit
        may leave without a place.
        """
        return {
            node.name: (
                layers.get(node.name) or throughout(node.layer, lambda layer: layer),
                *node.sources,
            )
            for node in self.nodes
        }

    def changed(self, **changes: Any) -> "Blueprint":
        """A blueprint with some of the constructor's arguments replaced."""
        return Blueprint(**(self._arguments() | changes))

    def _arguments(self) -> dict[str, Any]:
        names = ("inputs", "entries", "outputs", "options", "chain")
        return {name: getattr(self, name) for name in names}

    def __reduce__(self) -> Any:
        return Blueprint, tuple(self._arguments().values())

    def slots_of(self, node: Node) -> list[Slot]:
        return self._slots_of[node.name]

    def is_frozen(self, node: Node) -> bool:
        """Whether it is in `Frozen`, or each layer in it that has parameters is."""
        if slots := self.slots_of(node):
            return all(slot.param.frozen for slot in slots)
        return any(isinstance(layer, Frozen) for layer in unwrapped(node.layer))

    def span_of(self, node: Node) -> slice:
        slots = self.slots_of(node)
        return slice(slots[0].offset, slots[-1].span.stop) if slots else slice(0, 0)

    def find(self, which: Any) -> Node:
        """The node with this name or index."""
        if isinstance(which, str):
            if which not in self.by_name:
                raise _NoSuchName(f"There is no layer {which!r}. {suggest(which, self.by_name)}")
            return self.by_name[which]
        if not isinstance(which, Integral) or isinstance(which, bool):
            raise ConfigError(f"A layer is chosen by its index or name, not by {which!r:.60}.")
        if not -len(self.nodes) <= int(which) < len(self.nodes):
            raise _NoSuchIndex(f"There is no layer {which}: the last is {len(self.nodes) - 1}.")
        return self.nodes[int(which)]

    def find_all(self, which: Iterable[Any]) -> list[Node]:
        """The nodes given by names, indices, slices or lists of them; all, if `which` is empty."""

        def found(one: Any) -> list[Node]:
            if isinstance(one, slice):
                start, stop = (
                    self.find(e).index if isinstance(e, str) else e for e in (one.start, one.stop)
                )
                return list(self.nodes[slice(start, stop, one.step)])
            if isinstance(one, list | tuple | range):
                return [node for item in one for node in found(item)]
            return [self.find(one)]

        return found(tuple(which) or slice(None))


class _NoSuchName(ConfigError, KeyError):
    __str__ = ConfigError.__str__


class _NoSuchIndex(ConfigError, IndexError):
    pass
