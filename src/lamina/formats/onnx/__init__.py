"""ONNX files."""

from lamina.formats.onnx.writing.writer import write

__all__ = ["write"]
