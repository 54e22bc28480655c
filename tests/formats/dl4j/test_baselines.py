"""The results that DL4J's own tests recorded, from 1.0.0-alpha to beta6.

Each tolerance is about ten times the error that float32 left in DL4J's record.
"""

import json
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from formats.dl4j.models import CustomLayer, load_quietly

import lamina as lm

UNTRAINED = "Model_RANDOM_INIT_UNTRAINED.zip"
read = lm.dl4j.read_array


@pytest.fixture
def regression(shared):
    return shared / "dl4j/fixtures/regression_testing"


@pytest.fixture(scope="module")
def integration(shared):
    return shared / "dl4j/fixtures/dl4j-integration-tests"


@pytest.fixture(scope="module")
def mnist(shared):
    files = (shared / f"dl4j/fixtures/datasets/mnist/mnist-train-{i}.bin" for i in range(15))
    batches = list(map(lm.dl4j.read_dataset, files))
    return Rows(np.concatenate([b.x for b in batches]), np.concatenate([b.y for b in batches]))


def assert_within(actual, expected, tolerance):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("release", "name", "tolerance"),
    [
        *(
            (release, f"{name}_{{}}{release}", 8e-7)
            for release in ("100b4", "100b6")
            for name in ("SyntheticCNN", "SyntheticBidirectionalRNNGraph")
        ),
        ("100a", "CustomLayerExample_{}100a", 1e-15),
        ("100a", "CustomLayerExample_Graph_{}100a", 1e-15),
        *(
            (release, f"CustomLayerExample_{{}}{release}_{kind}", tolerance)
            for release in ("100b3", "100b4", "100b6")
            for kind, tolerance in {"double": 2e-14, "float": 3e-7, "half": 2e-3}.items()
            if (release, kind) != ("100b3", "half")
        ),
    ],
)
def test_a_recorded_prediction(regression, release, name, tolerance):
    model, x, y = (f"{name.format(part)}.bin" for part in ("", "Input_", "Output_"))
    net = lm.load(regression / release / model, custom={"CustomLayer": CustomLayer})
    x = read(regression / release / x.replace("_Graph", ""))
    assert_within(net.predict(x), read(regression / release / y), tolerance)


def test_upsampling_and_its_gradient(regression):
    folder = regression / "100a/upsampling"
    net, x = lm.load(folder / "net.bin"), read(folder / "in.bin")
    assert_within(net.predict(x), read(folder / "out.bin"), 2e-6)
    net.compute_gradients(x, read(folder / "labels.bin"))
    assert_within(len(x) * net.gradients, read(folder / "gradient.bin").ravel(), 2e-6)


@pytest.mark.parametrize("release", ["100b4", "100b6"])
def test_predictions_whose_model_is_that_of_an_integration_case(regression, integration, release):
    text = lm.load(integration / "RnnCharacterTestCase" / UNTRAINED)
    vae = lm.load(integration / "VAEMnistAnomaly" / UNTRAINED)
    vae = vae.replace(0, vae[0].layer.with_fields(activation="leaky_relu"))
    for net, name, tolerance in [
        (text, "GravesLSTMCharModelingExample", 8e-8),
        (vae, "VaeMNISTAnomaly", 8e-6),
    ]:
        x, y = (
            read(regression / release / f"{name}_{p}_{release}.bin") for p in ("Input", "Output")
        )
        assert_within(net.predict(x), y, tolerance)


@pytest.mark.parametrize(
    ("release", "name", "count"),
    [
        *((r, name, 41) for r in ("050", "060", "071", "080") for name in ("MLP_1", "MLP_2")),
        *((r, name, 477) for r in ("060", "071", "080") for name in ("LSTM_1", "CG_LSTM_1")),
        ("060", "CNN_1", 10184),
    ],
)
def test_an_old_release_gives_its_parameters_and_state(regression, tmp_path, release, name, count):
    path = regression / release / f"{release}_ModelSerializer_Regression_{name}.zip"
    net = load_quietly(path)
    np.testing.assert_allclose(net.params, np.arange(1, count + 1), rtol=1e-6)
    np.testing.assert_allclose(net._network.progress.state, [net.params], rtol=1e-6)


