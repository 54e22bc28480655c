"""`lm.data.text` gives the same examples however the texts are kept."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lamina as lm

TEXTS = ['A "fine" film, truly', "dull plot\nand dull cast", "très bon film", "dull, dull film"]
MOODS = ["good", "bad", "good", "bad"]
RECORDS = [
    {"id": at, "review": text, "mood": mood}
    for at, (text, mood) in enumerate(zip(TEXTS, MOODS, strict=True))
]
PROSE = "".join(f"Line {n % 7} says that the café is open.\n" for n in range(900))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    data = text.encode(encoding)
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return name


def table(name, records=RECORDS, encoding="utf-8", **dialect):
    with open(name, "w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(records[0]), **dialect)
        writer.writeheader()
        writer.writerows(records)
    return name


def lines(records):
    return "".join(json.dumps(one, ensure_ascii=False) + "\r\n" for one in records)


def folder():
    for at, (text, mood) in enumerate(zip(TEXTS, MOODS, strict=True)):
        written(f"reviews/{mood}/{at}.txt", text.replace("\n", "\r\n"), "utf-8-sig")
    return "reviews"


def rows(examples):
    """Each example's tokens and label."""
    batch, classes = examples.arrays(), examples.schema.classes
    tokens = [tuple(x[mask > 0].tolist()) for x, mask in zip(batch.x, batch.mask, strict=True)]
    return sorted(zip(tokens, [classes[at] for at in batch.y], strict=True))


@pytest.mark.parametrize(
    "source",
    [
        lambda: (table("a.csv"), "mood"),
        lambda: (table("a.txt", encoding="utf-16", delimiter="\t"), "mood", "review"),
        lambda: (table("a.csv", encoding="cp1252", delimiter=";"), "mood"),
        lambda: (pd.DataFrame(RECORDS), "mood"),
        lambda: (RECORDS, "mood"),
        lambda: (written("a.jsonl", lines(RECORDS) + "\n", "utf-8-sig"), "mood"),
        lambda: (written("a.jsonl.gz", lines(RECORDS)), "mood"),
        lambda: (written("a.json", json.dumps(RECORDS, indent=1)), "mood"),
        lambda: (folder(),),
        lambda: (pd.Series(TEXTS), pd.Series(MOODS)),
    ],
)
def test_every_form_gives_the_same_tokenizer_and_examples(source):
    clean, read = lm.data.text(TEXTS, MOODS), lm.data.text(*source())
    assert read.schema.json == clean.schema.json
    assert rows(read) == rows(clean)
    decoded = [(read.schema.decode(tokens), mood) for tokens, mood in rows(read)]
    assert (" très bon film", "good") in decoded


def test_rows_without_a_label_are_left_out_with_their_texts():
    records = [RECORDS[0], RECORDS[1] | {"mood": ""}, *RECORDS[2:]]
    with pytest.warns(UserWarning, match="lack a label are left out: 1"):
        read = lm.data.text(table("a.csv", records), "mood")
    kept = lm.data.text([TEXTS[0], *TEXTS[2:]], ["good", "good", "bad"])
    assert rows(read) == rows(kept)


def test_numbers_are_classes_if_they_count_and_otherwise_quantities():
    records = [{"text": f"text {n}", "n": n % 77, "score": n / 8} for n in range(154)]
    assert len(lm.data.text(records, "n").schema.classes) == 77
    assert lm.data.text(records, "score").labels.ravel().tolist() == [n / 8 for n in range(154)]


def test_two_columns_are_pairs_and_must_be_named():
    records = [{"question": "is it good", "answer": "it is good", "y": "a"}] * 2
    with pytest.raises(lm.DataError, match=r"question, answer, y\. Name the one"):
        lm.data.text(records, "y")
    with pytest.raises(lm.DataError, match="Name the one"):
        lm.data.text([{"id": 7, "y": "a"}], "y")
    read = lm.data.text(records, "y", ["question", "answer"])
    assert rows(read)[0][0] == tuple(read.schema.encode([("is it good", "it is good")])[0])


def test_a_lone_column_is_not_split_at_its_spaces():
    texts = ["one good film", "two dull films", "three odd films"]
    read = lm.data.text(written("a.csv", "\n".join(["review", *texts])))
    assert read.source.texts == texts
    with pytest.raises(lm.DataError, match="may be its first text"):
        lm.data.text(written("a.csv", "\n".join(texts)))
    assert lm.data.text("a.csv", header=False).source.texts == texts


