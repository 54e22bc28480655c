"""ONNX's operators as traced functions, one family per file, and the layer that runs them.

Nothing here needs the `onnx` package, so an imported model that was saved opens without it.
"""
