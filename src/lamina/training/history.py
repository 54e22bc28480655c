"""What `fit` returns."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from lamina.evaluation.display import Table


class History(dict[str, list[float]]):
    """One value per epoch, by name: "loss" and, with validation, "val_loss" and the metrics.

    The names are attributes too, as in `history.loss`.

    Attributes:
        titles: How names are shown, such as "val_f1 of spam" for a metric of one class.
    """

    titles: Mapping[str, str] = MappingProxyType({})

    def __getattr__(self, name: str) -> list[float]:
        if name not in self:
            raise AttributeError(f"The history has no {name!r}. It has: {', '.join(self)}.")
        return self[name]

    def followed_by(self, later: Mapping[str, Sequence[float]]) -> "History":
        """The epochs of both, with NaN for what only one of them measured."""
        before, after = ([math.nan] * len(one.get("loss", ())) for one in (self, later))
        return History({n: [*self.get(n, before), *later.get(n, after)] for n in [*self, *later]})

    def _table(self) -> Table:
        rows = [[i, *row] for i, row in enumerate(zip(*self.values(), strict=True), 1)]
        return Table(["epoch", *(self.titles.get(name, name) for name in self)], rows)

    def __str__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
