"""Exported architectures, against ONNX Runtime's outputs and PyTorch's gradients."""

import itertools
import os

import numpy as np
import pytest

import lamina as lm
from benchmarks import imported

pytestmark = [
    pytest.mark.skipif(not os.environ.get("LAMINA_ORACLES"), reason="run by `make conformance`"),
    pytest.mark.filterwarnings("ignore:::(torch|transformers|timm)", "ignore::DeprecationWarning"),
]

every_file = pytest.mark.parametrize(
    ("name", "exporter"),
    [(name, exporter) for name in imported.ARCHITECTURES for exporter in imported.EXPORTERS],
)


def exported(name, exporter):
    if not (path := imported.model_path(name, exporter)).exists():
        from benchmarks.imported.export import export

        export(name, exporter)
    return path


def check_outputs(path, batches):
    import onnxruntime

    session, net = onnxruntime.InferenceSession(path), lm.load(path)
    for predict, inputs in zip((net.predict, net.predictor()), batches, strict=True):
        (expected,) = session.run(None, inputs)
        np.testing.assert_allclose(predict(inputs), expected, rtol=0, atol=1e-4)


@every_file
def test_outputs(name, exporter):
    """The second batch has another size, and its texts another length, than the exported one."""
    path, inputs = exported(name, exporter), imported.inputs_of(name)
    other = {key: x[1:, :50] if x.ndim == 2 else x[1:] for key, x in inputs.items()}
    check_outputs(path, [inputs, other])


def test_minilm():
    check_outputs(imported.minilm_path(), [imported.minilm_inputs(3, n) for n in (20, 77)])


@every_file
def test_gradients(name, exporter):
    """Both sides are in float64, or a few ReLUs near 0 would be on in one and off in the other.

    Exporters transpose, reorder, join and copy weights. So the gradients that are compared are
    those of each distinct number among the weights, summed over the places where it stands.
    """
    import torch

    from benchmarks.imported.architectures import build

    net = lm.load(exported(name, exporter), dtype="float64")
    model, inputs = build(name)
    fold_like(model.double(), list(net.param_table.values()))
    x, *others = inputs.values()
    x = x.double().requires_grad_() if x.is_floating_point() else x
    y = model(x, *others)
    y.backward(epsilon := torch.randn_like(y))
    found = net.backprop({key: each.numpy() for key, each in inputs.items()}, epsilon.numpy())
    if x.requires_grad:
        np.testing.assert_allclose(found, x.grad, rtol=0, atol=1e-4 * x.grad.abs().max().item())

    weights = {key: w for key, w in model.named_parameters() if w.grad is not None}
    values = np.concatenate([*(w.detach().ravel() for w in weights.values()), net.params])
    gradients = np.concatenate([*(w.grad.ravel() for w in weights.values()), -net.gradients])
    numbers = np.unique(values.astype(np.float32), return_inverse=True)[1]
    errors, start = np.abs(np.bincount(numbers, gradients))[numbers], 0
    floor = 1e-7 * np.abs(gradients).max()
    for key, w in weights.items():
        error = errors[start : (start := start + w.numel())].max()
        assert error <= 1e-4 * w.grad.abs().max().item() + floor, key


def fold_like(model, stored):
    """Where the file has folded a batch norm into the convolution before it, do just the same."""
    import torch

    def as_stored(tensor):
        alike = (w for w in stored if w.shape == tensor.shape)
        found = next((w for w in alike if np.allclose(w, tensor.detach(), 1e-4, 1e-6)), None)
        return None if found is None else torch.nn.Parameter(torch.tensor(found))

    layers = [each for each in model.modules() if list(each.parameters(recurse=False))]
    for conv, norm in itertools.pairwise(layers):
        if not isinstance(conv, torch.nn.Conv2d) or not isinstance(norm, torch.nn.BatchNorm2d):
            continue
        if conv.out_channels == norm.num_features:
            folded = torch.nn.utils.fuse_conv_bn_eval(conv, norm)
            if (weight := as_stored(folded.weight)) is not None:
                conv.weight, conv.bias = weight, as_stored(folded.bias)
                norm.requires_grad_(False).reset_parameters()
                norm.running_var -= norm.eps
