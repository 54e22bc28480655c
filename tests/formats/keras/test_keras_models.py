"""Keras's own outputs and training steps, from the files of Keras 2 and Keras 3."""

import numpy as np
import onnxruntime
import pytest

import lamina as lm

MODELS = [
    *("dense", "images", "pixels", "channels_first", "recurrent", "masked_classifier"),
    *("masked_tagger", "masks_that_end", "states", "nested_and_shared", "video", "attention"),
    *("preprocessing", "operations"),
]
STEMS = [f"{model}-{release}" for model in MODELS for release in ("2", "3.16")]
STEMS += [f"{model}-3.15" for model in MODELS if "mask" in model or model == "attention"]
STEMS += ["usual_images-3.16", "usual_text-3.16", "groups_and_cells-3.16", "augmented-3.16"]
STEMS += [
    f"masked_{model}-{release}" for model in ("decoder", "scores") for release in ("3.15", "3.16")
]
# Keras leaves their state out of a .keras file.
WITH_LEGACY_OPTIMIZERS = ("video-2", "operations-2")


def numbered(record, prefix, names):
    return {name: record[f"{prefix}{i}"] for i, name in enumerate(names)}


def assert_outputs(net, record, prefix="y"):
    found = net.predict(numbered(record, "x", net.inputs))
    found = found if isinstance(found, dict) else {net.outputs[0]: found}
    for name, expected in numbered(record, prefix, net.outputs).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("stem", STEMS)
def test_it_predicts_and_trains_as_keras_does(recorded_keras, stem, tmp_path):
    record = np.load(recorded_keras / f"{stem}.npz")
    suffixes = "keras" if "augmented" in stem else "h5", "keras"
    net, other = (lm.load(recorded_keras / f"{stem}.{suffix}") for suffix in suffixes)
    np.testing.assert_array_equal(other.params, net.params)
    if stem not in WITH_LEGACY_OPTIMIZERS:
        np.testing.assert_array_equal(other._network.progress.state, net._network.progress.state)
    assert [view.layer for view in other] == [view.layer for view in net]
    net.save(tmp_path / "net.lamina")
    net = lm.load(tmp_path / "net.lamina")
    assert_outputs(net, record)
    if "losses" in record:
        x, y = numbered(record, "x", net.inputs), numbered(record, "labels", net.outputs)
        losses = [net.penalty() + net.step(x, y) for _ in range(3)]
        np.testing.assert_allclose(losses, record["losses"], rtol=1e-4)
        assert_outputs(net, record, "trained")


@pytest.mark.parametrize("model", ["usual_images", "usual_text", "masks_that_end"])
def test_it_converts_to_onnx(recorded_keras, model, tmp_path):
    record, path = np.load(recorded_keras / f"{model}-3.16.npz"), tmp_path / "net.onnx"
    net = lm.load(recorded_keras / f"{model}-3.16.keras")
    net.export(path)
    x = {name: one.astype("float32") for name, one in numbered(record, "x", net.inputs).items()}
    (y,) = onnxruntime.InferenceSession(path).run(None, x)
    np.testing.assert_allclose(y, record["y0"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("model", ["usual_images", "usual_text", "channels_first", "augmented"])
def test_it_converts_to_dl4j(recorded_keras, model, tmp_path):
    net = lm.load(recorded_keras / f"{model}-3.16.keras", custom={"log_cosh": "mse"})
    net.export(tmp_path / "net.zip")
    assert_outputs(lm.load(tmp_path / "net.zip"), np.load(recorded_keras / f"{model}-3.16.npz"))


def test_an_input_of_one_number_takes_a_plain_vector():
    net = lm.Sequential([lm.Embedding(5, 2), lm.Flatten()], input=lm.Tokens(1))
    table = net[0].param_table["W"]
    np.testing.assert_array_equal(net.predict([4, 0, 3]), table[[4, 0, 3]])
