"""Schemas: what a model remembers about its data, so that it can take raw data later."""

import functools
import re
from collections.abc import Iterable
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any

import numpy as np

from lamina.classes import codes_of
from lamina.data.conversion import (
    is_array_file,
    is_frame,
    is_path,
    is_text,
    to_array,
    to_numbers,
)
from lamina.data.dataset import Dataset
from lamina.errors import DataError
from lamina.parts import Part


class Schema(Part, family="schema"):
    """The class names, and how raw data becomes arrays. It is saved with the model.

    Attributes:
        classes: The name of each class, by index; `None` where labels are numbers.
        targets: The columns that held the labels, if they came from a table.
    """

    _: KW_ONLY
    classes: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None

    @staticmethod
    def of_labels(y: Any) -> "Schema":
        """The schema whose classes are the distinct labels in `y`, in sorted order."""
        return ClassNames(classes=sorted_names(np.unique(_as_text(to_array(y, "y"))).tolist()))

    @property
    def knows_labels(self) -> bool:
        """Whether it says what the labels are. With a new output layer, the next data does."""
        return self.classes is not None or self.targets is not None

    def accepts(self, x: Any) -> bool:
        """Whether `x` is raw data for `read`, rather than arrays that the network takes."""
        if is_path(x):
            return not is_array_file(Path(x))
        return isinstance(x, Dataset) or is_frame(x)

    def read(self, x: Any, y: Any = None) -> Dataset:
        """The raw data `x`, encoded as the training data was. `y` gives labels that `x` lacks."""
        return read_by_schema(self, x, y)

    def load(self, source: Any, labels: bool = True) -> Dataset:
        """The examples in a file, folder or frame, with `labels` if wanted and it holds them."""
        return load_by_schema(self, source, labels)

    @property
    def renumbers(self) -> bool:
        """Whether some class is named by another number than its index, as with 1, 2 and 3."""
        return self.classes is not None and codes_of(self.classes).renumbers

    def encode_labels(self, y: Any) -> np.ndarray:
        """Labels as class indices. A number that is the name of a class means that class.

        Example:
            >>> lm.data.Schema.of_labels(["3", "5", "8"]).encode_labels([8, 3]).tolist()
            [2, 0]
        """
        labels = to_array(y, "y")
        if is_text(labels):
            if self.classes is None:
                raise DataError("The labels are text, but this model was trained on numbers.")
            return codes_of(self.classes).encode(_as_text(labels))
        if self.classes is None:
            return labels
        return codes_of(self.classes).encode(to_numbers(labels, "y"))


class ClassNames(Schema):
    """The schema of a model that was trained on arrays, and knows only its classes."""

    def accepts(self, x: Any) -> bool:
        return isinstance(x, Dataset)


# Schemas lie below the readers, which register with these two functions as `lamina.data` is
# imported. So a schema reaches its reader without importing it.


@functools.singledispatch
def load_by_schema(schema: Schema, source: Any, labels: bool) -> Dataset:
    """`Schema.load`. The reader of each kind of data registers for its class of schema."""
    raise DataError(f"{type(schema).__name__} does not describe how to read {source}.")


@functools.singledispatch
def read_by_schema(schema: Schema, x: Any, y: Any) -> Dataset:
    """`Schema.read`, which `lamina.data.loading` registers for every schema."""
    raise NotImplementedError


def sorted_names(names: Iterable[str]) -> tuple[str, ...]:
    """Distinct names in order: by value if all are numerals, so that 2 comes before 10."""
    ordered = sorted(set(names))
    try:
        return tuple(sorted(ordered, key=float))
    except ValueError:
        return tuple(ordered)


def are_numerals(names: Iterable[str]) -> bool:
    """Whether class names are all whole numbers, and not codes such as 007."""
    return all(re.fullmatch(r"0|-?[1-9]\d*", name) for name in names)


def _as_text(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "O":
        for row, label in enumerate(labels.flat):
            if not isinstance(label, str):
                raise DataError(f"Label {row} is {label!r}, among text labels. Fill it in.")
    return labels if labels.dtype.kind == "T" else labels.astype(str)
