"""Twenty architectures as PyTorch exports them, for the suite `imports` and for conformance."""

import os
from pathlib import Path

import numpy as np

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


def inputs_path(name: str) -> Path:
    return FOLDER / f"{name}-inputs.npz"


def inputs_of(name: str) -> dict[str, np.ndarray]:
    with np.load(inputs_path(name)) as inputs:
        return dict(inputs)


def minilm_path() -> Path:
    """A file that others exported, with trained weights."""
    from huggingface_hub import hf_hub_download

    revision = "751bff37182d3f1213fa05d7196b954e230abad9"
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", revision=revision))


def minilm_inputs(batch: int, tokens: int) -> dict[str, np.ndarray]:
    """Each text is five tokens shorter than the one before."""
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, tokens))
    present = np.arange(tokens) < tokens - 5 * np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": present * 1, "token_type_ids": ids * 0}
