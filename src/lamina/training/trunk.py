"""Running a frozen trunk once for each example, and not once in each epoch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.engine import ir
from lamina.engine.primitives.markers import HOST_CALL
from lamina.engine.primitives.sources import RANDOM, READ
from lamina.engine.tensor import value_of
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Activations, Feed, feed_of
from lamina.execution.running import compute
from lamina.execution.tasks import Task
from lamina.execution.trace import Trace
from lamina.layers.base import within
from lamina.layers.signal import Signal
from lamina.layers.topology import STATE, upstream
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network

MOST_BYTES = 512 << 20


def behind_trunk(network: Network, data: Dataset | None) -> Dataset | None:
    """The same batches, with the trunk's outputs for inputs; None if those cannot be kept."""
    blueprint = network.blueprint
    frozen = any(slot.param.frozen for slot in blueprint.slots)
    if not (frozen and isinstance(data, Examples) and len(data)) or blueprint.options.truncate:
        return None
    traced, _ = compiler_of(network).traced_for(
        _Trunk(), _inputs(network, data.subset([0]).arrays())
    )
    shapes = {name: tuple(blueprint.shapes[name]) for name in traced.outputs}
    size = len(data) * sum(map(math.prod, shapes.values())) * network.dtype.itemsize
    independent = bool(shapes and traced.row_shapes)
    return _Cached(network, data, shapes) if independent and size <= MOST_BYTES else None


def _inputs(network: Network, batch: Batch) -> Feed:
    return feed_of(network.blueprint, Batch(batch.x, mask=batch.mask))


@dataclass(frozen=True)
class _Trunk(Task):
    """The outputs, by layer, that are the same in every epoch and that the other layers read.

    There are none unless they have a fixed size and no mask, and are all that those layers need.
    """

    def build(self, trace: Trace) -> None:
        blueprint = trace.blueprint
        signals = trace.forward(True, blueprint.by_name)
        varying = _varying(blueprint, signals) & upstream(blueprint.nodes, blueprint.outputs)
        head = [node for node in blueprint.nodes if node.name in varying]
        read = {source for node in head for source in node.sources}
        edge = [name for name in signals if name in read - varying]
        layers = [layer for node in head for layer in within(node.layer)]
        shared = {name for layer in layers for name in layer.borrows_from}
        trunk = upstream(blueprint.nodes, edge)
        if (
            {source.removesuffix(STATE) for source in read - set(edge)} <= varying
            and set(blueprint.outputs) | (shared & signals.keys()) <= varying
            and any(slot.node.name in trunk for slot in blueprint.slots)
            and all(_is_plain(signals[n], trace) and None not in blueprint.shapes[n] for n in edge)
        ):
            for name in edge:
                trace.output(name, signals[name].value)


def _is_plain(signal: Signal, trace: Trace) -> bool:
    """Whether floats with a row per example are all of it. An ONNX node may give more."""
    value, is_alone = signal.value, signal.mask is None and not getattr(signal, "others", ())
    return is_alone and value.shape[:1] == (trace.batch,) and value.dtype.kind != "i"


def _varying(blueprint: Blueprint, signals: Mapping[str, Signal]) -> set[str]:
    """The layers whose output in training may change from one step to the next."""
    trained = {slot.offset for slot in blueprint.slots if not slot.param.frozen}
    values = {name: value_of(signal.value) for name, signal in signals.items()}
    changing: set[ir.OpNode] = set()
    for op in ir.ancestors(values.values()):
        buffer = op.attrs["buffer"] if op.op is READ else None
        if (
            op.op is HOST_CALL
            or op.op is RANDOM
            or op.attrs.get("draw")  # Attention with dropout.
            or buffer == "scalars"
            or (buffer == "params" and op.attrs["offset"] in trained)
            or any(value.node in changing for value in op.inputs)
        ):
            changing.add(op)
    found = {name for name, value in values.items() if value.node in changing}
    for node in blueprint.nodes:
        # A user's own layer may act otherwise in validation, and batch norm moves its statistics.
        own = not all(layer.built_in for layer in within(node.layer))
        loose = not blueprint.is_frozen(node) and (own or blueprint.slots_of(node))
        if loose or not found.isdisjoint(node.source_names):
            found.add(node.name)
    return found


class _Cached(Dataset):
    """Examples whose inputs go through the trunk when first met, and are not read again."""

    def __init__(
        self, network: Network, examples: Examples, shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self._network, self._examples, count = network, examples, len(examples)
        self._kept = {n: np.zeros((count, *shape), network.dtype) for n, shape in shapes.items()}
        self._known = np.zeros(count, bool)
        rows = np.arange(count) if examples.rows is None else examples.rows
        self._places = np.zeros(len(replace(examples, rows=None)), np.int64)
        self._places[rows] = np.arange(count)
        self._needed = self._places[rows]
        self._labels = replace(examples, stores=replace(examples.stores, x=self._places, mask=None))

    def batches(
        self,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        skip: int = 0,
    ) -> Iterator[Batch]:
        order = batch_size, shuffle, seed, epoch, skip
        inputs = None if self._known[self._needed].all() else self._examples.batches(*order)
        for rows in self._examples.batch_rows(*order):
            batch = replace(self._labels, rows=rows).arrays()
            if inputs is not None:
                self._fill(batch.x, next(inputs))
            x = Activations({name: kept[batch.x] for name, kept in self._kept.items()})
            yield replace(batch, x=x)

    def _fill(self, places: np.ndarray, batch: Batch) -> None:
        if not self._known[places].all():
            outputs = compute(self._network, _Trunk(), _inputs(self._network, batch))
            for name, kept in self._kept.items():
                kept[places] = outputs[name]
            self._known[places] = True
