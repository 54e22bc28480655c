"""A published model's settings, each of which is followed or refused."""

import json
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field
from typing import Any

from lamina.errors import ConfigError, FormatError
from lamina.formats.hub.files import CONFIG, Files
from lamina.validation import validate


@dataclass
class HubConfig:
    """One JSON object of settings. It notes which are read, and `finish` refuses the others.

    Attributes:
        place: The file and the section, for messages.
    """

    files: Files
    place: str
    values: dict[str, Any]
    _read: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, files: Files, name: str = CONFIG, optional: bool = False) -> "HubConfig":
        """The settings in one of the model's files. An `optional` one that is absent has none."""
        values = read_json(files, name)
        if values is None and not optional:
            raise FormatError(f"{files} has no {name}, which this kind of model needs.")
        if not isinstance(values, dict | None):
            raise FormatError(f"The {name} of {files} must hold settings by name.")
        return cls(files, f"The {name} of {files}", values or {})

    def get(self, key: str, annotation: Any, default: Any = MISSING) -> Any:
        """A setting, checked against `annotation`. One that is null counts as absent."""
        self._read.add(key)
        if self.values.get(key) is None:
            if default is MISSING:
                raise FormatError(f"{self.place} lacks {key!r}.")
            return default
        try:
            return validate(annotation, self.values[key], key)
        except ConfigError as error:
            raise FormatError(f"{self.place}: {error}") from error

    def section(self, key: str) -> "HubConfig":
        """The settings under `key`, which may be absent."""
        return HubConfig(self.files, f"{self.place}, under {key!r}", self.get(key, dict, {}))

    def ignore(self, *keys: str) -> None:
        """Pass over settings that cannot change a result."""
        self._read.update(keys)

    def assume(self, **defaults: Any) -> None:
        """Accept these settings at these values only."""
        self.ignore(*(key for key, value in defaults.items() if self.values.get(key) == value))

    def require(self, **usual: Any) -> None:
        """Refuse, all at once, those of these settings that are set to something else."""
        self._refuse(key for key, value in usual.items() if self.values.get(key) != value)

    def finish(self) -> None:
        """Refuse, all at once, the settings that nothing has read."""
        self._refuse(key for key in self.values if key not in self._read)

    def _refuse(self, keys: Iterable[str]) -> None:
        values = self.values
        if found := [f"{key}={values[key]!r:.60}" for key in keys if values.get(key) is not None]:
            raise FormatError(
                f"{self.place} sets {', '.join(found)}, which Lamina cannot follow. Without that, "
                "the model would give other results than its author's."
            )


def read_json(files: Files, name: str) -> Any:
    """The document in one of the model's files, or None if it has no such file."""
    data = files.read(name)
    try:
        return None if data is None else json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"The {name} of {files} is not valid JSON: {error}.") from error
