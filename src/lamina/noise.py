"""Dropout and other noise, as `lm.noise`."""

from lamina.nn.noise import *  # noqa: F403
from lamina.nn.noise import __all__ as __all__
