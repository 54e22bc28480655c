"""What counts as one example of text: a string, a pair, a list of words or a conversation."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lamina.data.conversion import is_frame
from lamina.errors import DataError


class Words(list[str]):
    """A text that is split into words, each of which may have a label."""


class Chat(list[Mapping[str, Any]]):
    """A conversation: messages that each have a role and a content."""


Text: TypeAlias = str | tuple[str, str] | Words | Chat


def holds_texts(x: Any) -> bool:
    """Whether `x` is a string, or a sequence of examples that are made of strings."""
    if isinstance(x, str):
        return True
    if isinstance(x, Mapping) or is_frame(x):
        return False
    if not isinstance(x, list | tuple):
        if not hasattr(x, "__array__") or hasattr(x, "requires_grad"):
            return False
        x = np.asarray(x)
        if x.dtype.kind not in "OUT" or not x.ndim:
            return False
    # Missing values may come first, and are reported with their place later.
    first = next((one for one in x if one is not None and not isinstance(one, float)), None)
    if isinstance(first, list | tuple | np.ndarray) and len(first):
        first = first[0]
    return isinstance(first, str) or is_message(first)


def as_texts(x: Any, words: bool = False) -> list[Text]:
    """The examples in `x`. Inner lists are `words` or else pairs, and tuples of two are pairs."""
    if isinstance(x, str):
        return [x]
    items = x if isinstance(x, list | tuple) else np.asarray(x).tolist()
    if items and is_message(items[0]):
        items = [items]
    words = words and not all(isinstance(one, tuple) and len(one) == 2 for one in items)
    return [as_text(item, f"x[{row}]", words) for row, item in enumerate(items)]


def as_text(item: Any, place: str, words: bool = False) -> Text:
    """One example, which messages call `place`."""
    if isinstance(item, str | Words | Chat):
        return item
    if isinstance(item, np.ndarray):
        item = item.tolist()
    if isinstance(item, Sequence) and item and all(map(is_message, item)):
        return Chat(item)
    if not isinstance(item, list | tuple) or not all(isinstance(one, str) for one in item):
        raise DataError(
            f"{place} is {item!r:.60}. Expected a string, a pair of strings, or a list of "
            'messages such as {"role": "user", "content": "Hello"}.'
        )
    if words:
        return Words(item)
    if len(item) == 1:
        return str(item[0])
    if len(item) != 2:
        raise DataError(
            f"{place} has {len(item)} strings. Give one string or a pair: lists of words are for "
            "a model that labels each token."
        )
    return item[0], item[1]


def is_message(item: Any) -> bool:
    return isinstance(item, Mapping) and "role" in item
