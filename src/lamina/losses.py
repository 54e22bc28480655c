"""Loss functions, as `lm.losses`."""

from lamina.nn.losses import *  # noqa: F403
from lamina.nn.losses import __all__ as __all__
