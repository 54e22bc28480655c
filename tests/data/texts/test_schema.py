"""A model with a tokenizer takes texts. Expected tokens come from the library itself."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import lamina as lm

WORDS = ["[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "plot", "a", "very", "ann", "lives"]
WORDS += ["in", "par", "##is", "##s"]
TEXTS = ["good film", "a very very very very very very very very bad plot", "bad", "a good plot"]
LABELS = ["yes", "no", "no", "yes"]


def tokenizer():
    made = Tokenizer(models.WordPiece({word: at for at, word in enumerate(WORDS)}))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return made


def model(*head, length=32, input=None, **fields):
    layers = [lm.Embedding(len(WORDS), 8), *(head or [lm.GlobalAvgPool(), lm.Output(2)])]
    net = lm.Sequential(layers, input=input or lm.Tokens(), updater=lm.Adam(0.1), seed=0)
    net.schema = lm.data.TextSchema(tokenizer(), length, **fields)
    return net


def one_by_one(net, texts):
    return np.concatenate([net.predict([tokenizer().encode(one).ids]) for one in texts])


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda x: np.array(x, object)])
def test_texts_give_what_their_tokens_do(form):
    net = model()
    np.testing.assert_allclose(net.predict(form(TEXTS)), one_by_one(net, TEXTS), atol=1e-6)


def test_many_texts_of_many_lengths_come_back_in_order():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS[3:12], n)) for n in random.integers(0, 30, 700)]
    net = model()
    expected = one_by_one(net, texts)
    np.testing.assert_allclose(net.predict(texts), expected, atol=1e-6)
    np.testing.assert_allclose(net.predictor()(texts), expected, atol=1e-6)


def test_fit_evaluate_and_loss_take_texts():
    net = model()
    history = net.fit(TEXTS, LABELS, epochs=20, validation=(TEXTS[:2], LABELS[:2]))
    assert net.schema.classes == ("no", "yes")
    assert history.val_accuracy[-1] == net.evaluate(TEXTS, LABELS).accuracy == 1
    right = one_by_one(net, TEXTS)[range(4), [1, 0, 0, 1]]
    assert net.loss(TEXTS, LABELS) == pytest.approx(-np.log(right).mean(), abs=1e-5)


@pytest.mark.parametrize("sizes", [(20, 2), (2, 20), (9, 9), (9, 10), (10, 9), (4, 6), (5, 5)])
@pytest.mark.parametrize("length", [11, 12])
def test_pairs_are_cut_as_the_library_cuts_them(sizes, length):
    pair = " ".join(["good"] * sizes[0]), " ".join(["bad"] * sizes[1])
    cutting = tokenizer()
    cutting.enable_truncation(length)
    schema = lm.data.TextSchema(tokenizer(), length, segments=True)
    with pytest.warns(UserWarning, match=f"1 of 2 texts is cut to the length of {length} tokens"):
        x = schema.read([pair, ["a", "a"]]).subset([0]).arrays().x
    assert x["tokens"][0].tolist() == cutting.encode(*pair).ids
    assert x["segments"][0].tolist() == cutting.encode(*pair).type_ids


def test_batches_may_hold_texts():
    net, batches = model(), [lm.Batch(TEXTS[:2], LABELS[:2]), lm.Batch(TEXTS[2:], LABELS[2:])]
    with pytest.raises(lm.DataError, match="Name the classes first"):
        net.fit(batches)
    net.fit(lm.Batch(TEXTS, LABELS))
    assert net.loss(batches) == pytest.approx(net.loss(TEXTS, LABELS))


def test_a_tokenizers_own_padding_and_cutting_are_ignored():
    own = tokenizer()
    own.enable_padding(length=9)
    own.enable_truncation(3)
    assert lm.data.TextSchema(own, 32).encode("a good film")[0].tolist() == [1, 7, 3, 5, 2]


def test_a_string_is_a_text_unless_only_a_path_can_be_meant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("good").write_text("bad\nbad\n")
    Path("a.csv").write_text("text,mood\ngood film,yes\nbad plot,no\n")
    net = model()
    np.testing.assert_allclose(net.predict("good"), one_by_one(net, ["good"]), atol=1e-6)
    assert len(net.predict(["a.csv"])) == 1
    with pytest.warns(UserWarning, match="taken as a text"):
        assert len(net.predict("a.csv")) == 1
    assert len(net.predict(Path("a.csv"))) == len(net.predict(Path("good"))) == 2
    net.fit("a.csv", "mood", epochs=20)
    assert net.evaluate("a.csv").accuracy == 1
    with pytest.raises(lm.DataError, match="There is no b"):
        net.evaluate("b.csv")
    with pytest.raises(lm.DataError, match="may be a text or a file"):
        model(lm.Output(len(WORDS)), next_token=True).fit("a.csv")


def test_a_words_label_goes_to_its_first_token():
    words = [["ann", "lives", "in", "paris"], ["paris", "films"]]
    tags = [["person", "other", "other", "place"], ["place", "other"]]
    net = model(lm.Output(3))
    net.fit(words, tags, epochs=30)
    assert net.schema.tokens("paris films") == ["[CLS]", "par", "##is", "film", "##s", "[SEP]"]
    assert net.schema.word_starts(words[1]).tolist() == [1, 3]
    scores = net.predict(words)
    assert scores[1, [1, 3]].argmax(axis=1).tolist() == [2, 0]
    right = [*scores[0, [1, 2, 3, 4], [1, 0, 0, 2]], *scores[1, [1, 3], [2, 0]]]
    assert net.loss(words, tags) == pytest.approx(-np.log(right).sum() / 2, abs=1e-5)
    assert net.evaluate(words, tags).count == 6
    with pytest.raises(lm.DataError, match="Text 1 has 2 words, but 1 labels"):
        net.fit(words, [tags[0], ["place"]])


def test_a_language_models_labels_are_the_next_tokens_and_then_the_end():
    net = model(lm.Output(len(WORDS)), next_token=True, end_tokens=(0,))
    scores = net.predict(["good film"])[0]
    expected = -np.log(scores[range(4), [3, 5, 2, 0]]).sum()
    assert net.loss(["good film"]) == pytest.approx(expected, rel=1e-5)


def test_an_input_of_fixed_length_is_padded():
    fixed, free = model(input=lm.Tokens(40)), model()
    for net in fixed, free:
        net.fit(TEXTS, LABELS, epochs=2, shuffle=False)
    np.testing.assert_allclose(fixed.predict(TEXTS), free.predict(TEXTS), atol=1e-5)


def test_a_tokenizer_larger_than_a_files_json_is_saved(tmp_path):
    net = model(lowercase=True)
    net.schema = net.schema.with_fields(tokenizer=net.schema.json + " " * (17 << 20))
    net.save(tmp_path / "text.lamina")
    for copy in lm.load(tmp_path / "text.lamina").predict, pickle.loads(pickle.dumps(net)).predict:
        np.testing.assert_allclose(copy(["GOOD film"]), one_by_one(net, TEXTS[:1]), atol=1e-6)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["good", None], r"x\[1\] is None"),
        ([float("nan"), "good"], r"x\[0\] is nan"),
        ([("a", "a", "a")], "has 3 strings"),
        (["good \ud83d"], "not valid Unicode"),
        ([{"role": "user", "content": "a"}], "no chat template"),
    ],
)
def test_what_is_not_text_is_named(x, message):
    with pytest.raises(lm.DataError, match=message):
        model().predict(x)
