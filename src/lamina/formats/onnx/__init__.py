"""ONNX files: `reading/` opens them, and `writing/` exports them."""
