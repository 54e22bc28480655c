"""Where arrays lie. Every device has all the parameters, and its share of the batch."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding


class Devices:
    """All local devices of JAX's default kind, or the one that `jax.default_device` names.

    Attributes:
        everywhere: The sharding of what every device holds in full.
    """

    def __init__(self) -> None:
        chosen = jax.default_device.value
        found = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
        self._count = len(found)
        self._mesh = Mesh(np.array(found), "rows")
        self.everywhere: Any = SingleDeviceSharding(found[0])
        if self._count > 1:
            self.everywhere = NamedSharding(self._mesh, PartitionSpec())
        self.lock = threading.RLock()
        self._filled = jax.jit(_filled, out_shardings=self.everywhere)

    def word_size(self) -> Any:
        """A context in which JAX, on this thread alone, keeps 64-bit numbers as they are."""
        return jax.enable_x64(True)

    def copies(self, arrays: Any) -> Any:
        """The arrays on every device."""
        with self.word_size():
            return jax.device_put(arrays, self.everywhere)

    def filled(self, arrays: list[Any], value: float) -> Any:
        with self.word_size():
            return self._filled(arrays, value)

    def send_rows(self, batch: Any) -> Any:
        """Give each device only its own rows, if JAX can: it sends equal shares or nothing."""
        if self._count == 1 or len(batch) % self._count:
            return batch
        return jax.device_put(batch, NamedSharding(self._mesh, PartitionSpec("rows")))

    def by_rows(self, batch: Any) -> Any:
        """Have XLA share out the work on a traced batch. It pads the shares if they are uneven."""
        if self._count == 1:
            return batch
        rows = NamedSharding(self._mesh, PartitionSpec("rows"))
        return jax.lax.with_sharding_constraint(batch, rows)


def _filled(arrays: list[Any], value: float) -> list[Any]:
    return [jnp.full_like(array, value) for array in arrays]
