"""The options of `lm.train` and `lamina train`."""

import os
from dataclasses import KW_ONLY
from typing import Annotated, Any

from lamina.data.tables.roles import Task, as_names
from lamina.errors import ConfigError
from lamina.parts import Part
from lamina.validation import Coerce, Count, Natural, NonNegative, Positive

Columns = Annotated[tuple[str, ...], Coerce(as_names)]
Path = Annotated[str, Coerce(os.fspath)]

MOST_HELD_OUT = 0.9
_SHEET = ("separator", "decimal", "dates", "header", "missing", "encoding", "sheet")
_ROLES = ("columns", "ignore", "categories", "numbers", "text", "task", "weight", "size")


class Settings(Part, abstract=True):
    """What the user asked for, as `lm.train` describes it. `None` leaves a choice to the recipe."""

    data: Any
    label: Columns | None = None
    _: KW_ONLY
    config: Path | None = None
    plain: bool = False
    pretrained: Path | None = None
    task: Task | None = None
    epochs: Count | None = None
    batch_size: Count | None = None
    seed: Natural | None = None
    time_limit: Positive | None = None
    holdout: NonNegative | None = None
    validation: Any = None
    balance: bool = False
    resume: Path | None = None
    workers: Count | None = None
    listeners: Annotated[Any, Coerce(tuple)] = ()
    progress: bool | None = None

    columns: Columns | None = None
    ignore: Columns | None = None
    categories: Columns | None = None
    numbers: Columns | None = None
    text: Columns | None = None
    weight: str | None = None

    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    header: bool | None = None
    missing: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None

    size: Count | None = None
    flip: bool = False
    crop: Natural = 0

    def check(self) -> None:
        if (self.holdout or 0) > MOST_HELD_OUT:
            raise ConfigError(f"holdout is a share of at most {MOST_HELD_OUT}, not {self.holdout}.")
        if self.text and (self.plain or self.config):
            raise ConfigError("Free text needs the default model. Omit --plain and --config.")
        if self.pretrained and (self.plain or self.config):
            raise ConfigError("A pretrained model brings its layers. Omit --plain and --config.")

    @property
    def sheet_options(self) -> dict[str, Any]:
        """The arguments of `lm.data.Sheet` that are set."""
        return self._those_set(_SHEET)

    @property
    def reader_options(self) -> dict[str, Any]:
        """The arguments of `lm.data.read` that are set."""
        return self._those_set(_SHEET + _ROLES)

    def _those_set(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}
