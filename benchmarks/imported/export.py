"""Writes the files that are missing: `python -m benchmarks.imported.export [NAME...]`."""

import sys
import warnings

import numpy as np
import torch

from benchmarks.imported import ARCHITECTURES, EXPORTERS, FOLDER, model_path, record_path
from benchmarks.imported.architectures import TEXTS, build


def export(name: str, exporter: str) -> None:
    """The batch is free, and so is the length of a text."""
    path = model_path(name, exporter)
    if path.exists() and record_path(name).exists():
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    model, inputs = build(name)
    if not record_path(name).exists():
        np.savez(record_path(name), **_record(model, inputs))
    axes = {0: "batch", 1: "tokens"} if name in TEXTS else {0: "batch"}
    if exporter == "dynamo":
        options = {"dynamic_shapes": [axes] * len(inputs), "external_data": False}
    else:
        options = {"dynamic_axes": dict.fromkeys(inputs, axes), "opset_version": 17}
    unfinished = path.with_suffix(".part")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            unfinished,
            input_names=list(inputs),
            output_names=["y"],
            dynamo=exporter == "dynamo",
            verbose=False,
            **options,
        )
    unfinished.replace(path)


def _record(model: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """Gradients are those of `sum(y * epsilon)`, in float64. A weight's range identifies it."""
    record = {f"input:{key}": x.numpy() for key, x in inputs.items()}
    weights = dict(model.double().named_parameters())
    x, *others = inputs.values()
    x = x.double().requires_grad_() if x.is_floating_point() else x
    y = model(x, *others)
    epsilon = torch.randn(y.shape)
    y.backward(epsilon.double())
    found = {"y": y, "epsilon": epsilon, "input_gradient": x.grad}
    for key, w in weights.items():
        found |= {f"gradient:{key}": w.grad, f"range:{key}": torch.stack([w.min(), w.max()])}
    record |= {key: a.detach().float().numpy() for key, a in found.items() if a is not None}
    model.float().zero_grad()
    return record


if __name__ == "__main__":
    for each in EXPORTERS:
        for architecture in sys.argv[1:] or ARCHITECTURES:
            export(architecture, each)
