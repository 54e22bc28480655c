"""Writes the files that are missing: `python -m benchmarks.imported.export [NAME...]`."""

import sys
import warnings

import numpy as np
import torch

from benchmarks.imported import ARCHITECTURES, EXPORTERS, FOLDER, inputs_path, model_path
from benchmarks.imported.architectures import TEXTS, build


def export(name: str, exporter: str) -> None:
    """The batch is free, and so is the length of a text."""
    path = model_path(name, exporter)
    if path.exists():
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    model, inputs = build(name)
    np.savez(inputs_path(name), **{key: x.numpy() for key, x in inputs.items()})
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


if __name__ == "__main__":
    for each in EXPORTERS:
        for architecture in sys.argv[1:] or ARCHITECTURES:
            export(architecture, each)
