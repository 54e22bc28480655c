"""Between arrays and traced tensors: what a tensor holds, if constants and sizes decide it.

Exporters compute shapes with ordinary operators. Those are traced like any other, and an operator
that needs the result, as `Reshape` does, evaluates it here. Free sizes stay symbolic.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from lamina.backends.numpy_backend import Evaluator
from lamina.effort import spend
from lamina.engine import Array, dims
from lamina.engine.dims import Dim, Size, SizeDependent
from lamina.engine.ir import BOOL, CAST, FLOAT, INT, OpNode, Primitive, Value, ancestors
from lamina.engine.primitives import elementwise as ew
from lamina.engine.primitives import moves, sources
from lamina.engine.tensor import Tensor, tensor
from lamina.errors import ConfigError

SMALL = 4096
"""Constants of up to this many elements are cheap to copy and to store."""

_LARGEST_EVALUATED = 1 << 22
_LONGEST_FORMULA = 2000
_MOVES = (moves.RESHAPE, moves.TRANSPOSE, moves.BROADCAST, moves.SLICE, moves.CONCAT, moves.GATHER)


def traced(array: np.ndarray) -> Array:
    """A constant as a tensor. A large one is not copied."""
    dtype = {"b": BOOL, "i": INT, "u": INT}.get(array.dtype.kind, FLOAT)
    if array.size == 1:
        return Tensor(moves.full(array.shape, array.item(), dtype))
    if array.size <= SMALL and dtype is not BOOL:
        array = array.astype(np.int64 if dtype is INT else np.float64)
    return Tensor(sources.ARRAY(value=array, dtype=dtype))


def vector(sizes: Sequence[Size]) -> Array:
    """Sizes as a tensor of integers."""
    if not any(isinstance(size, Dim) for size in sizes):
        return traced(np.array(sizes, np.int64))
    return Tensor(moves.concat([moves.full((1,), size, INT) for size in sizes], 0))  # type: ignore[arg-type]


def known(x: Array) -> np.ndarray | None:
    """The tensor's elements, or None if they depend on data or weights, or are very many.

    The array holds objects if some of them are symbolic. It raises `SizeDependent` if they follow
    from free sizes in a way that only real sizes can tell.
    """
    value = tensor(x).value
    if value.node.op is sources.ARRAY:
        return np.asarray(value.node.attrs["value"])
    if not _is_constant(value):
        return None
    evaluator, arrays = Evaluator({}, {}, tensor(0.0).dtype), dict[Value, np.ndarray]()
    for node in ancestors([value]):
        shape = node.outputs[0].shape
        if any(isinstance(size, Dim) for size in (*shape, *node.attrs.get("start", ()))):
            raise SizeDependent
        count = math.prod(dims.bind_shape(shape, {}))
        if count > _LARGEST_EVALUATED or not _has_rule(node.op):
            return None
        spend(1 + count // SMALL)
        inputs = [arrays[one] for one in node.inputs]
        if isinstance(node.attrs.get("value"), Dim) or any(one.dtype == object for one in inputs):
            arrays[node.outputs[0]] = _symbolic(node, inputs, evaluator)
        else:
            arrays.update(zip(node.outputs, evaluator.evaluate(node, inputs), strict=True))
    if arrays[value].dtype == object and _Ratio in map(type, arrays[value].flat):
        raise SizeDependent
    return arrays[value] != 0 if value.dtype is BOOL else arrays[value]


def fixed(x: Array) -> np.ndarray | None:
    """As `known`, but None if the elements depend on a free size too."""
    try:
        array = known(x)
    except SizeDependent:
        return None
    return None if array is None or array.dtype == object else array


def numbers(x: Any, subject: str) -> list[Any]:
    """The elements of an attribute or a tensor, which must not depend on data."""
    if not isinstance(x, Tensor):
        return list(x) if isinstance(x, list | tuple) else [x]
    array = known(x)
    if array is None or array.size > SMALL:
        raise ConfigError(
            f"its {subject} must follow from constants and the inputs' shapes, not from their "
            "values. Export the model with that as a constant."
        )
    return list(array.reshape(-1).tolist())


def number(x: Any, subject: str) -> Any:
    (only,) = numbers(x, subject)
    return only


def bounds(size: Size) -> tuple[float, float]:
    """The least and the most that a size may be. Free sizes are at least 1."""
    if not isinstance(size, Dim):
        return size, size
    least, most = defaultdict[str, int](lambda: 1), defaultdict[str, int](lambda: 1 << 30)
    ends = [
        sorted(dims.bind(Dim({atoms: factor}), at) for at in (least, most))
        for atoms, factor in size.terms.items()
    ]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


def manageable(size: Any) -> Any:
    """`size`, unless its formula has grown so long that real sizes must take over."""
    if len(repr(size)) > _LONGEST_FORMULA:
        raise SizeDependent
    return size


def is_less(a: Size, b: Size) -> bool:
    """`a < b`, where that is the same for all free sizes."""
    low, high = bounds(a - b)
    if high < 0 or low >= 0:
        return high < 0
    raise SizeDependent


def smaller(a: Size, b: Size) -> Size:
    return a if bounds(a - b)[1] <= 0 or is_less(a, b) else b


def larger(a: Size, b: Size) -> Size:
    return -smaller(-a, -b)


def _is_constant(value: Value) -> bool:
    seen, pending = set[OpNode](), [value.node]
    while pending:
        node = pending.pop()
        if node.op in (sources.READ, sources.RANDOM):
            spend(len(seen) // 64)
            return False
        pending.extend(x.node for x in node.inputs if x.node not in seen)
        seen.update(x.node for x in node.inputs)
    return True


def _has_rule(op: Primitive) -> bool:
    """Products and windows are left out, since a few small constants could make them take long."""
    simple = (CAST, moves.PAD, moves.REDUCE, moves.CUMSUM)
    first = (sources.CONSTANT, sources.ARRAY, sources.IOTA)
    return isinstance(op, ew.ElementwiseOp) or op in (*_MOVES, *simple, *first)


class _Ratio(NamedTuple):
    """A symbolic size over a whole number, on its way to being rounded."""

    size: Size
    divisor: int


def _symbolic(node: OpNode, inputs: list[np.ndarray], evaluator: Evaluator) -> np.ndarray:
    result = np.empty(dims.bind_shape(node.outputs[0].shape, {}), object)
    if result.size > SMALL:
        raise SizeDependent
    if node.op is sources.CONSTANT:
        result[()] = node.attrs["value"]
    elif node.op in _MOVES and (node.op is not moves.GATHER or inputs[1].dtype != object):
        evaluator.attrs, evaluator.shape = node.attrs, result.shape
        result[...] = node.op.rule_in(evaluator)(*inputs)
    elif node.op in _RULES:
        rule = _RULES[node.op] if node.op is not CAST or node.attrs["dtype"] is INT else _unchanged
        operands = np.broadcast_arrays(*(x.astype(object) for x in inputs))
        for place in np.ndindex(result.shape):
            spend()
            result[place] = manageable(rule(*(_whole_if_possible(x[place]) for x in operands)))
    else:
        raise SizeDependent
    if any(isinstance(one, Dim | _Ratio) for one in result.flat):
        return result
    return result.astype(np.int64 if node.outputs[0].dtype is INT else evaluator.dtype)


def _unchanged(x: Any) -> Any:
    return x


def _whole_if_possible(x: Any) -> Any:
    return int(x) if isinstance(x, float) and x.is_integer() else x


def _size(x: Any) -> Size:
    if not isinstance(x, int | Dim):
        raise SizeDependent
    return x


def _ratio(x: Any) -> _Ratio:
    if isinstance(x, float) and math.isfinite(x) and Fraction(x).denominator <= 1024:
        return _Ratio(*x.as_integer_ratio())
    return x if isinstance(x, _Ratio) else _Ratio(_size(x), 1)


def _reduced(size: Size, divisor: Size) -> Any:
    if (exact := dims.divide(size, divisor)) is not None:
        return exact
    if isinstance(divisor, Dim) or divisor <= 0:
        raise SizeDependent
    return _Ratio(size, divisor) if isinstance(size, Dim) else size / divisor


def _add(a: Any, b: Any) -> Any:
    (a, m), (b, n) = _ratio(a), _ratio(b)
    return _reduced(a * n + b * m, m * n)


def _multiply(a: Any, b: Any) -> Any:
    (a, m), (b, n) = _ratio(a), _ratio(b)
    return _reduced(a * b, m * n)


def _divide(a: Any, b: Any) -> Any:
    (a, m), (b, n) = _ratio(a), _ratio(b)
    return _reduced(a * n, b * m)


def _floor(x: Any) -> Size:
    size, divisor = _ratio(x)
    return size // divisor


def _truncate(x: Any) -> Size:
    size, divisor = _ratio(x)
    return -(-size // divisor) if divisor > 1 and is_less(size, 0) else size // divisor


def _equal(a: Any, b: Any) -> bool:
    low, high = bounds(_size(a) - _size(b))
    if low == high or low > 0 or high < 0:
        return low == high == 0
    raise SizeDependent


_RULES: dict[Primitive, Callable[..., Any]] = {
    ew.ADD: _add,
    ew.SUB: lambda a, b: _add(a, _multiply(b, -1)),
    ew.NEG: lambda a: _multiply(a, -1),
    ew.MUL: _multiply,
    ew.DIV: _divide,
    ew.QUOTIENT: lambda a, b: _size(a) // _size(b),
    ew.FLOOR: _floor,
    CAST: _truncate,
    ew.ABS: lambda a: larger(_size(a), -a),
    ew.MIN: lambda a, b: smaller(_size(a), _size(b)),
    ew.MAX: lambda a, b: larger(_size(a), _size(b)),
    ew.LT: lambda a, b: is_less(_size(a), _size(b)),
    ew.LE: lambda a, b: not is_less(_size(b), _size(a)),
    ew.EQ: _equal,
    ew.WHERE: lambda condition, a, b: a if _size(condition) else b,
}
