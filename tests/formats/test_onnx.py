"""Exported networks, run in ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from engine.test_numpy_tracing import BEYOND_LAYERS, FUNCTIONS
from layers.harness import all_cases
from numpy.testing import assert_allclose

import lamina as lm
from lamina import ConfigError, FormatError
from lamina.formats.onnx.writing import storage


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def session(net, path, **options):
    net.export(path, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, settings)


def assert_same(net, runtime, x, mask=None):
    named = x if isinstance(x, dict) else dict.fromkeys(net.inputs, x)
    feed = named | {f"{name}_mask": array for name, array in (mask or {}).items()}
    theirs = runtime.run(None, {name: np.asarray(a, np.float32) for name, a in feed.items()})
    ours = net.predict(x, mask=mask)
    for actual, expected in zip(theirs, ours.values() if theirs[1:] else [ours], strict=True):
        assert_allclose(actual, expected.astype(np.float32), rtol=1e-4, atol=1e-5, strict=True)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_every_layer_at_two_sizes(case, path):
    net = case.build(backend="numpy")
    runtime = session(net, path)
    loaded = lm.load(path)
    for batch, free in (4, 5), (1, 6):
        assert_same(net, runtime, x := case.inputs(batch, free))
        assert_same(loaded, runtime, x)

    if series := {name: given.shape for name, given in net.inputs.items() if given.shape.series}:
        x, mask = case.inputs(), {}
        for name, shape in series.items():
            steps = shape.to_inside(x[name] if isinstance(x, dict) else x).shape[1]
            mask[name] = np.ones((4, steps))
            mask[name][1, -2:] = mask[name][2, 0] = mask[name][3, 1::3] = 0
        assert_same(net, session(net, path, masks=True), x, mask)


def written_backwards(x):
    y = x.copy()
    y[:, ::-2] = x[:, :3] * 2
    return y[:, ::-1]


@pytest.mark.parametrize(
    "activation",
    [
        *sorted(set(lm.Activation.members)),
        lambda x: x * np.tanh(np.log1p(np.exp(x))),
        lambda x: np.where(x > 0, np.sin(x), np.arctan(x) % 0.3) + (np.ones(x.shape) * x <= 1),
        lambda x: x[:, [4, 4, 0, 1, 2]] - x.mean(axis=0),
        written_backwards,
    ],
)
def test_activations_including_users_own(activation, path, rng):
    net = lm.Sequential([lm.ActivationLayer(activation)], 5, backend="numpy")
    assert_same(net, session(net, path), 3 * rng.normal(size=(3, 5)))


@pytest.mark.parametrize("function", [np.expm1, np.log1p])
def test_small_values_keep_their_digits(function, path):
    x = np.float32([[1e-9, -1e-5, 4e-3, 6e-3, 0.5]])
    runtime = session(lm.Sequential([lm.ActivationLayer(lambda x: function(x))], 5), path)
    assert_allclose(runtime.run(None, {"input": x})[0], function(x), rtol=3e-5)


def test_the_normalizer_is_included_both_ways(path, rng):
    x, y = rng.normal(50, 10, (20, 3)), rng.normal(-900, 100, (20, 2))
    normalizer = lm.Standardize(labels=True).fitted(x, y)
    net = lm.Sequential([lm.Output(2, loss="mse")], 3, normalizer=normalizer, seed=0)
    assert_same(net, session(net, path), x)


def test_a_graph_keeps_its_names_and_free_axes(path, rng):
    net = lm.Graph(
        {"a": lm.Series(2), "b": lm.Image(None, 4, 1)},
        {"steps": (lm.GRU(3), "a"), "map": (lm.Conv2D(2), "b")},
        ["steps", "map"],
    )
    runtime = session(net, path)
    assert {x.name: x.shape for x in runtime.get_inputs()} == {
        "a": ["batch", "a_time", 2],
        "b": ["batch", "b_height", 4, 1],
    }
    assert [y.name for y in runtime.get_outputs()] == ["steps", "map"]
    assert_same(net, runtime, {"a": rng.normal(size=(2, 7, 2)), "b": rng.normal(size=(2, 5, 4, 1))})


def test_convolutions_follow_each_other_without_transposing(path):
    block = [lm.Conv2D(2, activation="relu"), lm.BatchNorm(), lm.MaxPool2D()]
    lm.Sequential(block * 2, lm.Image(12, 12, 1, channels_first=True)).export(path)
    assert operators(path) == ["Conv", "Add", "Relu", "Mul", "Add", "MaxPool"] * 2 + ["Identity"]


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("layer", [lm.LSTM, lm.GRU])
def test_a_recurrence_is_one_operator(layer, masks, path):
    lm.Sequential([layer(2), lm.Bidirectional(layer(3))], lm.Series(3)).export(path, masks=masks)
    assert operators(path).count("Scan" if masks else layer.__name__) == 3


def test_versions_and_class_names(path):
    net = lm.Sequential([lm.Output(2)], 1)
    net.fit(np.array([[0.0], [1.0]]), ["no", "yes"])
    assert json.loads(session(net, path).get_modelmeta().custom_metadata_map["classes"]) == [
        "no",
        "yes",
    ]
    model = onnx.load(path)
    assert (model.ir_version, model.opset_import[0].version) == (9, 19)


class Noisy(lm.Activation):
    def forward(self, x, context):
        return x + context.random.normal(x.shape)


@pytest.mark.parametrize(
    ("activation", "cause"),
    [
        (lambda x: np.sort(x), "runs as Python"),
        (lambda x: x * len(x), "size of its input"),
        (Noisy(), "random numbers"),
    ],
)
def test_a_refusal_names_the_layer_and_keeps_the_old_file(activation, cause, path):
    path.write_bytes(b"old")
    net = lm.Sequential([lm.Dense(2), lm.Dense(2, activation, name="odd"), lm.Dense(1)], 2)
    with pytest.raises(FormatError, match=f"layer 1 'odd'.*{cause}"):
        net.export(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_masks_need_a_series(path):
    with pytest.raises(ConfigError, match="for series"):
        lm.Sequential([lm.Dense(2)], 2).export(path, masks=True)


def tied():
    layers = [lm.Embedding(2000, 16, name="e"), lm.Shared("e", transpose=True)]
    return lm.Sequential(layers, lm.Tokens())


def test_tied_weights_are_written_once(path):
    net = tied()
    assert_same(net, session(net, path), np.array([[3, 1999]]))
    assert path.stat().st_size < 1.1 * net.params.nbytes


def test_large_weights_go_to_a_second_file(path, monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_FILE", 10_000)
    net = tied()
    assert_same(net, session(net, path), np.array([[3, 1999]]))
    data = path.with_name("net.onnx.data")
    assert path.stat().st_size < 10_000 < data.stat().st_size

    before = path.read_bytes(), data.read_bytes()
    net.params[:] = 1
    monkeypatch.setattr(onnx.ModelProto, "SerializeToString", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        net.export(path)
    assert (path.read_bytes(), data.read_bytes()) == before
    assert sorted(path.parent.iterdir()) == [path, data]


def test_integers_need_tokens(path):
    with pytest.raises(ConfigError, match="integers=True is for tokens"):
        lm.Sequential([lm.Output(2)], 3).export(path, integers=True)


class Applied(lm.Layer):
    name_of_function: str

    def forward(self, p, x, context):
        return FUNCTIONS[self.name_of_function](x)


@pytest.mark.parametrize("name", BEYOND_LAYERS)
def test_traced_functions_that_no_layer_uses(name, path, rng):
    net = lm.Sequential([Applied(name)], lm.Series(4, 3))
    assert_same(net, session(net, path), rng.normal(size=(2, 3, 4)))


class Widened(lm.Layer):
    widths: tuple[int, ...]

    def forward(self, p, x, context):
        return np.concatenate([x, *(np.ones((x.shape[0], n)) for n in self.widths)], axis=1)


@pytest.mark.parametrize("widths", [(7,), (11,), (7, 11, 13), (17, 13, 11, 7)])
def test_no_number_in_a_layer_is_taken_for_the_batch_size(widths, path, rng):
    net = lm.Sequential([Widened(widths), lm.Output(2)], 4)
    assert_same(net, session(net, path), rng.normal(size=(3, 4)))


def test_a_u_net_takes_the_multiples_of_its_stride(path):
    down = [lm.MaxPool2D(2), lm.Conv2D(2, 1), lm.MaxPool2D(2), lm.Upsampling2D(4)]
    nodes = {"down": (down, "x"), "y": (lm.Merge(), "down", "x")}
    net = lm.Graph({"x": lm.Image(None, None, 1)}, nodes, ["y"])
    runtime, rng = session(net, path), np.random.default_rng(0)
    assert runtime.get_inputs()[0].shape == ["batch", "height", "width", 1]
    for shape in (2, 4, 12, 1), (1, 8, 4, 1):
        assert_same(net, runtime, x := rng.normal(size=shape))
    assert_allclose(lm.load(path).predict(x), net.predict(x), atol=1e-6)
    with pytest.raises(Exception, match="multiples of 4"):
        runtime.run(None, {"x": np.ones((1, 6, 4, 1), np.float32)})
