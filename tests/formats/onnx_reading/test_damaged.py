"""ONNX files that are damaged, or made to do harm: each opens or gets a `FormatError`.

LAMINA_FUZZED=20000 tries that many.
"""

import os
import random
import tracemalloc
import warnings

import numpy as np
import onnx
import pytest
from formats.onnx_reading.onnx_text import assert_predicts, floats, model_of, reference, written
from formats.onnx_reading.test_graphs import classifier, language_model
from formats.onnx_reading.test_operators import IMAGES, SERIES

import lamina as lm
from lamina.formats import limits

FUZZED = int(os.environ.get("LAMINA_FUZZED", "150"))
NUMBERS = [-(2**40), -3, -1, 0, 1, 2, 7, 10**3, 10**5, 10**9, 2**31, 2**62]
PRODUCT = "(float[n,40] x) => (float[n,40] y) {y = MatMul(x, w)}"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder" / "model.onnx"


def with_external_data(path, location=None, **entries):
    onnx.save(model_of(PRODUCT, w=(40, 40)), path, save_as_external_data=True, location="w.bin")
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str({"location": location, **entries}.get(entry.key) or entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_from_the_models_folder(path):
    x = {"x": floats(2, 40)}
    assert_predicts(lm.load(with_external_data(path)), x, reference(path, x))


def test_the_model_and_its_data_may_be_links_into_one_folder(path, tmp_path, symlinks):
    """As in the hub's cache."""
    x = {"x": floats(2, 40)}
    expected = reference(with_external_data(path), x)
    for name in path.name, "w.bin":
        (tmp_path / "links").mkdir(exist_ok=True)
        (tmp_path / "links" / name).symlink_to(path.parent / name)
    assert_predicts(lm.load(tmp_path / "links" / path.name), x, expected)


@pytest.mark.parametrize("location", ["../other.bin", "absolute", "link"])
def test_external_data_is_read_from_nowhere_else(location, path, tmp_path, request):
    (other := tmp_path / "other.bin").write_bytes(bytes(6400))
    if location == "link":
        request.getfixturevalue("symlinks")
        (path.parent / "link").symlink_to(other)
    with pytest.raises(lm.FormatError, match="outside the model's folder"):
        lm.load(with_external_data(path, other if location == "absolute" else location))


def test_missing_or_short_external_data_is_named(path):
    with pytest.raises(lm.FormatError, match=r"'w\.bin' is too short"):
        lm.load(with_external_data(path, offset=8))
    (path.parent / "w.bin").unlink()
    with pytest.raises(lm.FormatError, match=r"in 'w\.bin'\. Put that file beside"):
        lm.load(path)


def test_a_file_that_is_cut_short_is_refused(path):
    content = classifier(path).read_bytes()
    for length in range(4, len(content) - 20, 37):
        path.write_bytes(content[:length])
        with pytest.raises(lm.FormatError):
            lm.load(path)


def function(name, body):
    return f'<domain: "local", opset_import: ["": 19, "local": 1]> {name} (a) => (b) {{{body}}}'


def test_files_past_a_limit_are_refused(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EFFORT", 400)
    monkeypatch.setattr(limits, "MAX_LAYERS", 4)
    call = "(float[n,4] x) => (float[n,4] y) {y = local.F0(x)}"
    doubling = [
        function(f"F{i}", f"h = local.F{i + 1}(a) b = local.F{i + 1}(h)") for i in range(30)
    ]
    for cause, functions in {
        "levels of functions": [function("F0", "b = local.F0(a)")],
        "more operations": [*doubling, function("F30", "b = Relu(a)")],
        "33 layers": [*doubling[:5], function("F5", "b = Relu(a)")],
    }.items():
        with pytest.raises(lm.FormatError, match=cause):
            lm.load(written(path, call, functions=" ".join(functions)))
    model = model_of(PRODUCT, w=(40, 40))
    model.graph.initializer[0].dims[0] = 10**9
    path.write_bytes(model.SerializeToString())
    with pytest.raises(lm.FormatError, match="weights and constants, and the limit"):
        lm.load(path)


def test_copies_of_a_weight_count_towards_the_limit(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PARAMETERS", 2000)
    text = "(float[n,40] x) => (float[n,40] y) {v = Identity(w) h = MatMul(x, w) y = MatMul(h, v)}"
    with pytest.raises(lm.FormatError, match="3,200 weights"):
        lm.load(written(path, text, w=(40, 40)))


def mutate(model, choose):
    """Change one number, name or byte."""
    graph, number = model.graph, choose.choice(NUMBERS)
    step, kind = choose.choice(graph.node), choose.randrange(7)
    tensor = choose.choice(graph.initializer or [onnx.TensorProto()])
    if kind == 0 and step.attribute:
        attribute = choose.choice(step.attribute)
        attribute.i, attribute.ints[:1] = number, [number] * choose.randrange(3)
    elif kind == 1 and tensor.data_type == onnx.TensorProto.INT64:
        array = onnx.numpy_helper.to_array(tensor).copy()
        array.flat[choose.randrange(array.size)] = number
        tensor.raw_data = array.tobytes()
    elif kind == 2:
        choose.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = number
    elif kind == 3 and step.input:
        step.input[choose.randrange(len(step.input))] = choose.choice(["", tensor.name, "x"])
    elif kind == 4:
        step.op_type = choose.choice(onnx.defs.get_all_schemas()).name
    else:
        content = bytearray(model.SerializeToString())
        content[choose.randrange(min(len(content), 400))] = choose.randrange(256)
        return bytes(content)
    return model.SerializeToString()


def test_mutants_open_or_are_refused_in_little_memory(path):
    originals = [write(path).read_bytes() for write in (classifier, language_model)]
    for sizes, cases in ("2,4,8,8", IMAGES), ("n,t,4", SERIES):
        for body, initializers in cases.values():
            text = f"(float[{sizes}] x) => (float[] y) {{{body}}}"
            originals.append(model_of(text, **initializers).SerializeToString())
    opened = 0
    tracemalloc.start()
    try:
        for choose in map(random.Random, range(FUZZED)):
            path.write_bytes(mutate(onnx.load_from_string(choose.choice(originals)), choose))
            try:
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    opened += bool(lm.load(path))
            except lm.FormatError:
                pass
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()
    assert 0.05 < opened / FUZZED < 0.95
