"""Exported architectures, against ONNX Runtime's outputs and PyTorch's gradients."""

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
    """Of the input, and of each weight that the exporter has at most transposed.

    Both sides are in float64, or a few ReLUs near 0 would be on in one and off in the other.
    """
    net = lm.load(exported(name, exporter), dtype="float64")
    record = dict(np.load(imported.record_path(name)))
    found = net.backprop(imported.inputs_of(name), record["epsilon"])
    pairs = {"input": (found, record["input_gradient"])} if "input_gradient" in record else {}
    ranges = {key[6:]: tuple(x) for key, x in record.items() if key.startswith("range:")}
    names = {ends: key for key, ends in ranges.items() if f"gradient:{key}" in record}
    for key, w in net.param_table.items():
        if own := names.get((w.min(), w.max())):
            pairs[own] = net.gradient_table[key], record[f"gradient:{own}"]
    if name not in FOLDED:
        assert set(names.values()) - set(pairs) <= {key for key in ranges if key.startswith("rnn.")}
    largest = max(np.abs(expected).max() for _, expected in pairs.values())
    assert largest > 0
    for key, (own, expected) in pairs.items():
        ways = [way.reshape(expected.shape) for way in (own, own.T)]
        error = min(np.abs(way - expected).max() for way in ways)
        assert error <= 1e-4 * np.abs(expected).max() + 1e-9 * largest, key


# The exporters fold these ones' batch norms into their weights. test_pytorch.py trains them whole.
FOLDED = {
    *("resnet18", "densenet", "regnet", "mobilenet_v2", "mobilenet_v3", "shufflenet"),
    *("efficientnet", "lraspp", "segformer", "mobilevit"),
}
