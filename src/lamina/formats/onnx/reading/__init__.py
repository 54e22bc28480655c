"""From an ONNX file to a network. The operators themselves are in `lamina.layers.operators`."""
