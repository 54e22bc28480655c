"""An imported ONNX model is a graph like any other, to train, edit, save and export."""

import json
import pickle
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from formats.onnx_reading.onnx_text import assert_predicts, floats, model_of, reference, written
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.quantization import QuantFormat, quantize_static
from PIL import Image

import lamina as lm
from lamina.cli import main


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def classifier(path, batch="n"):
    text = f"""(float[{batch},2,6,6] image) => (float[{batch},3] logits) {{
        [centre] centred = Sub(image, offset)
        [conv] c = Conv<pads=[1,1,1,1]>(centred, kernel, bias)
        beta = Identity(bias)
        [norm] n = BatchNormalization(c, gamma, beta, mean, var)
        [relu] r = Clip(n, zero, six)
        [pool] p = GlobalAveragePool(r)
        [flatten] f = Reshape(p, shape)
        [head] logits = Gemm<transB=1>(f, w, b)
    }}"""
    constants = {"zero": np.float32(0), "six": np.float32(6), "var": np.float32([1, 2, 3, 4])}
    weights = {"kernel": (4, 2, 3, 3), "bias": (4,), "gamma": (4,), "w": (3, 4), "b": (3,)}
    shape = np.array([-1 if batch == "n" else batch, 4])
    return written(path, text, offset=(2, 1, 1), mean=(4,), shape=shape, **constants, **weights)


def language_model(path):
    text = """(int32[n,t] ids, bool[n,t] keep) => (float[n,t,9] logits, int64[n,t] best) {
        [embed] e = Gather(table, ids)
        k = Unsqueeze(keep, last)
        [mask] m = Where(k, e, zero)
        tied = Transpose(table)
        [head] logits = MatMul(m, tied)
        [best] best = ArgMax<axis=2, keepdims=0>(logits)
    }"""
    return written(path, text, table=(9, 4), last=np.array([2]), zero=np.float32(0.5))


TOKENS = {"ids": np.int32([[1, 8, 3], [0, 2, 2]]), "keep": np.array([[1, 1, 0], [1, 0, 1]], bool)}


def test_names_types_and_axes_are_the_files(path):
    net, x = lm.load(classifier(path)), {"image": floats(5, 2, 6, 6)}
    assert net.inputs["image"].shape.outside == (2, 6, 6)
    names = " ".join(view.name for view in net)
    assert names == "centre conv norm relu pool flatten head logits"
    assert_predicts(net, x, reference(path, x))
    assert "Conv" in net.summary()
    net = lm.load(language_model(path))
    assert_predicts(net, TOKENS, reference(path, TOKENS))


def test_only_learned_weights_are_parameters(path):
    keys = {"conv_kernel", "conv_bias", "norm_gamma", "norm_beta", "head_w", "head_b"}
    assert set(lm.load(classifier(path)).param_table) == keys
    assert list(lm.load(language_model(path)).param_table) == ["embed_table"]


def test_it_trains_and_tied_weights_get_both_gradients(path):
    net = lm.load(language_model(path), dtype="float64").cut("head")
    net = net.append(lm.LossLayer("cross_entropy", "softmax")).with_options(updater=lm.Sgd(1.0))
    labels, before, slopes = np.array([[2, 0, 1], [5, 5, 8]]), net.params.copy(), []
    for step in np.eye(len(before)) * 1e-5:
        net.params = before + step
        up = net.loss(TOKENS, labels)
        net.params = before - step
        slopes.append((up - net.loss(TOKENS, labels)) / 2e-5)
    net.params = before
    net.step(TOKENS, labels)
    assert_allclose(before - net.params, slopes, atol=1e-7)


def test_freezing_replacing_and_cutting(path):
    net, x = lm.load(classifier(path)), floats(8, 2, 6, 6)
    tuned = net.freeze().replace("head", lm.Output(2))
    tuned.fit(x, np.arange(8) % 2, epochs=2)
    assert tuned.predict(x).shape == (8, 2)
    assert_array_equal(tuned.param_table["conv_kernel"], net.param_table["conv_kernel"])
    # Lamina's own layers find the channels where the file has them.
    features = net.cut("relu")
    pooled = features.append(lm.GlobalAvgPool()).predict(x)
    assert_allclose(pooled, features.predict(x).mean(axis=(2, 3)), rtol=1e-5)
    assert_allclose(pooled, net.cut("flatten").predict(x), rtol=1e-5)


