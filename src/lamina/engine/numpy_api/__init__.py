"""The traced forms of NumPy's functions. Each module enters its own in `Tensor.functions`."""

from lamina.engine.numpy_api import elementwise, gathering, products, reductions, shapes

__all__ = ["elementwise", "gathering", "products", "reductions", "shapes"]
