"""What `fit` returns."""

from lamina.evaluation.display import Table


class History(dict[str, list[float]]):
    """One value per epoch, by name: "loss" and, with validation, "val_loss", "val_accuracy" and so on.

    The names are attributes too, as in `history.loss`.
    """

    def __getattr__(self, name: str) -> list[float]:
        if name not in self:
            raise AttributeError(f"The history has no {name!r}. It has: {', '.join(self)}.")
        return self[name]

    def _table(self) -> Table:
        rows = [[i, *row] for i, row in enumerate(zip(*self.values(), strict=False), 1)]
        return Table(["epoch", *self], rows)

    def __str__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
