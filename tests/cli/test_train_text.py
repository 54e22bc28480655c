"""`lamina train` on text, with no pretrained model."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lamina as lm
from lamina.recipes import text
from lamina.recipes.job import Job
from lamina.recipes.settings import Settings

TOPICS = {
    "card": ["card", "pin", "chip", "wallet"],
    "loan": ["loan", "mortgage", "interest", "debt"],
    "fraud": ["fraud", "stolen", "thief", "scam"],
}
FILLERS = "please help with my the a about today again now really thanks".split()  # noqa: SIM905


def tickets(count, seed=0):
    rng = np.random.default_rng(seed)
    topics = rng.choice(list(TOPICS), count).tolist()
    texts = [
        " ".join(rng.permutation([*rng.choice(FILLERS, 5), *rng.choice(TOPICS[topic], 2)]))
        for topic in topics
    ]
    return texts, topics


def write(name, **columns):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def test_the_text_is_found_and_the_saved_model_takes_strings_and_files(lamina):
    texts, topics = tickets(150)
    write("tickets.csv", id=range(150), body=texts, topic=topics)
    run = lamina("train tickets.csv --label topic --epochs 6 --json").json
    assert (run["examples"], run["count"], run["held_out"]) == (150, 30, True)
    assert run["accuracy"] > 0.95

    net, (texts, topics) = lm.load("model.lamina"), tickets(20, seed=1)
    found = net.predictor()([*texts, "", "Ünheard-of"]).argmax(axis=1)
    assert [net.schema.classes[at] for at in found[:20]] == topics
    write("new.csv", topic=topics, id=range(20), body=texts)
    assert lamina("evaluate model.lamina new.csv --json").json["accuracy"] == 1
    rows = lamina("predict model.lamina new.csv --keep id").rows
    assert [(row["id"], row["prediction"]) for row in rows] == list(
        zip(map(str, range(20)), topics, strict=True)
    )


def test_the_figure_is_of_texts_that_were_not_learnt(lamina):
    texts = [f"{one} case{n} case{n}x" for n, one in enumerate(tickets(200)[0])]
    write("noise.csv", body=texts, topic=np.random.default_rng(1).choice(["a", "b"], 200))
    run = lamina("train noise.csv --label topic --epochs 6 --json").json
    assert run["accuracy"] < 0.7
    assert run["loss"] < 0.72  # It has not grown sure of the noise.


def test_a_quantity_far_from_zero_in_json_lines(lamina):
    texts, topics = tickets(150)
    prices = [{"card": 9000.5, "loan": 9400.5, "fraud": 9900.5}[topic] for topic in topics]
    lines = (json.dumps({"text": a, "price": b}) for a, b in zip(texts, prices, strict=True))
    Path("prices.jsonl").write_text("\n".join(lines))
    run = lamina("train prices.jsonl --label price --task regression --holdout 0.2 --json").json
    assert run["examples"] == 120
    assert run["rmse"] < 0.3 * np.std(prices)


def test_a_folder_of_long_documents_without_spaces(lamina):
    rng, common = np.random.default_rng(0), list("の日本語文章はこれを書いて")
    for n in range(40):
        name, own = [("rain", "雨傘"), ("sun", "晴陽")][n % 2]
        Path("docs", name).mkdir(parents=True, exist_ok=True)
        words = rng.permutation([*rng.choice(common, 900), *[own] * 9])
        Path("docs", name, f"{n}.txt").write_text("".join(words), encoding="utf-8")
    assert lamina("train docs --json").json["accuracy"] == 1


def test_very_many_classes_share_a_narrow_layer(monkeypatch, lamina):
    monkeypatch.setattr(text, "WIDEST", 2)
    texts, topics = tickets(150)
    write("tickets.csv", body=texts, topic=topics)
    net = lm.train("tickets.csv", "topic")
    assert net.param_table["0_W"].shape[1] == 2
    assert net.metadata["validation"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("options", "alone"),
    [
        ({}, False),
        ({"ignore": "age"}, True),
        ({"columns": "body"}, True),
        ({"text": "body"}, False),
    ],
)
def test_text_beside_a_useful_column_is_left_to_the_recipe_for_tables(options, alone, lamina):
    texts, topics = tickets(50)
    write("tickets.csv", age=np.arange(50) % 7, body=texts, topic=topics)
    assert text.suits(Job(Settings("tickets.csv", "topic", **options), print)) == alone


def test_it_exports_to_onnx(lamina):
    onnxruntime = pytest.importorskip("onnxruntime")
    texts, topics = tickets(50)
    write("tickets.csv", body=texts, topic=topics)
    net = lm.train("tickets.csv", "topic", epochs=2)
    net.export("net.onnx")
    bags = net.schema.terms.padded(texts, 300)
    (found,) = onnxruntime.InferenceSession("net.onnx").run(None, {"input": bags})
    np.testing.assert_allclose(found, net.predict(texts), atol=1e-5)


def test_a_table_with_free_text_comes_back_from_onnx(tmp_path):
    texts = ["it is a fine film", "it is a dull film"] * 10
    frame = pd.DataFrame({"review": texts, "year": range(20), "mood": ["good", "bad"] * 10})
    net = lm.train(frame, "mood", text="review", columns=["review", "year"], epochs=1)
    net.export(tmp_path / "net.onnx")
    back = lm.load(tmp_path / "net.onnx")
    np.testing.assert_allclose(back.predict(frame), net.predict(frame), atol=1e-5)


def test_a_constant_column_does_not_make_texts_a_table(tmp_path):
    rows = [f"this is the film that we saw on day {n} of the week,{n % 2},seen" for n in range(40)]
    (path := tmp_path / "a.csv").write_text("\n".join(["review,mood,status", *rows]))
    assert text.suits(Job(Settings(path, "mood"), print))
    path.write_text("\n".join(["review,mood,status", *rows, *[rows[0] + " twice"] * 20]))
    assert not text.suits(Job(Settings(path, "mood"), print))
