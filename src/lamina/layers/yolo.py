"""The output layer of YOLOv2 (Redmon and Farhadi 2016, arXiv:1612.08242)."""

from dataclasses import KW_ONLY, replace

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import Inputs, LayerContext, Parameters
from lamina.layers.signal import Objective, Signal, select
from lamina.layers.sliding import Spatial
from lamina.nn.losses import LossLike, row_losses
from lamina.validation import NonNegative, Positive


class Yolo2Output(Spatial):
    """Reads each cell of a grid as one box for each prior, and scores the boxes against labels.

    A box is the channels (x, y, width, height, confidence, *classes). In the output, x and y are
    the centre within the cell, from 0 to 1, the sizes are in cells, and the classes sum to 1.

    Labels are the same grid with the channels (left, top, right, bottom, *one-hot class), in cells.
    An object is written in the cell that holds its centre, and the other cells are zero. The box
    that overlaps it most learns its place, its class and, as its confidence, that overlap. All
    other boxes learn a confidence of 0.

    Attributes:
        priors: The (width, height) in cells that each box has when its input is 0.
        coordinate_weight: Multiplies the loss of centres and sizes.
        no_object_weight: Multiplies the loss of confidence in boxes that have no object.
        position_loss: Compares the centres, and the square roots of the sizes.
    """

    rank = 2

    priors: tuple[tuple[Positive, Positive], ...]
    _: KW_ONLY
    coordinate_weight: NonNegative = 5.0
    no_object_weight: NonNegative = 0.5
    position_loss: LossLike = "l2"
    class_loss: LossLike = "l2"

    def check(self) -> None:
        if not self.priors:
            raise ConfigError("Yolo2Output: priors needs at least one (width, height).")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        self.require_rank(inputs[0].shape)
        x, count = inputs[0].value, len(self.priors)
        *grid, channels = x.shape
        if channels % count or channels // count < 6:
            raise ShapeError(
                f"its {count} priors need {count} * (5 + classes) channels, with at least one "
                f"class, not {channels}. Change the filters of the layer before."
            )
        z = x.reshape(*grid, count, channels // count)
        centre, confidence = ops.sigmoid(z[..., :2]), ops.sigmoid(z[..., 4])
        size, logits = np.exp(z[..., 2:4]) * np.array(self.priors), z[..., 5:]
        boxes = np.concatenate([centre, size, confidence[..., None], ops.softmax(logits)], axis=-1)

        def rows(labels: Array, present: Array | None) -> Array:
            y = select(present, labels)[..., None, :]
            overlap = _overlap(centre + _cell_corners(*grid[1:]), size, y[..., :2], y[..., 2:4])
            best = np.argmax(overlap, axis=-1, keepdims=True) == ops.arange(count)
            answers = best & (y[..., 4:].sum(axis=-1) > 0)
            classes = np.broadcast_to(y[..., 4:], logits.shape)
            with_object = (
                self.coordinate_weight * self._misplacement(centre, size, y, answers, context)
                + (overlap - confidence) ** 2
                + row_losses(self.class_loss, classes, logits, "softmax", context, answers)
            )
            without = self.no_object_weight * confidence**2
            return np.where(answers, with_object, without).sum(axis=-1)

        objective = Objective(rows, (*grid, 4 + logits.shape[-1]))
        return replace(inputs[0].carrying(boxes.reshape(x.shape)), objective=objective)

    def _misplacement(
        self, centre: Array, size: Array, y: Array, answers: Array, context: LayerContext
    ) -> Array:
        low, high = y[..., :2], y[..., 2:4]
        pairs = ((low + high) / 2 % 1, centre), (np.sqrt(high - low), np.sqrt(size))
        of_centre, of_size = (
            row_losses(
                self.position_loss, np.broadcast_to(a, b.shape), b, "identity", context, answers
            )
            for a, b in pairs
        )
        return of_centre + of_size


def _cell_corners(height: int, width: int) -> Array:
    """The (x, y) of each cell's top left corner, as (height, width, 1, 2)."""
    column, row = ops.arange(width), ops.arange(height)[:, None]
    corners = [np.broadcast_to(one, (height, width)) for one in (column, row)]
    return np.stack(corners, axis=-1)[:, :, None]


def _overlap(centre: Array, size: Array, low: Array, high: Array) -> Array:
    """Intersection over union, of boxes given by centre and size with boxes given by corners."""
    sides = np.maximum(np.minimum(centre + size / 2, high) - np.maximum(centre - size / 2, low), 0)
    shared, predicted, true = (one[..., 0] * one[..., 1] for one in (sides, size, high - low))
    return shared / np.where(shared > 0, predicted + true - shared, 1)
