"""The smallest member of each family of `keras.applications`, against Keras itself."""

import os
import warnings

import numpy as np
import pytest

import lamina as lm

pytestmark = pytest.mark.skipif(
    not os.environ.get("LAMINA_ORACLES"), reason="Run make conformance."
)

# Each with the side of its images.
FAMILIES = {
    "ConvNeXtTiny": 32,
    "DenseNet121": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "InceptionResNetV2": 75,
    "InceptionV3": 75,
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "NASNetMobile": 32,
    "ResNet50": 32,
    "ResNet50V2": 64,
    "VGG16": 32,
    "Xception": 71,
}
# Their activations are so small that any share of the first variances would drown them.
FAINT = ("MobileNet", "MobileNetV3Small")


@pytest.fixture
def keras():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import keras

        yield keras
        keras.backend.clear_session()


def application(keras, name, x, rng):
    """Random weights, with the statistics that they give, so that no layer's output fades."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=x.shape[1:], classes=5)
    norms = [one for one in model.layers if isinstance(one, keras.layers.BatchNormalization)]
    for weight in model.weights:
        if len(weight.shape) == 1:
            around = "variance" in weight.name or weight.name in ("gamma", "variable")
            around |= "layer_scale" in weight.path
            weight.assign(rng.uniform(-0.3, 0.3, weight.shape) + around)
        elif name == "VGG16":
            weight.assign(weight * 1.4)
    momenta = [one.momentum for one in norms]
    for one in norms:
        one.momentum = 1e-5 if name in FAINT else 0.02
    if norms:
        model(x, training=True)
    for one, momentum in zip(norms, momenta, strict=True):
        one.momentum = momentum
    return model


@pytest.mark.parametrize("name", FAMILIES)
def test_outputs(keras, name, tmp_path, rng):
    x = rng.uniform(0, 255, (6, FAMILIES[name], FAMILIES[name], 3)).astype("float32")
    x = x / 128 - 1 if name in ("ResNet50V2", "VGG16") else x
    model = application(keras, name, x, rng)
    model.save(tmp_path / "model.keras")
    expected = model.predict_on_batch(x)
    assert np.ptp(expected, axis=0).max() > 1e-3
    np.testing.assert_allclose(lm.load(tmp_path / "model.keras").predict(x), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["MobileNetV2", "ResNet50V2", "ConvNeXtTiny"])
def test_three_training_steps(keras, name, tmp_path, rng):
    x, y = rng.uniform(-1, 1, (8, 32, 32, 3)).astype("float32"), rng.integers(5, size=8)
    x = x * 128 + 128 if name == "ConvNeXtTiny" else x
    model = application(keras, name, x, rng)
    model.compile(keras.optimizers.SGD(1e-6, momentum=0.9), "sparse_categorical_crossentropy")
    model.save(tmp_path / "model.keras")
    net, expected = lm.load(tmp_path / "model.keras"), []
    for _ in range(3):
        model.reset_metrics()
        expected.append(float(model.train_on_batch(x, y)))
    found = [net.step(x, y) for _ in range(3)]
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)
    np.testing.assert_allclose(np.diff(found), np.diff(expected), rtol=0.05)
