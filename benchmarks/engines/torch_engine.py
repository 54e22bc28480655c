"""PyTorch with fused Adam, channels-last images and denormals flushed, eager and compiled."""

import warnings
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # An optimizer imports it anyway. Here it does not count as training's memory.
from torch import nn
from torch.nn import functional

from benchmarks.engines import DEVICE, LEARNING_RATE, Engine, Trainer, onnx_path, torch_modules
from benchmarks.networks import PixelClasses, Workload


def _tensor(x: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(x)
    return tensor.permute(0, 3, 1, 2) if x.ndim == 4 else tensor


def _for_prediction(workload: Workload) -> nn.Module:
    model = torch_modules.build(workload, channels_last=False)
    axis = 1 if isinstance(workload.layers[-1], PixelClasses) else -1
    return (model.append(nn.Softmax(axis)) if workload.supervised else model).eval()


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
        sparse = getattr(workload.layers[0], "sparse", False)
        optimizers = [torch.optim.Adam(parameters[sparse:], LEARNING_RATE, fused=True)]
        if sparse:
            optimizers.append(torch.optim.SparseAdam(parameters[:1], LEARNING_RATE))

        def cross_entropy(x, y):
            logits = model(x)
            logits = (logits.permute(0, 2, 3, 1) if logits.ndim == 4 else logits).flatten(0, -2)
            return functional.cross_entropy(logits, y.flatten(), reduction="sum") / len(x)

        loss_of = self.compile(cross_entropy if workload.supervised else model[0].loss)

        def step(x, y):
            batch = [_tensor(x)] if y is None else [_tensor(x), torch.from_numpy(y)]
            loss = loss_of(*(batch if DEVICE == "cpu" else [each.to(DEVICE) for each in batch]))
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            return loss.item()

        return Trainer(step, sum(p.numel() - getattr(p, "redundant", 0) for p in parameters))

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
