"""What the caller of `lm.load` tells a reader."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `lm.load` that apply while the file is read.

    Attributes:
        normalizer_replaced: Whether the caller drops or replaces the file's normalizer afterwards.
    """

    custom: Mapping[str, Any]
    dl4j_version: str | None = None
    normalizer_file: str | os.PathLike[str] | None = None
    normalizer_replaced: bool = False