def test_an_old_graph_of_frozen_layers_gets_javas_order(regression):
    net = lm.load(regression / "misc/legacy_frozen/configuration.json")
    assert net.iteration == 61415
    assert net["res5a_branch1"].index < net["res5a_branch2a"].index
    assert isinstance(net["conv1"].layer, lm.Frozen)
    assert net.predict(np.ones((1, 3, 200, 200))).sum() == pytest.approx(1)


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def between(self, start, stop):
        return Rows(self.x[start:stop], self.y[start:stop])


class Run(NamedTuple):
    """What a case fed its model. `errors` bound predictions, gradient, curve and parameters."""

    predicted: list[Rows]
    differentiated: Rows
    trained: Rows
    batch: int
    evaluated: Rows
    errors: tuple[float, float, float, float]


def run_of(name, shared, integration, mnist):
    if name == "MLPMoon":
        files = (integration / f"data/moon_data_{part}.csv" for part in ("train", "eval"))
        train, test = (
            Rows(t[:, 1:], t[:, 0]) for t in (np.loadtxt(f, delimiter=",") for f in files)
        )
        predicted = [test.between(0, 1), test.between(0, 10)]
        return Run(predicted, test.between(0, 5), train, 32, test, (7e-7, 7e-7, 2e-6, 2e-6))
    if name == "MLPMnist":
        one, ten, train, test = (mnist.between(0, stop) for stop in (1, 10, 512, 160))
        return Run([one, ten], ten, train, 16, test, (6e-7, 4e-6, 1e-4, 1e-4))
    data = np.load(shared / f"dl4j/inputs/{name}.npz")
    if name == "LenetMnist":
        test = Rows(data["test_x_uint8"] / 255, data["test_labels"])
        predicted = [mnist.between(0, 1), mnist.between(8, 16)]
        return Run(predicted, test.between(0, 8), mnist, 16, test, (3e-7, 2e-5, 6e-6, 1.2e-6))
    if name == "Cnn3dSynthetic":
        rows = Rows(data["x"], data["y"])
        return Run([rows], rows, rows, 2, rows, (1e-6, 4e-6, 1e-6, 3e-7))
    train, test = (Rows(data[f"{part}_x"], data[f"{part}_y"]) for part in ("train", "eval"))
    errors = (7e-7, 9e-6, 3.5e-5, 7e-5) if name.endswith("1") else (3e-7, 2e-6, 3e-6, 2e-6)
    return Run([train.between(0, 10)], train.between(0, 10), train, 10, test, errors)


def curve_in(folder):
    return np.loadtxt(folder / "trainingCurve.csv", delimiter=",", ndmin=1)


def confusion_in(folder):
    text = (folder / "evaluation/0.Evaluation.json").read_text()
    confusion = json.loads(text)["confusion"]
    matrix = np.zeros((len(confusion["classes"]),) * 2, int)
    for actual, (predicted, counts) in confusion["matrix"].items():
        np.add.at(matrix[int(actual)], predicted, counts)
    return matrix


@pytest.mark.parametrize(
    "name",
    [
        *("MLPMoon", "MLPMnist", "LenetMnist", "Cnn3dSynthetic"),
        *("RnnCsvSequenceClassification1", "RnnCsvSequenceClassification2"),
    ],
)
def test_a_run_from_the_first_prediction_to_the_evaluation(shared, integration, mnist, name):
    folder, run = integration / name, run_of(name, shared, integration, mnist)
    net = lm.load(folder / UNTRAINED)
    for k, rows in enumerate(run.predicted):
        expected = read(folder / f"predictions/output_{k}_0.bin")
        assert_within(net.predict(rows.x), expected, run.errors[0])

    net.compute_gradients(*run.differentiated)
    summed = len(run.differentiated.x) * net.gradients
    assert_within(summed, read(folder / "flattenedGradients.bin").ravel(), run.errors[1])

    starts = range(0, len(run.trained.x), run.batch)
    curve = [net.penalty() + net.step(*run.trained.between(i, i + run.batch)) for i in starts]
    assert_within(curve, curve_in(folder), run.errors[2])

    # L1's gradient jumps at 0, so rounding sends the few weights that cross it either way.
    errors = np.sort(np.abs(net.params - read(folder / "paramsPostTrain.bin").ravel()))
    assert errors[-11 if name == "MLPMnist" else -1] < run.errors[3]
    matrix = net.evaluate(*run.evaluated).confusion_matrix
    np.testing.assert_array_equal(matrix, confusion_in(folder))


