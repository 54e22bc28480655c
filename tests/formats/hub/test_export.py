"""Writing a model back as a folder. `make conformance` has the libraries read the same edits."""

import json

import pytest
from formats.hub.comparing import PAIRS, TEXTS, examples
from formats.hub.edits import EDITS, exported
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import lamina as lm

pytestmark = pytest.mark.filterwarnings("ignore:1 of . texts is cut")


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_comes_back_the_same(tiny, edit, tmp_path):
    net, folder = exported(tiny, edit, tmp_path)
    assert json.loads((folder / "config.json").read_text())["architectures"] == [EDITS[edit][2]]
    back = lm.pretrained(folder)
    given = PAIRS if len(net.inputs) > 1 else TEXTS
    given = examples({"pixel_values"}, tmp_path) if "image" in net.inputs else given
    for found, wanted in zip(back.predict(given), net.predict(given), strict=True):
        assert_allclose(found, wanted, atol=1e-5)
    assert back.schema.classes == net.schema.classes


@pytest.mark.parametrize("name", ["bert", "dinov2", "gpt2"])
def test_an_unchanged_model_has_the_published_tensors(tiny, name, tmp_path):
    lm.pretrained(tiny / name).export(tmp_path)
    found, wanted = (load_file(one / "model.safetensors") for one in (tmp_path, tiny / name))
    assert found.keys() == wanted.keys()
    for key, array in wanted.items():
        assert_array_equal(found[key], array)


def test_an_earlier_export_leaves_nothing_that_would_be_read(tiny, tmp_path):
    lm.pretrained(tiny / "sentences").export(tmp_path)
    lm.pretrained(tiny / "bert-pairs").export(tmp_path)
    assert lm.pretrained(tmp_path).outputs == ["classifier"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("bert", lambda net: net.cut("states").append(lm.GRU(2)), r"has its layer 8 \(GRU\)"),
        ("bert", lambda net: net.replace("block.1", lm.TransformerBlock(2)), "'block.1'"),
        ("vit", lambda net: net.with_options(normalizer=None), "another normalizer"),
        ("vit", lambda net: lm.Sequential([lm.Dense(1)], 1), "only a model from lm.pretrained"),
    ],
)
def test_what_the_library_cannot_express_is_refused(tiny, name, change, message, tmp_path):
    with pytest.raises(lm.FormatError, match=message):
        change(lm.pretrained(tiny / name)).export(tmp_path / "out")
    assert not (tmp_path / "out").exists()
