"""Tracing, primitives, differentiation and the passes over programs."""

from lamina.engine import ops
from lamina.engine.context import Context
from lamina.engine.tensor import Array

__all__ = ["Array", "Context", "ops"]
