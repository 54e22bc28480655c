"""ONNX's operators as traced functions. Importing a family enters its operators in the table."""

from lamina.layers.operators.families import (  # noqa: F401
    control,
    elementwise,
    indexing,
    norms,
    positions,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)
