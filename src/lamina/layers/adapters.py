"""Low-rank adapters: a few trained numbers beside each frozen weight matrix."""

import math
from dataclasses import replace
from typing import Any

from lamina.engine import Array
from lamina.engine.tensor import Tensor, value_of
from lamina.errors import ConfigError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, run
from lamina.layers.parameters import Declared
from lamina.layers.signal import ExampleShape, Signal
from lamina.layers.wrappers import Wrapper
from lamina.validation import Count

DOWN, UP = "_lora_A", "_lora_B"
"""What an adapter's two keys add to the key of its weight."""


def is_adaptable(param: Declared) -> bool:
    """Whether it is a matrix or a kernel of weights. A table of vectors has a fan-in of 1."""
    table = param.lookup or (param.fans is not None and param.fans[0] == 1)
    return param.role == "weight" and len(param.shape) > 1 and not (table or param.pretrain_only)


class Adapted(Wrapper):
    """A frozen layer in which each weight matrix `W` acts as `W + A @ B`, and `A` and `B` train.

    Hu et al. 2021, arXiv:2106.09685, with alpha equal to the rank. `B` starts at zero, so at first
    nothing changes. A kernel counts as the matrix of its first axis by the others, and tables of
    embeddings get no adapter. Like `Frozen`, it always runs as it does at inference.

    The keys of `A` and `B` are that of `W` with `_lora_A` and `_lora_B` after it.

    Attributes:
        rank: The number of columns of `A`, at most that of `W`'s shorter side.

    Example:
        >>> net = lm.Sequential([lm.Adapted(lm.Dense(64), rank=2)], input=32)
        >>> {key: view.shape for key, view in net.param_table.items() if "lora" in key}
        {'0_W_lora_A': (32, 2), '0_W_lora_B': (2, 64)}
    """

    rank: Count = 8

    @property
    def reads_backwards(self) -> bool:
        return Layer.of(self.inner).reads_backwards

    def parameters(self, shape: Any) -> dict[str, Declared]:
        inner = super().parameters(shape)
        if any(key.endswith(DOWN) for key in inner):
            raise ConfigError("it has adapters already. Fold them in with unfreeze first.")
        found = {key: replace(param, frozen=True) for key, param in inner.items()}
        for key, param in inner.items():
            if is_adaptable(param):
                rows, columns = param.shape[0], math.prod(param.shape[1:])
                rank = min(self.rank, rows, columns)
                for suffix, sizes, start in (
                    (DOWN, (rows, rank), "xavier"),
                    (UP, (rank, columns), "zeros"),
                ):
                    found[key + suffix] = Declared(
                        sizes,
                        start,
                        role="weight",
                        key=param.key + suffix,
                        owner=param.owner,
                    )
        return found

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        return run(self.inner, _with_sums(p), inputs, replace(context, training=False))

    def transposed(self, p: Parameters, x: Signal, source: ExampleShape, context: Any) -> Signal:
        return super().transposed(_with_sums(p), x, source, context)


def _with_sums(p: Parameters) -> dict[str, Array]:
    return {
        key: _LowRankSum(w, p[key + DOWN], p[key + UP]) if key + DOWN in p else w
        for key, w in p.items()
        if not key.endswith((DOWN, UP))
    }


class _LowRankSum(Tensor):
    """`W + A @ B`. In `x @ sum`, neither the sum nor a gradient of its size is ever formed."""

    def __init__(self, w: Array, down: Array, up: Array) -> None:
        super().__init__(value_of(w + (down @ up).reshape(w.shape)))
        self._terms = w, down, up

    def __rmatmul__(self, x: Any) -> Any:
        w, down, up = self._terms
        return x @ w + (x @ down) @ up if w.ndim == 2 else x @ Tensor(self.value)
