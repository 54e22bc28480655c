"""Each family on a tiny model, against what its own library computed."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from formats.hub.comparing import PAIRS, TEXTS, arrays, check_gradients, check_outputs, drawn
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import lamina as lm

pytestmark = pytest.mark.filterwarnings("ignore:1 of 3 texts is cut")

DECODED = Path(__file__).with_name("decoded.json")
MODELS = """
    bert bert-masked bert-pairs bert-tokens distilbert roberta xlm-roberta sentences gpt2 llama
    llama-untied vit dinov2 dinov2-classes
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients(tiny, name, tmp_path):
    net, expected = lm.pretrained(tiny / name), dict(np.load(tiny / name / "expected.npz"))
    check_outputs(net, expected, tmp_path)
    check_gradients(net, expected, tmp_path)


def test_mobilenet(edited, tmp_path):
    folder = edited("mobilenet")
    shapes = json.loads((folder / "shapes.json").read_text("utf-8"))
    save_file(
        {name: drawn(name, one) for name, one in shapes.items()}, folder / "model.safetensors"
    )
    net, expected = lm.pretrained(folder, dtype="float64"), dict(np.load(folder / "expected.npz"))
    assert np.ptp(expected["y"], axis=0).max() > 1e-2
    check_outputs(net, expected, tmp_path)
    check_gradients(net, expected, tmp_path)


@pytest.mark.parametrize("name", ["bert-pairs", "sentences", "llama", "dinov2-classes"])
def test_a_saved_model_exports_to_onnx(tiny, name, tmp_path):
    lm.pretrained(tiny / name).save(tmp_path / "model.lamina")
    net, expected = lm.load(tmp_path / "model.lamina"), dict(np.load(tiny / name / "expected.npz"))
    check_outputs(net, expected, tmp_path)
    net.export(tmp_path / "model.onnx")
    x, mask = arrays(net, expected)
    x = x if isinstance(x, dict) else dict.fromkeys(net.inputs, x)
    steps = slice(None if mask is None else expected["attention_mask"][0].sum())
    feed = {key: one[:1, steps].astype(np.float32) for key, one in x.items()}
    (y,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    assert_allclose(y, net.predict(feed), atol=1e-5)
    back = lm.load(tmp_path / "model.onnx")
    assert_allclose(back.predict(feed), y, atol=1e-5)
    assert back.schema.classes == net.schema.classes


def test_tied_embeddings_are_one_parameter(tiny):
    tied, untied = (lm.pretrained(tiny / name) for name in ("llama", "llama-untied"))
    assert len(tied["lm_head"].params) == 0
    assert len(untied["lm_head"].params) == len(untied["embedding"].params)


@pytest.mark.parametrize(
    "case", json.loads(DECODED.read_text("utf-8")), ids=lambda one: str(one[0])
)
def test_greedy_text_follows_the_generation_config(edited, case, tmp_path):
    settings, expected = case
    net = lm.pretrained(edited("gpt2", "generation_config.json", **settings))
    net.export(tmp_path / "again")
    for one in net, net.predictor(), lm.pretrained(tmp_path / "again"):
        assert [list(text.tokens) for text in one.generate(TEXTS[::2], tokens=10)] == expected


def test_a_way_of_decoding_that_generate_lacks_is_refused(edited):
    net = lm.pretrained(edited("gpt2", "generation_config.json", num_beams=4, min_length=0))
    with pytest.raises(lm.ConfigError, match="sets num_beams=4, which"):
        net.generate("The")
    net.schema = net.schema.with_fields(decoding={})
    assert len(net.generate("The", 2).tokens) == 2


@pytest.mark.parametrize("name", ["bert-tokens", "sentences"])
def test_any_bert_tells_the_texts_of_a_pair_apart(tiny, name):
    net = lm.pretrained(tiny / name).cut("segment_embedding")
    tokens = net.schema.tokens(PAIRS[1])
    second = np.arange(len(tokens)) > tokens.index("[SEP]")
    added = net.predict(PAIRS[1:]) - lm.pretrained(tiny / name).cut("position_embedding").predict(
        PAIRS[1:]
    )
    assert_allclose(added[0], net[-1].param_table["W"][second * 1], atol=1e-6)


def test_a_language_model_becomes_a_classifier(tiny):
    net = lm.pretrained(tiny / "gpt2", seed=0).cut("states").append(lm.LastStep(), lm.Output(2))
    net.fit(TEXTS, ["a", "b", "a"], epochs=60)
    assert net.evaluate(TEXTS, ["a", "b", "a"]).accuracy == 1


def test_a_language_model_has_its_template_and_its_end_tokens(edited):
    net = lm.pretrained(edited("llama", "generation_config.json", eos_token_id=[2, 7]))
    assert net.schema.end_tokens == (2, 7)
    assert net.schema.render([{"role": "user", "content": "Hi"}]) == "Hi</s>"


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        ("gpt2", TEXTS, None),
        ("bert-pairs", PAIRS, [1, 0]),
        ("distilbert", TEXTS, ["yes", "no", "maybe"]),
    ],
)
def test_a_head_comes_with_its_loss(tiny, name, x, y):
    net = lm.pretrained(tiny / name, seed=0)
    before = net.loss(x, y)
    net.fit(x, y, epochs=5)
    assert net.loss(x, y) < before


