"""A published model's settings, each of which is followed or refused."""

import json
from dataclasses import MISSING, dataclass, field
from typing import Any

from lamina.errors import ConfigError, FormatError
from lamina.formats.hub.fetching import CONFIG, Source, fetch
from lamina.validation import validate


@dataclass
class HubConfig:
    """One JSON object of settings. It notes which are read, and `finish` refuses the others.

    Attributes:
        place: The file and the section, for messages.
    """

    source: Source
    place: str
    values: dict[str, Any]
    _read: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, source: Source, name: str = CONFIG) -> "HubConfig":
        """The settings in one of the model's files."""
        data = fetch(source, name).read_bytes()
        try:
            values = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"The {name} of {source} is not valid JSON: {error}.") from error
        if not isinstance(values, dict):
            raise FormatError(f"The {name} of {source} must hold settings by name.")
        return cls(source, f"The {name} of {source}", values)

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
        return HubConfig(self.source, f"{self.place}, under {key!r}", self.get(key, dict, {}))

    def ignore(self, *keys: str) -> None:
        """Pass over settings that cannot change a result."""
        self._read.update(keys)

    def assume(self, **defaults: Any) -> None:
        """Accept these settings at these values only."""
        self.ignore(*(key for key, value in defaults.items() if self.values.get(key) == value))

    def finish(self) -> None:
        """Refuse, all at once, the settings that nothing has read."""
        unread = [
            f"{key}={value!r:.60}"
            for key, value in self.values.items()
            if key not in self._read and value is not None
        ]
        if unread:
            raise FormatError(
                f"{self.place} sets {', '.join(unread)}, which Lamina cannot follow. Without that, "
                "the model would give other results than its author's."
            )
