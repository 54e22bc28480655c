"""Rounding a batch's sizes up, so that a network which meets very many shapes needs few plans."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from lamina.engine.dims import bind_shape
from lamina.errors import LaminaError
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Feed, Field, rows_of
from lamina.execution.running import compute
from lamina.execution.tasks import Task
from lamina.layers import attention, dense, norms, recurrent, wrappers
from lamina.layers.adapters import Adapted
from lamina.layers.bags import EmbeddingBag
from lamina.layers.base import Layer, within
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.dropout import NoiseLayer
from lamina.layers.embedding import Embedding, PositionEmbedding, SegmentEmbedding
from lamina.layers.global_pooling import GlobalPool
from lamina.layers.merging import Elementwise, Merge
from lamina.layers.output import LossLayer, Output
from lamina.layers.series import FirstStep, LastStep
from lamina.layers.subgraph import Subgraph
from lamina.layers.topology import Shared
from lamina.layers.transformer import TransformerBlock
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.nn.activations import FunctionActivation, PositionSoftmax
from lamina.parts import Part

# A shape that comes this many times running is given a plan of its own.
_STEADY = 8

_IGNORING_PADDING = (
    *(dense.Dense, dense.ActivationLayer, Output, LossLayer, Embedding, PositionEmbedding),
    *(SegmentEmbedding, FirstStep, LastStep, Shared),
    *(norms.LayerNorm, norms.RMSNorm, norms.L2Normalize, BatchNorm, NoiseLayer),
    *(
        attention.QueryAttention,
        recurrent.Recurrent,
        TransformerBlock,
        GlobalPool,
        Elementwise,
        Merge,
        Subgraph,
    ),
    *(wrappers.Frozen, wrappers.Bidirectional, wrappers.LastTimeStep, Adapted, EmbeddingBag),
)


class Rounding:
    """Which shapes a network predicts as they are: all, until their plans fill half of the cache.

    From then on a new shape is padded, where that costs less than planning it would. Padding may
    change the order of sums, so a shape stays as it was first run unless the results are identical.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self._dtype, self._series = blueprint.options.dtype, paddable_series(blueprint)
        self._exact: set[Hashable] = set()
        self._planned_bytes = 0
        self._spare_steps = 0.0
        self._latest: tuple[Hashable, int] = None, 0

    def compute(self, network: Network, task: Task, feed: Feed) -> tuple[dict[str, Any], bool]:
        """The task's outputs, and whether the feed was run as it is."""
        compiler, key = compiler_of(network), (task, *((f, a.shape) for f, a in feed.items()))
        repeats = self._latest[1] + 1 if key == self._latest[0] else 1
        self._latest = key, repeats
        if key in self._exact:
            return compute(network, task, feed), True
        if self._planned_bytes < compiler.calls.capacity // 2:
            outputs = compute(network, task, feed)
            cost = network.backend.cost(compiler.call(task, feed).plan)
            self._exact.add(key)
            self._planned_bytes += cost.nbytes
            self._spare_steps = max(self._spare_steps, cost.runs * self._steps(feed))
            return outputs, True
        rounded = self._rounded(network, task, feed)
        if rounded is None:
            return compute(network, task, feed), True
        if repeats == _STEADY:
            outputs = compute(network, task, feed)
            if all(np.array_equal(y, rounded[name]) for name, y in outputs.items()):
                self._exact.add(key)
        return rounded, False

    def _steps(self, feed: Feed, size: Any = int) -> int:
        """Rows times length, which the work is about proportional to."""
        lengths = [feed[Field("x", name)].shape[axis] for name, axis in self._series.items()]
        return int(size(rows_of(feed)) * size(max(lengths, default=1)))

    def _rounded(self, network: Network, task: Task, feed: Feed) -> dict[str, Any] | None:
        traced, sizes = compiler_of(network).traced_for(task, feed)
        added = self._steps(feed, _round_up) - self._steps(feed)
        if getattr(task, "training", False) or not traced.row_shapes:
            return None
        if not 0 < added <= self._spare_steps:
            return None
        try:
            outputs = compute(network, task, self._padded(feed))
        except LaminaError:
            return None  # If the fault is not the padding's, the feed itself will show it.
        shapes = {name: bind_shape(shape, sizes) for name, shape in traced.outputs.items()}
        return {name: y[tuple(map(slice, shapes[name]))].copy() for name, y in outputs.items()}

    def _padded(self, feed: Feed) -> Feed:
        """With copies of the last example, and with masked steps after each series."""
        rows, padded = rows_of(feed), dict(feed)
        masks = [feed.get(Field("mask", name)) for name in self._series]
        given = [mask for mask in masks if mask is not None]
        lengths = {feed[Field("x", name)].shape[axis] for name, axis in self._series.items()}
        alike = len(lengths) == 1 and len(given) in (0, len(masks))
        if alike and all(mask.any(axis=1).all() for mask in given):
            for (name, axis), mask in zip(self._series.items(), masks, strict=True):
                x = feed[Field("x", name)]
                mask = np.ones((rows, x.shape[axis]), self._dtype) if mask is None else mask
                padded[Field("x", name)] = _extended(x, axis)
                padded[Field("mask", name)] = _extended(mask, 1)
                padded[Field("mask", name)][:, x.shape[axis] :] = 0
        return {field: _extended(array, 0) for field, array in padded.items()}


def rounding_of(network: Network) -> Rounding:
    derived = network.derived
    found: Rounding = derived.get(Rounding) or derived.setdefault(
        Rounding, Rounding(network.blueprint)
    )
    return found


def _round_up(size: int) -> int:
    """The next of 1, 2, ..., 8, 10, 12, 14, 16, 20, 24, ..., which adds less than a quarter."""
    unit = 1 << max(0, (size - 1).bit_length() - 3)
    return -(-size // unit) * unit


def _extended(array: np.ndarray, axis: int) -> np.ndarray:
    """A copy of a round size along the axis, which repeats its last entry."""
    return array.take(np.arange(_round_up(array.shape[axis])), axis, mode="clip")


def paddable_series(blueprint: Blueprint) -> dict[str, int]:
    """The series inputs' time axes, if masked steps at the end are known to change nothing."""
    shapes = {name: one.shape for name, one in blueprint.inputs.items() if one.shape.series}
    layers = (layer for node in blueprint.nodes for layer in within(node.layer))
    if all(shape[0] is None for shape in shapes.values()) and all(map(_ignores_padding, layers)):
        return {name: shape.time_axis for name, shape in shapes.items()}
    return {}


def _ignores_padding(layer: Layer) -> bool:
    """Users' own code might not look at the mask."""
    parts = [
        layer,
        *(one for one in vars(layer).values() if callable(one) or isinstance(one, Part)),
    ]
    return (
        isinstance(layer, _IGNORING_PADDING)
        and getattr(layer, "masked_state", "carry") == "carry"
        and not getattr(layer, "needs_all_masks", False)
        and not (isinstance(layer, Merge) and layer.axis is not None)
        and all(type(one).__module__.startswith("lamina.") for one in parts)
        and not any(isinstance(one, FunctionActivation | PositionSoftmax) for one in parts)
    )
