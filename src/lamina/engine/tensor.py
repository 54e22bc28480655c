"""The traced tensor: what layers and users' code handle as if it were a NumPy array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lamina.engine import dims, indexing
from lamina.engine.ir import BOOL, FLOAT, INT, Value, ancestors
from lamina.engine.primitives import elementwise, moves, sources
from lamina.engine.primitives.casts import convert
from lamina.engine.simplify import signature

Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
"""A NumPy array, or a traced tensor, which a type checker is told is one."""

if TYPE_CHECKING:
    _Operators = Array
else:
    _Operators = NDArrayOperatorsMixin


class Untraceable(TypeError):
    """Code asked of a traced tensor something that only real data can give."""


_dtype: ContextVar[Any] = ContextVar("dtype", default=np.float32)

_NUMPY_TYPES = {BOOL: np.bool_, INT: np.int64}


@contextmanager
def tracing(dtype: Any) -> Iterator[None]:
    """Set the dtype that traced tensors report."""
    token = _dtype.set(dtype)
    try:
        yield
    finally:
        _dtype.reset(token)


class Alias(NamedTuple):
    """How a tensor is read from, and written back to, the tensor whose memory it would share."""

    base: Tensor
    get: Callable[[Value], Value]
    put: Callable[[Value, Value], Value]


class Tensor(_Operators):
    """A mutable handle on an immutable value, so that in-place NumPy code traces too.

    `x[mask]` has a size that only the data knows. It is held at full size with its `selection`,
    and may pass through elementwise functions into `y[mask] = ...`, but nowhere else.
    """

    functions: ClassVar[dict[Any, Callable[..., Any]]] = {}
    """The traced forms of NumPy's functions and ufuncs."""

    def __init__(
        self, value: Value, view: Alias | None = None, selection: Value | None = None
    ) -> None:
        self._value, self._view, self.selection = value, view, selection
        self._seen = view.base.value if view else None

    @property
    def unselected(self) -> Value:
        if self._view and (base := self._view.base.value) is not self._seen:
            self._value, self._seen = dims.structural(self._view.get)(base), base
        return self._value

    @property
    def value(self) -> Value:
        if self.selection:
            raise Untraceable("it picks elements by their values")
        return self.unselected

    def assign(self, value: Value) -> None:
        """Take a new value of the same shape, as an in-place operation does."""
        self._value = moves.broadcast(convert(value, self._value.dtype), self._value.shape)
        if self._view:
            self._view.base.assign(self._view.put(self._view.base.value, self._value))
            self._seen = self._view.base.value

    def viewed(self, get: Callable[[Value], Value], put: Callable[[Value, Value], Value]) -> Tensor:
        return Tensor(get(self.value), Alias(self, get, put))

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return dims.product(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_NUMPY_TYPES.get(self._value.dtype, _dtype.get()))

    @property
    def boolean(self) -> bool:
        return self._value.dtype is BOOL

    @property
    def integer(self) -> bool:
        return self._value.dtype is INT

    @property
    def T(self) -> Array:
        return self.transpose()

    def reshape(self, *shape: Any, **options: Any) -> Array:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Array:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Array:
        return self.copy().reshape(-1)

    def copy(self, order: str = "C") -> Tensor:
        return Tensor(self.unselected, selection=self.selection)

    def fill(self, value: Any) -> None:
        self[...] = value

    @dims.structural
    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        """Every float type is the network's own, and every integer type has 64 bits."""
        wanted = {"b": BOOL, "i": INT, "u": INT}.get(np.dtype(dtype).kind, FLOAT)
        return Tensor(convert(self.unselected, wanted), selection=self.selection)

    def __getattr__(self, name: str) -> Any:
        """Methods such as `sum` and `clip` are the NumPy functions of the same name."""
        function = None if name.startswith("_") else getattr(np, name, None)
        if function not in self.functions or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced tensor has no {name!r}")
        return partial(dims.structural(self.functions[function]), self)

    @dims.structural
    def __getitem__(self, index: Any) -> Array:
        if mask := self._mask(index):
            # Ones, so that what is computed for the elements left out stays finite.
            one = sources.constant(1, self._value.dtype)
            return Tensor(elementwise.WHERE(mask, self.value, one), selection=mask)
        entries = index if isinstance(index, tuple) else (index,)
        if any(isinstance(entry, Tensor | np.ndarray | list) for entry in entries):
            return self.functions[operator.getitem](self, entries)
        place = indexing.locate(self.shape, entries)
        return self.viewed(place.get, place.put)

    @dims.structural
    def __setitem__(self, index: Any, new: Any) -> None:
        mask, new = self._mask(index), tensor(new, self.integer)
        if mask is None:
            place = indexing.locate(self.shape, index if isinstance(index, tuple) else (index,))
            self.assign(place.put(self.value, convert(new.value, self._value.dtype)))
            return
        if not (same(new.selection, mask) if new.selection else new.shape == ()):
            raise Untraceable("it assigns an array to elements picked by their values")
        self.assign(elementwise.WHERE(mask, new.astype(self.dtype).unselected, self.value))

    def _mask(self, index: Any) -> Value | None:
        if not (isinstance(index, Tensor) and index.boolean):
            return None
        if index.shape != self.shape:
            raise Untraceable("it picks rows by their values")
        return index.value

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    @dims.structural
    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        function = self.functions.get(ufunc if method == "__call__" else (ufunc, method))
        # SciPy's are known by name, so that it need not be imported.
        function = function or self.functions.get((ufunc.__name__, method))
        if function is None:
            raise Untraceable(f"it calls {ufunc.__name__}, which has no traced form")
        (out,), where = options.pop("out", (None,)), options.pop("where", True)
        dtype, _ = options.pop("dtype", None), options.pop("casting", None)
        result = function(*args, **options)
        if where is not True:
            result = np.where(where, result, 0 if out is None else out)
        return store(result if dtype is None else result.astype(dtype), out)

    @dims.structural
    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in self.functions:
            raise Untraceable(f"it calls {function.__name__}, which has no traced form")
        return self.functions[function](*args, **options)

    def _needs_data(self, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable("it needs its input's numbers, to convert them or to decide by them")

    __array__ = __bool__ = __float__ = __int__ = __index__ = item = tolist = _needs_data

    def __repr__(self) -> str:
        return f"Tensor{self._value.shape}"


def tensor(x: Any, integer: bool = False) -> Tensor:
    """`x` as a traced tensor. An array of one repeated number becomes a broadcast scalar.

    Integers that are not traced become floats, unless they are to meet an `integer` tensor.
    """
    if isinstance(x, Tensor):
        return x
    if isinstance(x, dims.Dim):
        return Tensor(sources.constant(x, INT if integer else FLOAT))
    array = np.asarray(x)
    if (kind := array.dtype.kind) not in "biuf":
        raise Untraceable(f"it computes with {type(x).__name__} values of type {array.dtype}")
    dtype = BOOL if kind == "b" else INT if integer and kind != "f" else FLOAT
    if array.size and (array.ndim == 0 or (array == array.flat[0]).all()):
        return Tensor(moves.full(dims.restore(array.shape), array.flat[0], dtype))
    return Tensor(sources.array(array.astype(_NUMPY_TYPES.get(dtype, np.float64))))


def tensors(*operands: Any) -> list[Tensor]:
    """The operands of one function, as tensors."""
    integer = any(isinstance(x, Tensor) and x.integer for x in operands)
    return [tensor(x, integer) for x in operands]


def value_of(x: Any) -> Value:
    """`x` as a value of floats."""
    return moves.cast(tensor(x).value, FLOAT)


def store(result: Tensor, out: Any) -> Tensor:
    """Honour NumPy's `out` argument."""
    if out is None:
        return result
    if not isinstance(out, Tensor) or not same(out.selection, result.selection):
        raise Untraceable("it writes into an array of its own")
    if out.integer and result.dtype.kind == "f":
        raise Untraceable("it writes floats into an array of integers")
    out.assign(result.unselected)
    return out


def same(a: Value | None, b: Value | None) -> bool:
    """Whether two values are computed in the same way from the same buffers."""
    if a is None or b is None or a is b:
        return a is b
    numbers: dict[Any, int] = {}
    of: dict[Value, tuple[int, int]] = {}
    for node in ancestors([a, b]):
        key = (signature(node), *(of[x] for x in node.inputs))
        of.update((y, (numbers.setdefault(key, len(numbers)), y.index)) for y in node.outputs)
    return of[a] == of[b]
