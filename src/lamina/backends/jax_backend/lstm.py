"""The LSTM recurrence and its gradient, each as one XLA loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def loop(step: Callable[..., Any], states: Any, series: Any, reverse: bool = False) -> Any:
    """`lax.scan` for arrays whose second axis is time."""

    def swapped(arrays: Any) -> Any:
        return jax.tree.map(lambda x: x.swapaxes(0, 1), arrays)

    final, stacked = lax.scan(step, states, swapped(series), reverse=reverse)
    return final, swapped(stacked)


@dataclass(frozen=True)
class Lstm:
    """What the two directions share. `mask` and `peepholes` may be None."""

    rw: Any
    mask: Any
    peepholes: Any
    reset: bool
    matmul: Callable[[Any, Any], Any]

    def forward(self, z: Any, h: Any, c: Any) -> list[Any]:
        def step(old: Any, given: Any) -> Any:
            (h, c), (z, here) = old, given
            candidate, forget, output, input_ = jnp.split(z + self.matmul(h, self.rw), 4, axis=1)
            candidate = jnp.tanh(candidate)
            forget = lax.logistic(self._peeping(forget, 0, c))
            input_ = lax.logistic(self._peeping(input_, 2, c))
            new_c = forget * c + input_ * candidate
            output = lax.logistic(self._peeping(output, 1, new_c))
            new_h, gates = output * jnp.tanh(new_c), jnp.hstack([candidate, forget, output, input_])
            new = self._carried(here, new_h, h), self._carried(here, new_c, c)
            return new, (_select(here, new_h), _select(here, gates), new[1], h)

        (h, c), (y, *for_gradient) = loop(step, (h, c), (z, self.mask))
        return [y, h, c, *for_gradient]

    def backward(self, dy: Any, dh: Any, dc: Any, c0: Any, gates: Any, cells: Any) -> list[Any]:
        def step(later: Any, given: Any) -> Any:
            (dh, dc), (dy, gates, old_c, c, here) = later, given
            candidate, forget, output, input_ = jnp.split(gates, 4, axis=1)
            of_h, squashed = dh + dy, jnp.tanh(c)
            of_output = of_h * squashed * output * (1 - output)
            of_c = self._peeping(dc + of_h * output * (1 - squashed**2), 1, of_output)
            of_forget = of_c * old_c * forget * (1 - forget)
            of_input = of_c * candidate * input_ * (1 - input_)
            of_candidate = of_c * input_ * (1 - candidate**2)
            dz = _select(here, jnp.hstack([of_candidate, of_forget, of_output, of_input]))
            of_old_c = self._peeping(self._peeping(of_c * forget, 0, of_forget), 2, of_input)
            of_old_h = self.matmul(dz, self.rw.T)
            return (self._carried(here, of_old_h, dh), self._carried(here, of_old_c, dc)), dz

        before = jnp.concatenate([c0[:, None], cells], axis=1)[:, :-1]
        (dh, dc), dz = loop(step, (dh, dc), (dy, gates, before, cells, self.mask), reverse=True)
        return [dz, dh, dc]

    def _peeping(self, x: Any, row: int, seen: Any) -> Any:
        return x if self.peepholes is None else x + self.peepholes[row] * seen

    def _carried(self, here: Any, new: Any, old: Any) -> Any:
        return _select(here, new, 0 if self.reset else old)


def _select(here: Any, x: Any, otherwise: Any = 0) -> Any:
    return x if here is None else jnp.where(here[:, None] != 0, x, otherwise)