def test_a_plain_file_becomes_windows_that_hold_each_token_once():
    read = lm.data.text(written("a.txt", PROSE.replace("\n", "\r\n")), length=50, vocabulary=280)
    batch = read.arrays()
    x, y = batch.x[batch.mask > 0], batch.y[batch.mask > 0]
    assert batch.x.shape[1] == 50 and read.schema.vocabulary == 280
    assert x[1:].tolist() == y[:-1].tolist()
    assert read.schema.decode([x[0], *y]) == PROSE


def test_a_language_model_learns_a_file_and_writes_past_its_window():
    data = lm.data.text(written("a.txt", "one two three four five\n" * 60), length=8)
    size = data.schema.vocabulary
    block = lm.TransformerBlock(2, causal=True, rotary=True)
    net = lm.Sequential([lm.Embedding(size, 16), block, lm.Output(size)], lm.Tokens(), seed=0)
    net.set_learning_rate(0.02)
    net.fit(data, epochs=20, validation=0.2)
    assert net.generate("one two", 16) == " three four five\n" + "one two three four five\n" * 2
    assert net.evaluate(Path("a.txt")).accuracy == 1


def test_conversations_teach_only_the_answers():
    turns = [("user", "hi"), ("assistant", "hello"), ("user", "bye"), ("assistant", "see you")]
    messages = [{"role": role, "content": content} for role, content in turns]
    read = lm.data.text(written("a.jsonl", lines([{"messages": messages}] * 2)))
    batch = read.subset([0]).arrays()
    taught = batch.y[batch.label_mask > 0]
    assert read.schema.decode(taught) == "hellosee you"
    assert taught.tolist().count(read.schema.end_tokens[0]) == 2


def test_words_and_their_tags_come_from_json_lines():
    records = [{"tokens": ["Ann", "runs"], "tags": ["name", "verb"]}] * 2
    read = lm.data.text(written("a.jsonl", lines(records)), "tags")
    batch = read.arrays()
    assert read.schema.classes == ("name", "verb")
    assert batch.y[batch.label_mask > 0].tolist() == [0, 1, 0, 1]


def test_a_model_encodes_a_dataset_again_with_its_own_tokenizer_and_classes():
    own = lm.data.text(["good dull film"] * 3, ["average", "bad", "good"], vocabulary=260)
    layers = [lm.Embedding(260, 8), lm.GlobalAvgPool(), lm.Output(3)]
    net = lm.Sequential(layers, input=lm.Tokens(), seed=0)
    net.schema = own.schema
    other = lm.data.text(table("a.csv"), "mood").subset([3, 0])
    assert net.loss(other) == pytest.approx(net.loss([TEXTS[3], TEXTS[0]], ["bad", "good"]))
    coded = [one | {"mood": 1 + (one["mood"] == "good")} for one in RECORDS]
    assert net.loss(table("b.csv", coded), "mood") == pytest.approx(net.loss(TEXTS, MOODS))
    np.testing.assert_allclose(net.predict(RECORDS[2]), net.predict(TEXTS[2]))


def test_batches_hold_like_lengths_in_an_order_that_follows_the_seed():
    sizes = np.random.default_rng(0).integers(1, 60, 512)
    data = lm.data.text([" ".join("a" * size) for size in sizes], np.arange(512.0))

    def epoch(seed, number):
        return list(data.batches(16, shuffle=True, seed=seed, epoch=number))

    first, again, second = (
        [frozenset(one.y.tolist()) for one in epoch(0, number)] for number in (0, 0, 1)
    )
    assert first == again and not set(first) & set(second)
    assert frozenset().union(*first) == set(range(512))
    assert np.mean([one.mask.mean() for one in epoch(0, 0)]) > 0.7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "a"}\n\n{"text": \n', "line 3 is not valid JSON"),
        ('{"messages": [{"role": "user", "content": "a"}]}\n{"messages": [1]}', "line 2 is "),
        ("", "holds no texts"),
    ],
)
def test_a_bad_line_is_named(content, message):
    with pytest.raises(lm.DataError, match=message):
        lm.data.text(written("a.jsonl", content))


def test_an_indented_list_of_records_may_be_named_jsonl(tmp_path):
    records = [{"text": "a fine film", "mood": "good"}, {"text": "a dull film", "mood": "bad"}]
    (path := tmp_path / "reviews.jsonl").write_text(json.dumps(records, indent=2))
    assert lm.data.text(path, "mood").labels.tolist() == [1, 0]
