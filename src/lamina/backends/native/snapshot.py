"""Parameters that will never change, as the constants of a predictor's programs."""

import bisect
import hashlib
import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lamina.backends.base import copy_of, zeros
from lamina.backends.folding import evaluated, fold_constants
from lamina.backends.native.constants import ConstantArray, Weights, view_of
from lamina.backends.native.views import Storage, View, dense
from lamina.engine.dims import bind_shape
from lamina.engine.ir import OpNode, Program
from lamina.engine.primitives.moves import RESHAPE, SLICE, TRANSPOSE
from lamina.engine.primitives.sources import READ


class Snapshot:
    """A copy of a flat vector, tensor by tensor, so that each can give way to its packed form.

    `np.asarray` gives the vector again.
    """

    _tensors: Sequence[ConstantArray] = ()

    def __init__(self, params: np.ndarray, cuts: Iterable[int], exact: Iterable[int] = ()) -> None:
        self._computed: dict[bytes, ConstantArray] = {}
        self._dtype, self._cuts = params.dtype, sorted({0, *cuts, params.size})
        self._tensors = [
            ConstantArray.of(copy_of(params[start:stop]))
            for start, stop in itertools.pairwise(self._cuts)
        ]
        offsets = set(exact)
        for start, tensor in zip(self._cuts, self._tensors, strict=False):
            tensor.is_exact = start in offsets
        self._folded: weakref.WeakKeyDictionary[Program, Program] = weakref.WeakKeyDictionary()

    def __del__(self) -> None:
        for constant in (*self._tensors, *self._computed.values()):
            constant.release()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        params = zeros(self._cuts[-1], dtype or self._dtype)
        for start, tensor in zip(self._cuts, self._tensors, strict=False):
            params[start : start + tensor.size] = tensor.values()
        return params

    def folded_into(self, program: Program) -> Program:
        """The program with constants for its reads of "params", and for what follows from them."""
        if program not in self._folded:
            buffers = {"params": self}
            self._folded[program] = fold_constants(program, buffers, self._dtype, self._evaluate)
        return self._folded[program]

    def _evaluate(self, node: OpNode) -> list[Any]:
        if view := self._view(node):
            return [Weights(view)]
        results = evaluated(node, {}, self._dtype)
        given = (x.node.attrs["value"] for x in node.inputs if x)
        is_exact = any(isinstance(x, Weights) and x.view.storage.array.is_exact for x in given)
        return [self._shared(y, is_exact) if y.dtype == self._dtype else y for y in results]

    def _shared(self, array: np.ndarray, is_exact: bool) -> Weights:
        """A result is kept once, however many programs compute it."""
        view = view_of(array)
        digest = hashlib.sha256(view.storage.array.values().data).digest()
        constant = self._computed.setdefault(digest, view.storage.array)
        constant.is_exact |= is_exact
        return Weights(view._replace(storage=Storage(array=constant)))

    def _view(self, node: OpNode) -> View | None:
        """The node's result, if that takes no computing."""
        attrs, shape = node.attrs, bind_shape(node.outputs[0].shape, {})
        if node.op is READ:
            index = min(bisect.bisect(self._cuts, attrs["offset"]), len(self._tensors)) - 1
            offset = attrs["offset"] - self._cuts[index]
            return dense(Storage(array=self._tensors[index]), offset, shape)
        if not isinstance(x := node.inputs[0].node.attrs["value"], Weights):
            return None
        if node.op is TRANSPOSE:
            return x.view.transposed(attrs["axes"])
        if node.op is SLICE:
            return x.view.sliced(attrs["start"], attrs["step"], shape)
        return x.view.reshaped(shape) if node.op is RESHAPE else None
