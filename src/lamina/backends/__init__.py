"""What runs a program."""

from lamina.backends.base import Backend, Settings
from lamina.extras import require


def create(name: str, settings: Settings) -> Backend:
    """The backend of that name, imported on use."""
    if name == "numpy":
        from lamina.backends.numpy_backend import NumpyBackend

        return NumpyBackend(settings)
    if name == "jax":
        require("jax", "jax")
        from lamina.backends.jax_backend import JaxBackend

        return JaxBackend(settings)
    from lamina.backends.native.backend import NativeBackend

    return NativeBackend(settings)
