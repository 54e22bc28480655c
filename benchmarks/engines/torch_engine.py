"""PyTorch with fused Adam, channels-last images and denormals flushed, eager and compiled."""

import warnings
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # An optimizer imports it anyway. Here it does not count as training's memory.
from torch import nn
from torch.nn import functional

from benchmarks.engines import DEVICE, LEARNING_RATE, Engine, Trainer, onnx_path, torch_modules
from benchmarks.networks import Workload


def _tensor(x: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(x)
    return tensor.permute(0, 3, 1, 2) if x.ndim == 4 else tensor


def _for_prediction(workload: Workload) -> nn.Module:
    model = torch_modules.build(workload, channels_last=False)
    return (model.append(nn.Softmax(-1)) if workload.supervised else model).eval()


class Eager(Engine):
    def __init__(self, threads):
        super().__init__(threads)
        torch.set_flush_denormal(True)  # Before its threads start, so that they inherit it.
        torch.set_num_threads(threads)
        if DEVICE == "cuda":  # As JAX does by default: TF32 products, and kernels chosen by trial.
            torch.set_float32_matmul_precision("high")
            torch.backends.cudnn.benchmark = True

    def compile(self, function):
        return function

    def trainer(self, workload):
        model = torch_modules.build(workload).to(DEVICE)
        parameters = [each for each in model.parameters() if each.requires_grad]
        optimizer = torch.optim.Adam(parameters, LEARNING_RATE, fused=True)

        def cross_entropy(x, y):
            logits = model(x).flatten(0, -2)
            return functional.cross_entropy(logits, y.flatten(), reduction="sum") / len(x)

        loss_of = self.compile(cross_entropy if workload.supervised else model[0].loss)

        def step(x, y):
            optimizer.zero_grad()
            batch = [_tensor(x)] if y is None else [_tensor(x), torch.from_numpy(y)]
            loss = loss_of(*(batch if DEVICE == "cpu" else [each.to(DEVICE) for each in batch]))
            loss.backward()
            optimizer.step()
            return loss.item()

        return Trainer(step, sum(each.numel() for each in parameters))

    def save(self, workload, folder):
        path = str(folder / f"{workload.name}.pt")
        torch.save(_for_prediction(workload), path)
        return (
            "import torch\n"
            "with torch.inference_mode():\n"
            f"    model = torch.load({path!r}, weights_only=False)\n"
            "    output = model(torch.from_numpy(x).permute(0, 3, 1, 2)).numpy()"
        )

    def export(self, workload: Workload, folder: Path) -> None:
        """Writes the ONNX model, with the fixed batch size and axis order that suit its runtime."""
        model, example = _for_prediction(workload), _tensor(workload.data()[0]).contiguous()
        # The tracing exporter is deprecated, but takes a tenth of the time and keeps an LSTM whole.
        with warnings.catch_warnings(action="ignore"):
            path = onnx_path(workload, folder)
            torch.onnx.export(model, (example,), path, input_names=["x"], dynamo=False)


class Compiled(Eager):
    def compile(self, function):
        torch.compiler.reset()  # Or it would soon reach its limit on recompiling one function.
        return torch.compile(function, dynamic=False)
