"""Twenty architectures as PyTorch exports them, for the suite `imports` and for conformance."""

import os
from pathlib import Path

ARCHITECTURES = (
    *("resnet18", "squeezenet", "densenet", "regnet", "convnext"),
    *("mobilenet_v2", "mobilenet_v3", "shufflenet", "efficientnet", "lraspp", "segformer"),
    *("vit", "swin", "mobilevit", "bert", "distilbert", "gpt2", "llama", "lstm", "gru"),
)
EXPORTERS = ("torchscript", "dynamo")

FOLDER = Path(os.environ.get("LAMINA_EXPORTS", Path(__file__).parents[2] / "build" / "exports"))
"""Exporting takes minutes, so the files are kept here."""


def model_path(name: str, exporter: str) -> Path:
    return FOLDER / f"{name}-{exporter}.onnx"


def record_path(name: str) -> Path:
    """The inputs, and PyTorch's outputs and gradients for them."""
    return FOLDER / f"{name}.npz"
