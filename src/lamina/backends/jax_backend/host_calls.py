"""Calls from a running XLA program back to users' code."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax


class HostCalls:
    """The host calls of one plan.

    An exception cannot pass through XLA intact, so it waits here while the run ends on zeros.
    Arrays travel as 32-bit words, since JAX would narrow float64 on the calling thread.
    Only one run may be under way until `reraise`.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._errors: list[BaseException] = []

    def emit(
        self, function: Callable[..., Any], inputs: Sequence[Any], shapes: Sequence[tuple[int, ...]]
    ) -> list[Any]:
        """Trace a call of `function` that gives arrays of these shapes."""
        dtype, pair = self.dtype, (2,) if self.dtype == np.float64 else ()
        given_shapes = [x.shape for x in inputs]

        def call(*words: Any) -> list[Any]:
            results = [np.zeros(shape, dtype) for shape in shapes]
            arrays = [
                np.array(given).reshape(-1).view(dtype).reshape(shape)
                for given, shape in zip(words, given_shapes, strict=True)
            ]
            try:
                if not self._errors:
                    for result, value in zip(results, function(*arrays), strict=True):
                        result[...] = value
            except BaseException as error:
                self._errors.append(error)
            return [y.reshape(-1).view(np.uint32).reshape(y.shape + pair) for y in results]

        expected = [jax.ShapeDtypeStruct(shape + pair, np.uint32) for shape in shapes]
        sent = [lax.bitcast_convert_type(x, np.uint32) for x in inputs]
        return [
            lax.bitcast_convert_type(y, dtype) for y in jax.pure_callback(call, expected, *sent)
        ]

    def reraise(self) -> None:
        """After a run has ended: raise what a call raised, if any did."""
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0]
