"""Which release of DL4J a model comes from. No file says so, but its form narrows it down."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from lamina.errors import ConfigError, FormatError

# In order. "0.x" stands for all releases before 1.0.0-alpha.
RELEASES = (
    *("0.x", "alpha", "beta", "beta2", "beta3", "beta4", "beta5", "beta6", "beta7"),
    *("M1", "M1.1", "M2", "M2.1"),
)


class UncertainReleaseError(FormatError):
    """The results depend on a release that the file does not show."""


class ReleaseRange(NamedTuple):
    """The earliest and the latest release that a model may come from."""

    earliest: str
    latest: str

    @classmethod
    def stated(cls, version: object) -> "ReleaseRange":
        """The one release that the user names, with or without its "1.0.0-"."""
        name = str(version).strip().lower().removeprefix("1.0.0-")
        name = "0.x" if re.fullmatch(r"0\.\d([.-].+)?", name) else name
        for release in RELEASES:
            if release.lower() == name:
                return cls(release, release)
        raise ConfigError(
            f"dl4j_version is {version!r}, which is not a release of DL4J. Expected one such as "
            f"0.9.1, or 1.0.0- followed by one of {', '.join(RELEASES[1:])}."
        )

    @classmethod
    def inferred(cls, configuration: Any, params_rank: int | None) -> "ReleaseRange":
        """What the file shows. Its dates prove nothing: old releases stay in use for years."""
        if params_rank == 1:
            return cls("M2.1", "M2.1")
        recent = [one for one in _objects(configuration) if "timeDistributedFormat" in one]
        if not recent:
            return cls("0.x", "beta6")
        # From M2 on, the size of a 1D convolution's kernel is repeated.
        repeated = any(
            str(one.get("@class")).endswith(("Convolution1DLayer", "Convolution1D"))
            and one["kernelSize"][1] > 1
            for one in recent
        )
        return cls("M2" if repeated else "beta7", "M2.1" if params_rank is None else "M2")

    def is_at_least(self, release: str, change: str) -> bool:
        """Whether the model is from `release`, which made `change`, or later. Never guesses."""
        earliest, latest, index = map(RELEASES.index, (*self, release))
        if earliest < index <= latest:
            raise UncertainReleaseError(
                f"DL4J 1.0.0-{release} changed {change}, and this model may come from any release "
                f"from 1.0.0-{self.earliest} to 1.0.0-{self.latest}. Give the one that trained it, "
                f'as in dl4j_version="1.0.0-{self.earliest}" or --dl4j-version '
                f"1.0.0-{self.earliest}."
            )
        return earliest >= index


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, dict | list):
            yield from _objects(child)