def test_image_files_are_read_with_their_channels_first(path, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(2, 5, 7, 3), dtype=np.uint8)
    for name, image in zip("ab", pixels, strict=True):
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / "images" / name / "0.png")
    text = "(float[n,3,5,7] x) => (float[n,30] y) {c = Conv(x, w) y = Flatten(c)}"
    net = lm.load(written(path, text, w=(2, 3, 3, 3)))
    assert_allclose(net.predict(tmp_path / "images"), net.predict(pixels.transpose(0, 3, 1, 2)))
    tuned = net.freeze().append(lm.Output(2))
    tuned.fit(tmp_path / "images", epochs=2)
    assert tuned.schema.classes == ("a", "b")


def test_it_is_saved_pickled_and_opened_without_onnx(path, tmp_path):
    net, expected = lm.load(language_model(path)), reference(path, TOKENS)
    net.save(saved := tmp_path / "net.lamina")
    for copy in lm.load(saved), pickle.loads(pickle.dumps(net)):
        assert_predicts(copy, TOKENS, expected)
        assert [view.layer for view in copy] == [view.layer for view in net]
    code = f"import sys, lamina; lamina.load({str(saved)!r}); assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_large_constants_are_stored_once_in_their_own_type(path, tmp_path):
    text = """(float[n,200] x) => (float[n,200] y) {
        w = DequantizeLinear(q, s) h = MatMul(x, w) y = MatMul(h, w)
    }"""
    q = np.random.default_rng(0).integers(-128, 128, (200, 200), np.int8)
    lm.load(written(path, text, q=q, s=np.float32(0.001))).save(saved := tmp_path / "net.lamina")
    assert saved.stat().st_size < 1.1 * q.size
    assert_predicts(lm.load(saved), x := {"x": floats(2, 200)}, reference(path, x))


@pytest.mark.parametrize(
    ("write", "x"),
    [
        (language_model, TOKENS),
        (
            lambda path: written(
                path, "(uint8[n,3] a) => (bool[n,3] y) {y = Less(a, b)}", b=np.uint8(3)
            ),
            {"a": np.uint8([[1, 3, 200]])},
        ),
        (
            lambda path: written(
                path, "(double[2,3] a, double b) => (double[2,3] y) {y = Mul(a, b)}"
            ),
            {"a": np.eye(2, 3), "b": np.array(2.0)},
        ),
        (
            lambda path: written(path, "(float[2,3] a) => (float[2,3] y) {y = Softmax<axis=0>(a)}"),
            {"a": floats(2, 3)},
        ),
    ],
)
def test_it_exports_with_the_files_inputs_and_outputs(write, x, path, tmp_path):
    lm.load(write(path)).export(again := tmp_path / "again.onnx")
    first, second = (onnx.load(one).graph for one in (path, again))
    assert [*second.input, *second.output] == [*first.input, *first.output]
    assert_predicts(lm.load(path), x, reference(again, x))


ATTENTION = """(float[1,5,4] x) => (float[1,5,4] y) {
    t = Transpose<perm=[1,0,2]>(x) n = LayerNormalization(t, g) s = Reshape(n, heads)
    q = Transpose<perm=[1,0,2]>(s) k = Transpose<perm=[1,2,0]>(s) a = MatMul(q, k) p = Softmax(a)
    m = MatMul(p, q) u = Transpose<perm=[1,0,2]>(m) r = Reshape(u, rows) o = Gemm(r, w)
    b = Reshape(o, back) y = Transpose<perm=[1,0,2]>(b)
}"""
SHAPES = {"heads": np.array([5, 2, 2]), "rows": np.array([5, 4]), "back": np.array([5, 1, 4])}


