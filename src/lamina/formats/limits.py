"""What any model file may ask for. The manual's page on the file format states these limits."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lamina import effort
from lamina.errors import FormatError

# In DL4J's wordy JSON, ResNet-50 takes 0.3 MB, nests 10 deep and has 175 vertices. A convolutional
# network costs about 14 units of effort per layer. Old files must open, so limits only ever rise.
MAX_TEXT_BYTES = 16 << 20
MAX_DEPTH = 40
MAX_LAYERS = 2000
MAX_PARAMETERS = 1 << 30
MAX_EFFORT = 40_000
MAX_PARTS = 10 * MAX_LAYERS
_MAX_CONTAINERS = 200 * MAX_LAYERS

IMPORTED = 5
"""An ONNX graph has a layer for each operator, so it may have this many times the layers, parts and
effort."""


def check_limit(place: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise FormatError(f"{place} has {count:,} {unit}, and the limit is {limit:,}.")


def parse_json(text: str, place: str) -> Any:
    """The document, if it is within the limits on size and nesting."""
    check_limit(place, len(text), MAX_TEXT_BYTES, "characters of JSON")
    # Parsing millions of them would take seconds.
    check_limit(place, text.count("{") + text.count("["), _MAX_CONTAINERS, "lists and objects")
    too_deep = FormatError(f"{place} nests deeper than the limit of {MAX_DEPTH} levels.")
    try:
        document = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise FormatError(f"{place} is not valid JSON: {error}.") from None
    level: list[Any] = [[document]]
    for _ in range(MAX_DEPTH + 1):
        children = (node.values() if type(node) is dict else node for node in level)
        level = [child for nodes in children for child in nodes if type(child) in (dict, list)]
    if level:
        raise too_deep
    return document


@contextmanager
def declaring(place: str, factor: int = 1) -> Iterator[None]:
    """Around the building of a file's blueprint, to stop one that would take too long."""
    try:
        # The margin is for what a fresh process does once, and the one that saved had done.
        with effort.metered(1.1 * factor * MAX_EFFORT):
            yield
    except effort.Exhausted:
        raise FormatError(
            f"{place} declares more operations than the limit of {factor * MAX_EFFORT:,}."
        ) from None
