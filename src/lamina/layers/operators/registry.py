"""The table of operators.

An operator is a function of traced tensors in ONNX's axis order. Its inputs come by position, with
None for one that is left out, and its attributes by keyword. An attribute that later became an
input is one argument that takes either. It gives a result or a list, and its first result is then
converted to the type that the file declares.

It may ask by keyword for `context` (the layer's), `dtype` (of its first result) and `results` (how
many the node has).
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

PROVIDED = frozenset({"context", "dtype", "results"})


class Definition(NamedTuple):
    """An operator's function, up to and including the opset `until`."""

    function: Callable[..., Any]
    arguments: frozenset[str]
    until: int


OPERATORS: dict[str, list[Definition]] = {}
"""The definitions of each operator, the oldest first."""


def operator(*names: str, until: int = 1 << 30) -> Callable[[Function], Function]:
    """Enter a function in the table. Use it as a decorator."""

    def register(function: Function) -> Function:
        code = inspect.unwrap(function).__code__
        arguments = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        for name in names:
            OPERATORS.setdefault(name, []).append(Definition(function, arguments, until))
            OPERATORS[name].sort(key=lambda definition: definition.until)
        return function

    return register


def find(name: str, opset: int) -> Definition | None:
    return next((one for one in OPERATORS.get(name, ()) if opset <= one.until), None)