@pytest.mark.parametrize(
    ("text", "initializers", "freed"),
    [
        (ATTENTION, {"g": (4,), "w": (4, 4), **SHAPES}, True),
        ("(float[1,5,4] x) => (float[1,6,4] y) {y = Concat<axis=1>(t, x)}", {"t": (1, 1, 4)}, True),
        (ATTENTION.replace("[1,5,4]", "[n,5,4]"), {"g": (4,), "w": (4, 4), **SHAPES}, True),
        (
            "(float[1,5,4] x) => (float[1,2,4] y) {f = Flatten<axis=2>(x) y = Gather(f, i)}",
            {"i": np.array([[3, -1]])},
            True,
        ),
        (
            "(float[1,5,4] x) => (float[1,2,4] y) {y = GatherND(x, i)}",
            {"i": np.array([[[0, 3], [0, 1]]])},
            True,
        ),
        ("(float[1,5,4] x) => (float[1,5,4] y) {m = ReduceMean(x) y = Sub(x, m)}", {}, False),
        (
            "(float[1,5,4] x) => (float[1,5,4] y) {n = Size(x) c = Cast<to=1>(n) y = Div(x, c)}",
            {},
            False,
        ),
    ],
    ids=["time-major", "token", "free in name", "flat lookup", "lookup", "mean of all", "size"],
)
def test_a_batch_of_one_takes_any_batch(text, initializers, freed, path):
    net, x = lm.load(written(path, text, **initializers)), floats(3, 5, 4)
    expected = np.concatenate([reference(path, {"x": one[None]})["y"] for one in x])
    assert_predicts(net, x, {"y": expected})
    assert net.inputs["x"].batch == (None if freed else 1)
    if not freed:
        with pytest.raises(lm.ShapeError, match="only for a batch of 1, not 3"):
            net.append(lm.Output(2)).step(x, np.zeros((3, 5), int))


def test_examples_that_interact_are_never_cut_up_or_padded(path):
    text = "(float[n,t,300] x) => (float[n,t,300] y) {y = Softmax<axis=0>(x)}"
    net, x = lm.load(written(path, text)), floats(700, 9, 300).astype(float)
    assert_predicts(net, x, reference(path, {"x": x.astype("f4")}))
    with pytest.raises(lm.DataError, match="cannot skip masked steps"):
        net.predict([x[0], x[1, :4]])
    with pytest.raises(lm.ShapeError, match="only for a batch of 2, not 4"):
        lm.load(written(path, text.replace("n,", "2,"))).predict(x[:4])


def test_rows_of_a_table_that_go_by_place_in_the_batch_are_not_cut_up(path):
    text = """(float[n,4000] x) => (float[n,4000] y) {
        n = Shape<end=1>(x) rows = Slice(table, zero, n) y = Add(x, rows)
    }"""
    net = lm.load(written(path, text, table=(600, 1), zero=np.array([0])))
    assert_predicts(net, x := {"x": floats(600, 4000)}, reference(path, x))


def test_integers_stay_exact_and_indices_are_checked(path):
    text = "(int64[n] a) => (int64[n] y) {y = Add(a, one)}"
    large = np.array([2**53 + 2, -7])
    net = lm.load(written(path, text, one=np.int64(1)))
    for _ in range(2):
        assert_array_equal(net.predict(large), large + 1, strict=True)
    with pytest.raises(lm.DataError, match=r"has 9 at \[0, 1\], where it needs an index below 9"):
        lm.load(language_model(path)).predict(TOKENS | {"ids": TOKENS["ids"] + 1})


def test_functions_are_replaced_by_their_bodies(path):
    function = """<domain: "local", opset_import: ["": 19]>
        Block <slope> (a, w) => (b) {h = MatMul(a, w) b = LeakyRelu<alpha: float = @slope>(h)}"""
    text = """(float[n,3] x) => (float[n,3] y) {
        [first] h = local.Block<slope=0.5>(x, u) [second] y = local.Block<slope=0.1>(h, v)
    }"""
    net = lm.load(written(path, text, functions=function, u=(3, 3), v=(3, 3)))
    assert_predicts(net, x := {"x": floats(4, 3)}, reference(path, x))
    assert len(net.cut("first").params) == 9


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_what_onnx_runtimes_quantiser_writes(form, path, tmp_path):
    text = """(float[n,2,6,6] x) => (float[n,3] y) {
        c = Conv<pads=[1,1,1,1]>(x, k, b) s = Sigmoid(c) m = Mul(c, s) l = LeakyRelu(m)
        a = Add(l, c)
        j = Concat<axis=1>(a, s) v = AveragePool<kernel_shape=[2,2]>(j) p = GlobalAveragePool(v)
        f = Flatten(p) g = Gemm<transB=1>(f, w, o) y = Softmax(g)
    }"""
    written(path, text, k=(4, 2, 3, 3), b=(4,), w=(3, 8), o=(3,))
    x, quantized = {"x": floats(9, 2, 6, 6)}, tmp_path / "quantized.onnx"
    batches = SimpleNamespace(get_next=partial(next, iter([x]), None))
    quantize_static(path, quantized, batches, QuantFormat[form], per_channel=True)
    # The probabilities have 256 levels, and a value on a border may round either way.
    differences = abs(lm.load(quantized).predict(x) - reference(quantized, x)["y"])
    assert differences.max() < 1.1 / 255
    assert np.median(differences) < 1e-6


