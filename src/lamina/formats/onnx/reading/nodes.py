"""Grouping steps into layers: one for each step that computes on the data."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from lamina.effort import spend
from lamina.engine.dims import Dim
from lamina.formats.onnx.reading.flattening import FlatGraph
from lamina.formats.onnx.reading.folding import Folded
from lamina.layers.operators.constants import SMALL
from lamina.layers.operators.layer import Operand, Operator, Result, Weight
from lamina.layers.operators.steps import Step
from lamina.layers.topology import STATE

_READING_SIZES = ("Shape", "Size", "EyeLike")


def data_values(graph: FlatGraph) -> set[str]:
    """The values that depend on the inputs' elements, and not only on their sizes."""
    data = set(graph.inputs)
    for step in graph.steps:
        if step.operator not in _READING_SIZES and not data.isdisjoint(step.reads()):
            data.update(filter(None, step.outputs))
    return data


def without_unused_steps(graph: FlatGraph) -> list[Step]:
    needed, kept = set(graph.outputs.values()), []
    for step in reversed(graph.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.reads())
            kept.append(step)
    return kept[::-1]


def entries_of(
    folded: Folded, weights: Mapping[str, Weight], data: set[str], batch: int | None, dtype: str
) -> dict[str, tuple[Any, ...]]:
    """The entries of a `Graph`, with one for each output last. `dtype` is the network's."""
    graph, grouping = folded.graph, _Grouping(folded.graph, weights, batch)
    steps = without_unused_steps(graph)
    readers = Counter(name for step in steps for name in set(step.reads()))

    def stands_alone(name: str) -> bool:
        """A mask that is made from sizes, and that many layers read, is made once too."""
        grows = name in folded.values and isinstance(folded.values[name].size, Dim)
        return name in data or (grows and readers[name] > 1)

    for step in steps:
        grouping.add(step, any(map(stands_alone, step.outputs)))
    for name, value in graph.outputs.items():
        grouping.add_output(name, value, dtype)
    return grouping.entries


class _Grouping:
    def __init__(self, graph: FlatGraph, weights: Mapping[str, Weight], batch: int | None) -> None:
        self.entries: dict[str, tuple[Any, ...]] = {}
        self._graph, self._weights = graph, weights
        self._sources = {x: (x, Operand(x, graph.types[x], 0, batch)) for x in graph.inputs}
        self._pending: dict[str, tuple[int, Step]] = {}
        self._holders: dict[str, str] = {}
        self._taken = {*graph.inputs, *graph.outputs}

    def add(self, step: Step, as_layer: bool) -> None:
        if not as_layer:
            self._pending |= dict.fromkeys(step.outputs, (len(self._pending), step))
            return
        title = next(filter(None, map(self._graph.titles.get, step.outputs)), "")
        name = title or f"{step.operator}_{len(self.entries)}"
        while name in self._taken or name.endswith(STATE):
            name += f"_{len(self.entries)}"
        self._taken.add(name)
        self.entries[name] = self._entry(name, step)
        results = [y for y in step.outputs if y]
        for i, value in enumerate(results):
            self._sources[value] = name, Operand(value, self._graph.types[value], i)

    def add_output(self, name: str, value: str, own_float: str) -> None:
        dtype: Any = self._graph.types[value]
        if value not in self._sources or value in self._graph.inputs:
            copy = self._graph.unused(f"{value}_output")
            self._graph.types[copy] = dtype
            self.add(Step("Identity", 1, [value], [copy], {}, dtype), as_layer=True)
            value = copy
        source, operand = self._sources[value]
        unused = [one for one in self._graph.module_weights if one not in self._holders]
        self.entries[name] = (
            Result(None if dtype == own_float else dtype, operand.result, tuple(unused)),
            source,
        )

    def _entry(self, name: str, last: Step) -> tuple[Any, ...]:
        steps: dict[int, Step] = {}
        read = dict.fromkeys(last.reads())
        for value in (queue := list(read)):
            spend()
            if value in self._pending:
                steps.update([self._pending[value]])
                new = [x for x in dict.fromkeys(self._pending[value][1].reads()) if x not in read]
                read |= dict.fromkeys(new)
                queue += new
        weights, constants, shared = {}, {}, {}
        for value in (one for one in read if one in self._graph.constants):
            array = self._graph.constants[value]
            is_large = value in self._weights or array.size > SMALL
            if is_large and self._holders.setdefault(value, name) != name:
                shared[value] = self._holders[value]
            elif value in self._weights:
                weights[value] = self._weights[value]
            else:
                constants[value] = array
        # A layer needs a source, even one that computes a constant.
        given = [self._sources[x] for x in read if x in self._sources]
        sources, operands = zip(*given or [next(iter(self._sources.values()))], strict=True)
        ordered = [steps[place] for place in sorted(steps)]
        held: dict[str, Any] = {"weights": weights, "constants": constants, "shared": shared}
        return Operator([*ordered, last], operands, **held), *sources