def test_published_layers_learn_slowly_unless_an_updater_is_given(tiny):
    def first_steps(**options):
        net = lm.pretrained(tiny / "sentences", seed=0, **options).append(lm.Output(3, name="head"))
        before = {name: net[name].params.copy() for name in ("block.0", "head")}
        net.fit(TEXTS, ["a", "b", "c"])
        return [np.abs(net[name].params - old).max() for name, old in before.items()]

    # Adam's first step is its rate.
    assert_allclose(first_steps(), [1e-3, 1e-2], rtol=0.02)
    assert_allclose(first_steps(updater=lm.Adam(0.1)), [0.1, 0.1], rtol=0.02)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("bert", "hidden_dropout_prob"),
        ("bert", "attention_probs_dropout_prob"),
        ("bert-tokens", "classifier_dropout"),
        ("distilbert", "seq_classif_dropout"),
        ("gpt2", "resid_pdrop"),
        ("llama", "attention_dropout"),
    ],
)
def test_dropout_is_the_checkpoints(edited, name, key):
    net = lm.pretrained(edited(name, **{key: 0.5}), seed=0, backend="numpy")
    assert not np.allclose(net.predict(TEXTS[:1], training=True), net.predict(TEXTS[:1]))


@pytest.mark.parametrize("name", ["llama", "llama-untied"])
def test_rotary_scaling_as_transformers_4_spells_it(tiny, edited, name, tmp_path):
    rope = json.loads((tiny / name / "config.json").read_text("utf-8"))["rope_parameters"]
    rope["type"] = rope.pop("rope_type")
    older = edited(name, rope_parameters=None, rope_theta=rope.pop("rope_theta"), rope_scaling=rope)
    check_outputs(lm.pretrained(older), dict(np.load(older / "expected.npz")), tmp_path)


def test_pooling_as_older_releases_spell_it(edited):
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    folder = edited("sentences", "1_Pooling/config.json", pooling_mode=None, **flags)
    (folder / "modules.json").write_text(
        json.dumps(json.loads((folder / "modules.json").read_text("utf-8"))[:2])
    )
    (folder / "sentence_bert_config.json").write_text(
        '{"max_seq_length": 9, "do_lower_case": true}'
    )
    net = lm.pretrained(folder)
    assert (net.schema.length, net.schema.lowercase) == (9, True)
    (states,) = net.cut("states").predict(["no"])
    assert_allclose(net.predict(["no"]), [np.r_[states[0], states.mean(axis=0)]], atol=1e-6)


@pytest.mark.parametrize("name", ["bert-tokens", "gpt2", "roberta"])
def test_a_tokenizer_that_is_only_a_vocabulary(tiny, edited, name):
    folder = edited(name)
    model = json.loads((folder / "tokenizer.json").read_text("utf-8"))["model"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(sorted(model["vocab"], key=model["vocab"].get)))
    (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
    (folder / "merges.txt").write_text("\n".join(map(" ".join, model.get("merges", ()))))
    texts = [*PAIRS, *TEXTS, "a</s> [SEP]"]
    found, wanted = (lm.pretrained(one).schema for one in (folder, tiny / name))
    for text in texts:
        assert_array_equal(found.encode([text]), wanted.encode([text]))


@pytest.mark.parametrize(
    ("name", "file", "changes"),
    [
        ("bert", "config.json", {"position_embedding_type": "relative_key"}),
        ("bert", "config.json", {"hidden_act": "laplace"}),
        ("bert", "config.json", {"add_cross_attention": True}),
        ("bert", "config.json", {"pruned_heads": {"0": [1]}}),
        ("bert", "config.json", {"auto_map": {"AutoModel": "mine.Model"}}),
        ("bert", "config.json", {"architectures": ["BertForMultipleChoice"]}),
        ("bert", "tokenizer_config.json", {"truncation_side": "left"}),
        ("bert-pairs", "config.json", {"sbert_ce_default_activation_function": "torch.nn.Tanh"}),
        ("gpt2", "config.json", {"scale_attn_by_inverse_layer_idx": True}),
        ("llama", "config.json", {"rope_scaling": {"rope_type": "yarn", "factor": 2}}),
        ("llama", "config.json", {"quantization_config": {"bits": 4}}),
        ("llama", "config.json", {"mlp_bias": True}),
        ("llama", "config.json", {"is_causal": False}),
        ("llama-untied", "config.json", {"tie_word_embeddings": True}),
        ("sentences", "1_Pooling/config.json", {"include_prompt": False}),
        ("sentences", "2_Dense/config.json", {"activation_function": "mine.Tanh"}),
        ("vit", "preprocessor_config.json", {"do_resize": False}),
        ("dinov2", "preprocessor_config.json", {"size": {"longest_edge": 9}}),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(edited, name, file, changes):
    with pytest.raises(lm.FormatError, match=next(iter(changes))):
        lm.pretrained(edited(name, file, **changes))