class ToldItsNoise(lm.VAE):
    """Takes its draws from the end of each row, so that they can be DL4J's."""

    def parameters(self, shape):
        return super().parameters(lm.Vector(784).shape)

    def encode(self, p, x, context):
        return super().encode(p, x[:, :784], context)

    def pretraining_losses(self, p, x, context):
        random = SimpleNamespace(normal=x[:, 784:].reshape)
        return super().pretraining_losses(p, x[:, :784], replace(context, random=random))


def test_pretraining_a_vae(shared, integration, mnist):
    """In float64, since Adam magnifies our own rounding of a tiny gradient as it did DL4J's."""
    folder = integration / "VAEMnistAnomaly"
    net = lm.load(folder / UNTRAINED, dtype="float64")
    for k, rows in enumerate([1, 10]):
        expected = read(folder / f"predictions/output_{k}_0.bin")
        assert_within(net.predict(mnist.x[:rows]), expected, 7e-6)
    noise = np.load(shared / "dl4j/inputs/VAEMnistAnomaly.npz")["noise"].reshape(512, 32)
    told = lm.Sequential([ToldItsNoise(**net[0].layer.given())], 784 + 32, params=net.params)
    losses = [told[0].step(x) for x in np.split(np.hstack([mnist.x[:512], noise]), 32)]
    assert_within([losses[0], losses[-1]], [555.583, 227.171], 1e-3)
    assert_within(net.params, read(folder / "paramsPostUnsupervised.bin").ravel(), 7e-5)


def characters(shared, name):
    """Each character and the next. The last step is all zero, in both."""
    hot = np.eye(77)[np.load(shared / f"dl4j/inputs/{name}.npz")["chars"]].transpose(0, 2, 1)
    padding = [(0, 0), (0, 0), (0, 1)]
    return Rows(np.pad(hot[..., :-1], padding), np.pad(hot[..., 1:], padding))


@pytest.mark.parametrize(
    ("name", "tolerance"), [("RnnCharacterTestCase", 2e-2), ("CNN1dCharacterTestCase", 6e-3)]
)
def test_a_label_row_of_zeros_has_a_gradient_only_in_dl4j(shared, integration, name, tolerance):
    folder, (x, y) = integration / name, characters(shared, name)
    net = lm.load(folder / UNTRAINED, truncate=None)
    output = net.predict(x)
    assert_within(output, read(folder / "predictions/output_0_0.bin"), 8e-8)

    logits = net.replace(-1, lm.Dense(77))
    logits.params = net.params
    logits.backprop(x, output - y)
    assert_within(logits.gradients, read(folder / "flattenedGradients.bin").ravel(), tolerance)
    logits.backprop(x, (output - y) * y.any(axis=1, keepdims=True))
    net.compute_gradients(x, y)
    assert_within(len(x) * net.gradients, logits.gradients, tolerance)


def test_the_first_score_of_1d_convolutions(shared, integration):
    folder = integration / "CNN1dCharacterTestCase"
    net = lm.load(folder / UNTRAINED)
    score = net.penalty() + net.step(*characters(shared, folder.name))
    assert_within(score, curve_in(folder)[0], 4e-4)


def test_truncation_gives_dl4js_scores_until_its_backward_pass_forgets(shared, integration):
    folder = integration / "RnnCharacterTestCase"
    x, y = characters(shared, folder.name)
    totals, penalties = [0], [lm.load(folder / UNTRAINED).penalty()]
    for stop in (50, 100, 150, 200):
        net = lm.load(folder / UNTRAINED)
        totals.append(net.step(x[..., :stop], y[..., :stop]))
        penalties.append(net.penalty())
    errors = np.abs(np.diff(totals) + penalties[:4] - curve_in(folder)[:4])
    assert_within(errors[:2], [0, 0], 3e-4)
    assert_within(errors[2:], [0.10, 0.36], 0.01)
