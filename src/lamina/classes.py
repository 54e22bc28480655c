"""Which class a label means. A number that is the name of a class means that class."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lamina.errors import DataError, suggest

_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_MOST_NAMES_SHOWN = 12


class EncodedLabels(np.ndarray):
    """Labels that are class indices already, and so are never taken for names.

    A dataset whose classes are 1 and 2 yields the indices 0 and 1 in this form, so that its batches
    can be given to a model as they are. Selecting and joining keep the mark; arithmetic drops it.
    """

    __array_priority__ = 1.0

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar else plain


def number_in(name: str) -> int | float | None:
    """The number that a class name spells, if it is one."""
    if _INTEGER.fullmatch(name):
        return int(name)
    return float(name) if _DECIMAL.fullmatch(name) else None


class ClassCodes:
    """The index of each class, by its name or by the number that the name spells.

    Numbers that name no class are indices, unless that would give a number two meanings: with the
    classes 10 and 20, both [10, 20] and [0, 1] will do, but with 1 and 2, only [1, 2].

    Attributes:
        renumbers: Whether some class is named by another number than its index.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self._by_name = {name: index for index, name in enumerate(names)}
        # Of "1" and "01", the number 1 is the shorter.
        spelt = ((number_in(name), name) for name in sorted(names, key=len, reverse=True))
        self._by_number = {n: self._by_name[name] for n, name in spelt if n is not None}
        moved = [number for number, index in self._by_number.items() if number != index]
        self.renumbers = bool(moved)
        self._takes_indices = not any(0 <= n < len(names) and n % 1 == 0 for n in moved)

    def label_of(self, index: int) -> int | float | str:
        """A label that means this class and no other."""
        if not self.renumbers:
            return index
        number = number_in(self.names[index])
        return (
            number if number is not None and self.index_of(number) == index else self.names[index]
        )

    def index_of(self, label: Any) -> int | None:
        """The class of one name or number, or `None`."""
        if isinstance(label, str):
            number = number_in(label)
            return self._by_name.get(label, None if number is None else self._by_number.get(number))
        if label in self._by_number:
            return self._by_number[label]
        return int(label) if self._takes_indices and label in range(len(self.names)) else None

    def encode(self, labels: np.ndarray, present: np.ndarray | None = None) -> np.ndarray:
        """Text or numbers as class indices. Labels that are not `present` are not looked at."""
        numeric = labels.dtype.kind in "biuf"
        if numeric and (isinstance(labels, EncodedLabels) or not self.renumbers):
            return np.asarray(labels)
        if present is not None:
            indices = np.zeros(labels.shape, np.int64)
            indices[present] = self.encode(labels[present])
            return indices
        distinct, positions = np.unique(labels, return_inverse=True)
        # By its shortest spelling, a float32 0.1 is the class "0.1".
        inexact = labels.dtype.kind == "f"
        values = [float(str(one)) for one in distinct] if inexact else distinct.tolist()
        found = [self.index_of(value) for value in values]
        if numeric and any(value in self._by_number for value in values):
            found = [self._by_number.get(value) for value in values]
        if None in found:
            raise self._unknown(values[found.index(None)])
        return np.array(found, np.int64)[positions].reshape(labels.shape)

    def _unknown(self, label: Any) -> DataError:
        if isinstance(label, str):
            hint = suggest(label, self.names)
        else:
            hint = f"Give each label as one of {listed(self.names)}, not as its position."
        return DataError(f"The label {label!r} is none of the model's classes. {hint}")


@functools.lru_cache(maxsize=32)
def codes_of(names: tuple[str, ...]) -> ClassCodes:
    """The codes of these classes, which are worked out once."""
    return ClassCodes(names)


def weights_by_index(
    given: Mapping[Any, float], count: int, names: tuple[str, ...] | None
) -> list[float]:
    """A weight for each of `count` classes, from the weights of some by their labels."""
    codes = codes_of(names or tuple(map(str, range(count))))
    weights = dict[int, float]()
    for label, weight in given.items():
        index = codes.index_of(label)
        if index is None or index >= count:
            hint = suggest(label, codes.names) if isinstance(label, str) else ""
            hint = hint or f"The classes are {listed(codes.names)}."
            raise DataError(f"class_weight has {label!r}, which is not a class. {hint}")
        if weights.setdefault(index, weight) != weight:
            raise DataError(f"class_weight has two weights for the class {codes.names[index]!r}.")
    return [weights.get(index, 1.0) for index in range(count)]


def listed(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    more = ", ..." if len(names) > _MOST_NAMES_SHOWN else ""
    return ", ".join(names[:_MOST_NAMES_SHOWN]) + more
