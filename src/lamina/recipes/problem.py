"""What labelled data asks of a network."""

from dataclasses import dataclass

import numpy as np

from lamina.data import Examples
from lamina.data.recordings import SeriesSchema
from lamina.errors import DataError
from lamina.network.inputs import Image, Input, Series, Vector


@dataclass(frozen=True)
class Problem:
    """What the data asks of a network.

    Attributes:
        shape: The shape of an example.
        outputs: The number of classes, or of quantities.
        classifies: Whether the labels are classes.
        per_step: Whether each step of a series has a label.
        examples: How many there are.
    """

    shape: tuple[int, ...]
    outputs: int
    classifies: bool
    per_step: bool
    examples: int

    @classmethod
    def of(cls, data: Examples) -> "Problem":
        """Read off the shapes of labelled data. Without a schema, integers are classes."""
        first, schema = data.subset(slice(1)).arrays(), data.schema
        shape, labels = first.x.shape[1:], first.y.shape[1:]
        if len(shape) not in (1, 2, 3):
            raise DataError(
                f"Examples of shape {shape} are not vectors, series or channels-last images."
            )
        if schema is not None and schema.classes is not None:
            outputs, classifies = len(schema.classes), True
        elif schema is None and first.y.dtype.kind in "biu" and not labels:
            outputs, classifies = int(np.max(np.asarray(data.labels))) + 1, True
        else:
            outputs, classifies = (labels or (1,))[-1], False
        per_step = len(labels) > (0 if classifies else 1)
        if isinstance(schema, SeriesSchema):
            per_step = schema.per_step
        if classifies and outputs < 2:
            raise DataError("Every label is the same, so there is nothing to learn.")
        if classifies and schema is not None and schema.targets and outputs == len(data) > 2:
            raise DataError("No two labels are the same, so there are no classes to learn.")
        return cls(shape, outputs, classifies, per_step, len(data))

    @property
    def input(self) -> Input:
        """The network's input type."""
        if len(self.shape) == 3:
            return Image(self.shape[0], self.shape[1], self.shape[2])
        return Series(self.shape[1]) if len(self.shape) == 2 else Vector(self.shape[0])
