"""The table of ONNX's operators, which are written in `families`, and the layer that runs them.

Nothing here needs the `onnx` package, so an imported model that was saved opens without it.
"""
