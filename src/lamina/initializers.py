"""Weight initializers, as `lm.initializers`."""

from lamina.nn.initializers import *  # noqa: F403
from lamina.nn.initializers import __all__ as __all__
