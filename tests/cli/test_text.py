"""The commands, on models that have a tokenizer."""

import io
from pathlib import Path

import numpy as np
import pytest

import lamina as lm

TEXTS = ["a good film", "dull, dull plot", "good"]


def trained(data, *layers):
    layers = [lm.Embedding(data.schema.vocabulary, 8), *layers]
    net = lm.Sequential(layers, lm.Tokens(), updater=lm.Adam(0.1), seed=0)
    net.fit(data, epochs=30)
    net.save("model.lamina")
    return net


@pytest.fixture
def classifier(lamina):
    Path("a.csv").write_text(
        'id,review,mood\n7,a good film,yes\n8,"dull, dull plot",no\n9,good,yes'
    )
    return trained(lm.data.text("a.csv", "mood"), lm.GlobalAvgPool(), lm.Output(2))


@pytest.mark.parametrize(
    ("name", "content", "more"),
    [
        ("b.csv", 'review\na good film\n"dull, dull plot"\ngood\n', ""),
        ("b.tsv", "n\tbody\n1\ta good film\n2\tdull, dull plot\n3\tgood\n", "--text body"),
        ("b.jsonl", "\n".join(f'{{"review": "{text}"}}' for text in TEXTS), ""),
        ("b.txt", "\n".join(TEXTS), ""),
    ],
)
def test_predict_reads_each_kind_of_file(lamina, classifier, name, content, more):
    Path(name).write_text(content)
    found = [float(row["p_yes"]) for row in lamina(f"predict model.lamina {name} {more}").rows]
    np.testing.assert_allclose(found, classifier.predict(TEXTS)[:, 1], rtol=1e-4)


def test_columns_are_kept_and_labels_compared(lamina, classifier):
    rows = lamina("predict model.lamina a.csv --keep id").rows
    assert [row["id"] + row["prediction"] for row in rows] == ["7yes", "8no", "9yes"]
    Path("b.csv").write_text("body,truth\na good film,no\ngood,yes\n")
    result = lamina("evaluate model.lamina b.csv --text body --label truth --json").json
    assert result["accuracy"] == 0.5
    assert "needs a language model" in lamina("generate model.lamina good").err


def test_a_model_of_pairs_gets_its_segments(lamina):
    nodes = {name[0]: (lm.Embedding(300, 4), name) for name in ("tokens", "segments")}
    nodes |= {"sum": (lm.Add(), "t", "s"), "out": (lm.Output(2), "sum")}
    net = lm.Graph({"tokens": lm.Tokens(), "segments": lm.Tokens()}, nodes, "out", seed=0)
    net.schema = lm.data.text(["a b", "a b"], [0, 1]).schema.with_fields(segments=True, pairs=True)
    net.save("model.lamina")
    Path("a.csv").write_text("first,second\na b,b a a\n")
    rows, pair = lamina("predict model.lamina a.csv").rows, ("a b", "b a a")
    assert [row["token"] for row in rows] == net.schema.tokens(pair)
    found = [float(row["p_1"]) for row in rows]
    np.testing.assert_allclose(found, net.predict([pair])[0, :, 1], rtol=1e-5)


def test_a_piped_prompt_is_utf8_whatever_the_systems_code_page(lamina, monkeypatch):
    data = lm.data.text(["żółw je"] * 2)
    trained(data, lm.GRU(16), lm.Output(data.schema.vocabulary))
    piped = io.BytesIO("żółw\r\n".encode("utf-8-sig"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped, "cp1252"))
    assert lamina("generate model.lamina -").out == " je\n"


def test_generate_prints_the_continuation(lamina):
    data = lm.data.text(["red \x1b[0m green"] * 2)
    trained(data, lm.GRU(16), lm.Output(data.schema.vocabulary))
    assert lamina("generate model.lamina red").out == " \\x1b[0m green\n"
    result = lamina("generate model.lamina red --stop green --json").json
    assert (result["text"], result["finish_reason"]) == (" \x1b[0m ", "stop")
    assert "no chat template" in lamina("generate model.lamina red --chat").err
    Path("a.txt").write_text("red")
    assert "Use lamina generate" in lamina("predict model.lamina a.txt").err
