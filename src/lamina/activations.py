"""Activation functions, as `lm.activations`."""

from lamina.nn.activations import *  # noqa: F403
from lamina.nn.activations import __all__ as __all__