def test_all_that_is_missing_is_listed_at_once(path):
    text = """(float[n,3] x, string[n] s) => (float[n,3] y) {
        a = NonZero(x) b = Relu(a) c = local.Mystery(b) y = Det(c)
    }"""
    missing = "operators Det, NonZero, local.Mystery; the types string"
    with pytest.raises(lm.FormatError, match=missing):
        lm.load(written(path, text))
    with pytest.raises(lm.FormatError, match=r"'view' \(Reshape\): its shape must follow from"):
        lm.load(written(path, "(float[6] x, int64[2] s) => (float[] y) {[view] y = Reshape(x, s)}"))


@pytest.fixture
def run(capsys):
    def output_of(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return output_of


@pytest.mark.parametrize("ending", ["Identity", "Softmax", "LogSoftmax"])
def test_the_commands_take_it(ending, run, path, tmp_path):
    text = f"(float[1,3] x) => (float[1,3] y) {{h = MatMul(x, w) y = {ending}(h)}}"
    onnx.save(model_of(text, w=np.eye(3, dtype="f4")), path)
    (data := tmp_path / "data.csv").write_text("a,b,c,label\n2,0,0,0\n0,2,0,1\n0,0,2,2\n2,0,0,1\n")
    assert json.loads(run("info", path, "--json"))["parameters"] == 9
    measured = json.loads(run("evaluate", path, data, "--label", "label", "--json"))
    assert measured["accuracy"] == 0.75
    assert measured["loss"] == pytest.approx(np.log(np.e**2 + 2) - 1.5, rel=1e-5)
    assert len(run("predict", path, data, "--ignore", "label").splitlines()) == 5
    assert "MatMul" in run("profile", path, "--batch-size", "2")
    run("convert", path, saved := tmp_path / "net.lamina")
    assert_predicts(lm.load(saved), x := {"x": floats(1, 3)}, reference(path, x))


def test_a_free_height_may_have_to_pool_down_to_one(path):
    text = """(float[n,2,h,w] x) => (float[n,t,2] y) {
        pooled = AveragePool<kernel_shape=[32,1], strides=[32,1]>(x)
        line = Squeeze(pooled, height)
        y = Transpose<perm=[0,2,1]>(line)
    }"""
    net = lm.load(written(path, text, height=np.array([2])))
    assert_predicts(net, x := {"x": floats(3, 2, 48, 5)}, reference(path, x))


def test_a_slice_up_to_a_billion_leaves_the_batch_free(path, tmp_path):
    text = "(float[n,3] x) => (float[n,2] y) { y = Slice(x, starts, ends) }"
    written(path, text, starts=np.array([0, 1]), ends=np.array([10**9, 10**9]))
    lm.load(path).export(again := tmp_path / "again.onnx")
    x = floats(4, 3)
    assert_array_equal(reference(again, {"x": x})["y"], x[:, 1:])


def test_a_result_that_fits_in_no_memory_is_refused_at_load(path):
    text = "(float[n,3] x) => (float[n,m] y) { [pad] y = Pad(x, pads) }"
    with pytest.raises(lm.FormatError, match=r"'pad'.*the limit is"):
        lm.load(written(path, text, pads=np.array([0, 0, 0, 1 << 36])))


@pytest.mark.parametrize("model", [classifier, language_model])
def test_it_runs_and_trains_on_jax(path, model):
    pytest.importorskip("jax")
    x = TOKENS if model is language_model else {"image": floats(2, 2, 6, 6)}
    net = lm.load(model(path), backend="jax")
    assert_predicts(net, x, reference(path, x))
    if model is classifier:
        nets = [one.append(lm.LossLayer("cross_entropy")) for one in (net, lm.load(path))]
        for one in nets:
            one.fit(x, [0, 2])
        assert_allclose(nets[0].params, nets[1].params, atol=1e-5)
