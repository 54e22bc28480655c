"""Settling what 1,234 and 01/02/2024 mean, from wherever in a table the evidence lies."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from lamina.data.tables.dates import DateOrder, orders_shown
from lamina.data.tables.spelling import Mark, mark_shown, name_key, split_unit

Convention = TypeVar("Convention")

_SHAPE = str.maketrans("023456789\x01", "1111111110")
_GROUPED: dict[str, Mark] = {"1,111": ".", "1.111": ","}
_MARKED = re.compile(r"[.,]\d")
_THOUSANDS_OR_FRACTION = re.compile(r"[-+ ]*\d+,\d{3} *")


@dataclass(frozen=True, eq=False)
class Notation:
    """A table's decimal marks and date orders. It is searched only when a cell is ambiguous.

    The user's word counts most, then a column's own cells, then the other columns' where they
    differ from the training data's, and then what the model remembers.

    Attributes:
        decimal: The mark that the user gave.
        dates: The order that the user gave.
        trained_marks: Each column's mark in the training data, by `name_key`.
        trained_orders: The same for dates.
        texts: Gives all the table's text cells, as blocks of a column with its name.
        separator: The character between cells, in a text file.
    """

    decimal: Mark | None = None
    dates: DateOrder | None = None
    trained_marks: Mapping[str, Mark] = field(default_factory=dict)
    trained_orders: Mapping[str, DateOrder] = field(default_factory=dict)
    texts: Callable[[], Iterable[tuple[str, Sequence[str]]]] = tuple
    separator: str | None = None

    def mark(self, column: str) -> Mark | None:
        """A column's decimal mark, or `None` if nothing settles it."""
        if self.decimal:
            return self.decimal
        shown, has_commas, grouped = self._marks
        marks = _candidates(name_key(column), shown, self.trained_marks)
        if not marks and self.separator != ";" and not (self.separator and has_commas):
            return "."
        # Semicolons speak for a decimal comma as much as the sizes speak against it.
        marks = marks or grouped - ({"."} if self.separator == ";" else set())
        return marks.pop() if len(marks) == 1 else None

    def order(self, column: str) -> DateOrder | None:
        """Whether a column's dates have the day or the month first; `None` if nothing tells."""
        if self.dates:
            return self.dates
        orders = _candidates(name_key(column), self._orders, self.trained_orders)
        return orders.pop() if len(orders) == 1 else None

    @cached_property
    def _marks(self) -> tuple[dict[str, set[Mark]], bool, set[Mark]]:
        """Each column's marks, whether any cell is like 1,234, and the marks that sizes suggest."""
        shown: dict[str, set[Mark]] = {}
        sizes: dict[str, set[str]] = {}
        has_commas = False
        for name, cells in self.texts():
            # Only a leading zero tells more than another digit, so the shapes to try are few.
            text = "\n".join(["", *cells]).replace("\n0", "\n\x01").replace("-0", "-\x01")
            for shape in set(text.translate(_SHAPE).split("\n")):
                if 2 < len(shape) < 6:
                    sizes.setdefault(name, set()).add(shape)
                if len(shape) < 40 and _MARKED.search(shape):
                    number = split_unit(shape.strip())[0]
                    has_commas = has_commas or bool(_THOUSANDS_OR_FRACTION.fullmatch(number))
                    if mark := mark_shown(number):
                        shown.setdefault(name_key(name), set()).add(mark)
        # In a column that goes from 850 to 1,234, and never has 1234, the comma groups thousands.
        grouped = {
            mark
            for shapes in sizes.values()
            for shape, mark in _GROUPED.items()
            if {"111", shape} <= shapes and shapes.isdisjoint({"1111", "11111"})
        }
        return shown, has_commas, grouped

    @cached_property
    def _orders(self) -> dict[str, set[DateOrder]]:
        shown: dict[str, set[DateOrder]] = {}
        for name, cells in self.texts():
            text = "\n".join(cells)
            if "/" in text or text.count("-") > len(cells):
                shown.setdefault(name_key(name), set()).update(orders_shown(text))
        return shown


def _candidates(
    column: str, shown: Mapping[str, set[Convention]], trained: Mapping[str, Convention]
) -> set[Convention]:
    if own := shown.get(column):
        return set(own)
    elsewhere = {(name, one) for name, found in shown.items() for one in found}
    if column not in trained:
        return {one for _, one in elsewhere}
    return {one for name, one in elsewhere if trained.get(name, one) != one} or {trained[column]}
