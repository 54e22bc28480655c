"""Tracing, primitives, differentiation and the passes over programs."""

# These two register the traced forms of NumPy's functions.
from lamina.engine import numpy_math, numpy_shapes, ops  # noqa: F401
from lamina.engine.context import Context
from lamina.engine.tensor import Array

__all__ = ["Array", "Context", "ops"]
