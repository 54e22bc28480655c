"""Running a frozen trunk once for each example, and not once in each epoch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.ragged import Ragged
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
from lamina.layers.signal import ExampleShape, Signal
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
    series = _series(data) if any(None in shape for shape in shapes.values()) else None
    if not (shapes and traced.row_shapes) or (
        series is None and any(None in s for s in shapes.values())
    ):
        return None
    cached = _Cached(network, data, shapes, series)
    return cached if cached.nbytes <= MOST_BYTES else None


def _series(data: Examples) -> Ragged | None:
    """One of the inputs, if all are ragged series of the same lengths, with no other mask."""
    x = data.stores.x
    first, *others = x.values() if isinstance(x, dict) else [x]
    if not isinstance(first, Ragged) or data.stores.mask is not None:
        return None
    alike = (isinstance(one, Ragged) and (one.lengths == first.lengths).all() for one in others)
    return first if all(alike) else None


def _inputs(network: Network, batch: Batch) -> Feed:
    return feed_of(network.blueprint, Batch(batch.x, mask=batch.mask))


@dataclass(frozen=True)
class _Trunk(Task):
    """The outputs, by layer, that are the same in every epoch and that the other layers read.

    There are none unless they are all that those layers need, and each has a fixed size and no
    mask, or else a fixed size at each step of an input.
    """

    def build(self, trace: Trace) -> None:
        blueprint = trace.blueprint
        signals = trace.forward(True, [*blueprint.inputs, *blueprint.by_name])
        masks = [signals.pop(name).time_mask for name in blueprint.inputs]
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
            and all(_is_plain(signals[n], blueprint.shapes[n], masks, trace) for n in edge)
        ):
            for name in edge:
                trace.output(name, signals[name].value)


def _is_plain(signal: Signal, shape: ExampleShape, masks: Sequence[Any], trace: Trace) -> bool:
    """Whether it is only floats, by example or by step of the `masks`. ONNX may give more."""
    if None not in shape:
        has_rows = signal.mask is None
    else:
        own = signal.time_mask is not None and any(signal.mask is mask for mask in masks)
        has_rows = own and None not in shape[1:] and not signal.filled
    value, is_alone = signal.value, has_rows and not getattr(signal, "others", ())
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
    """Examples whose inputs go through the trunk when first met, and are not read again.

    Outputs of free length have the steps of `series`, and are kept end to end without padding.
    """

    def __init__(
        self,
        network: Network,
        examples: Examples,
        shapes: Mapping[str, tuple[Any, ...]],
        series: Ragged | None,
    ) -> None:
        self._network, self._examples, count = network, examples, len(examples)
        rows = np.arange(count) if examples.rows is None else examples.rows
        self._starts = np.cumsum([0] if series is None else np.r_[0, series.lengths[rows]])
        self._by_step = {name for name, shape in shapes.items() if None in shape}
        self._shapes = {
            name: (int(self._starts[-1]), *shape[1:]) if None in shape else (count, *shape)
            for name, shape in shapes.items()
        }
        self.nbytes = sum(map(math.prod, self._shapes.values())) * network.dtype.itemsize
        self._known = np.zeros(count, bool)
        self._places = np.zeros(len(replace(examples, rows=None)), np.int64)
        self._places[rows] = np.arange(count)
        self._needed = self._places[rows]
        x = {"places": self._places} | ({} if series is None else {"series": series})
        self._labels = replace(examples, stores=replace(examples.stores, x=x, mask=None))

    @cached_property
    def _kept(self) -> dict[str, np.ndarray]:
        return {name: np.zeros(shape, self._network.dtype) for name, shape in self._shapes.items()}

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
            places, mask = batch.x["places"], batch.mask and batch.mask["series"]
            if inputs is not None:
                self._fill(places, mask, next(inputs))
            x = Activations({name: self._taken(name, places, mask) for name in self._kept})
            yield replace(batch, x=x, mask=mask)

    def _steps(self, places: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Where the steps that are present are kept."""
        return np.asarray((self._starts[places, None] + np.arange(mask.shape[1]))[mask > 0])

    def _taken(self, name: str, places: np.ndarray, mask: np.ndarray) -> np.ndarray:
        kept = self._kept[name]
        if name not in self._by_step:
            return np.asarray(kept[places])
        padded = np.zeros((*mask.shape, *kept.shape[1:]), kept.dtype)
        padded[mask > 0] = kept[self._steps(places, mask)]
        return padded

    def _fill(self, places: np.ndarray, mask: np.ndarray, batch: Batch) -> None:
        if not self._known[places].all():
            outputs = compute(self._network, _Trunk(), _inputs(self._network, batch))
            for name, kept in self._kept.items():
                if name in self._by_step:
                    kept[self._steps(places, mask)] = outputs[name][mask > 0]
                else:
                    kept[places] = outputs[name]
            self._known[places] = True
