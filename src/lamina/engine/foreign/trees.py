"""The tensors within nested arguments and results."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lamina.engine.context import Context
from lamina.engine.tensor import Tensor
from lamina.errors import ConfigError

SLOT = object()


def tensors_in(tree: Any) -> list[Any]:
    """The tensors in nested tuples, lists, dicts and contexts."""
    if isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, Context):
        return tensors_in(tree.mask)
    if isinstance(tree, dict):
        tree = list(tree.values())
    return [x for item in tree for x in tensors_in(item)] if isinstance(tree, tuple | list) else []


def with_leaves(args: Iterable[Any], leaves: Iterator[Any]) -> list[Any]:
    """`args` with its tensors replaced, in the order of `tensors_in`."""

    def replaced(tree: Any) -> Any:
        if isinstance(tree, Tensor) or tree is SLOT:
            return next(leaves)
        if isinstance(tree, Context):
            return dataclasses.replace(tree, mask=replaced(tree.mask))
        if isinstance(tree, dict):
            return {key: replaced(item) for key, item in tree.items()}
        return type(tree)(map(replaced, tree)) if type(tree) in (tuple, list) else tree

    return [replaced(x) for x in args]


def aligned(wanted: Any, found: Any, label: str) -> Iterator[Any]:
    """The entries of `found` that stand where `wanted` has tensors. A missing key is zero."""
    if isinstance(wanted, dict):
        if not (isinstance(found, Mapping) and found.keys() <= wanted.keys()):
            raise ConfigError(
                f"The backward of {label} must return a dict of the gradients of {list(wanted)}, "
                "and the gradient of x."
            )
        yield from (found.get(key, 0.0) for key in wanted)
    elif isinstance(wanted, tuple | list):
        if not isinstance(found, tuple | list) or len(found) != len(wanted):
            raise ConfigError(
                f"The backward of {label} must return ({{key: gradient}}, gradient of x), with a "
                "tuple of gradients if x is a tuple."
            )
        for part, given in zip(wanted, found, strict=True):
            yield from aligned(part, given, label)
    else:
        yield found
