"""POST /predict, against `predict` on each example alone."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

import lamina as lm
from lamina.data.pictures import ImageSchema

TEXTS = ["good film", "a very bad film indeed", "good plot", "bad, bad plot"]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def check_together(served, net, requests):
    for inputs, answer in zip(requests, served.together(requests), strict=True):
        for example, row in zip(inputs, answer.json["outputs"], strict=True):
            close(row, net.predict(np.array([example]))[0])


def text_model(*layers, input=None, **fields):
    schema = lm.data.text(TEXTS, ["yes", "no"] * 2).schema.with_fields(**fields)
    net = lm.Sequential([lm.Embedding(schema.vocabulary, 8), *layers], input or lm.Tokens(), seed=0)
    net.schema = schema
    return net


def test_waiting_requests_run_together_and_bad_ones_fail_alone(serve, rng):
    net = lm.Sequential([lm.Dense(8, "relu", init=3.0), lm.Output(2)], input=3, seed=0)
    served, good = serve(net), [rng.normal(size=(n, 3)).tolist() for n in (1, 5, 7)]
    bad = {
        "inputs[0][1]": [[0, float("nan"), 0]],
        "inputs[0][2]": [[0, 0, 1e39]],
        "inputs[1][0]": [[0, 0, 0], [10**400, 0, 0]],
        "inputs[1][1]": [[0, 0, 0], [0, "1", 0]],
        "inputs[1][2]": [[0, 0, 0], [0, 0, [[0]]]],
        "inputs[0]": [[0, 0]],
        "inputs[1]": [[0, 0, 0], [3e38] * 3],
        "inputs[2]": [[0, 0, 0], [0, 0, 0], "rows.npy"],
        "inputs": [],
    }
    answers = served.together([*good, *bad.values()])
    for inputs, answer in zip(good, answers, strict=False):
        close(answer.json["outputs"], net.predict(inputs))
    assert [answer.refusal for answer in answers[3:]] == [(400, field) for field in bad]
    assert served.metric("lamina_batch_examples_count") == 2
    for body in "[" * 100_000, '{"inputs": [[1%s]]}' % ("0" * 5000), "[]", b"\xff{", "":
        assert served.ask("/predict", body).refusal == (400, "body")
    assert served.ask("/predict", {"\ud800": 1}).refusal == (400, "\ud800")


@pytest.mark.parametrize(
    ("layers", "channels_first"),
    [
        ([lm.Bidirectional(lm.GRU(4)), lm.Output(2)], False),
        ([lm.LSTM(4), lm.Output(2)], True),
        ([lm.Dense(4), lm.Conv1D(4, 3, padding="same"), lm.GlobalAvgPool()], False),
    ],
)
def test_series_of_other_lengths_change_no_answer(serve, rng, layers, channels_first):
    net = lm.Sequential(layers, lm.Series(3, channels_first=channels_first), seed=0)
    net.params = rng.normal(0, 0.5, len(net.params))
    series = [rng.normal(size=(steps, 3)) for steps in (3, 20, 3, 7, 20)]
    series = [(one.T if channels_first else one).tolist() for one in series]
    check_together(serve(net), net, [series[:1], series[1:4], series[4:]])


class Centred(lm.Layer):
    def forward(self, p, x, context):
        return x - x.mean(axis=0)


def test_a_model_whose_rows_meet_runs_each_request_alone(serve, rng):
    net = lm.Sequential([Centred()], input=2)
    requests = [rng.normal(size=(n, 2)) for n in (3, 5)]
    for x, answer in zip(
        requests, serve(net).together([x.tolist() for x in requests]), strict=True
    ):
        close(answer.json["outputs"], x - x.mean(axis=0))


def test_a_token_out_of_range_fails_only_its_request(serve):
    layers = [lm.Embedding(10, 8), lm.PositionEmbedding(20), lm.TransformerBlock(2)]
    net = lm.Sequential([*layers, lm.GlobalAvgPool()], lm.Tokens(), seed=0)
    good = [[[1, 2, 3]], [[4] * 20, [5]]]
    bad = [[[1], [2, 10]], [[-1]], [[0.5]], [[1] * 21], [[2**70]], [[1] * 31]]
    answers = serve(net, tokens=30).together(good + bad)
    close(answers[0].json["outputs"], net.predict(good[0]))
    close(answers[1].json["outputs"], net.predict(good[1]))
    refusals = [(400, "inputs[1]"), *[(400, "inputs[0]")] * 4, (413, "inputs[0]")]
    assert [answer.refusal for answer in answers[2:]] == refusals
    assert "has 10 at [1], where it needs whole numbers from 0 to 9" in answers[2].text


def test_several_inputs_and_outputs(serve):
    nodes = {"both": (lm.Merge(), "a", "b"), "y": (lm.Dense(2), "both"), "z": (lm.Dense(1), "a")}
    net = lm.Graph({"a": 2, "b": 1}, nodes, ["y", "z"], seed=0)
    served, expected = serve(net), net.predict({"a": [[1, 2]], "b": [[3]]})
    [row] = served.predict([{"b": [3], "a": [1, 2]}]).json["outputs"]
    assert row == {name: y[0].tolist() for name, y in expected.items()}
    assert served.predict([{"a": [1, 2]}]).refusal == (400, "inputs[0]")
    assert served.predict([{"a": [1, 2], "b": [None]}]).refusal == (400, "inputs[0].b[0]")


def test_an_onnx_graph_without_a_batch_axis(serve, tmp_path):
    import onnx

    text = """<ir_version: 8, opset_import: ["" : 17]>
        g (float[2, 3] a, float[3] b) => (float[2] y) { y = MatMul(a, b) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    examples = [{"a": [[1, 2, 3], [4, 5, 6]], "b": b} for b in ([1, 0, 1], [0, 2, 0])]
    served = serve(lm.load(tmp_path / "model.onnx"))
    assert served.predict(examples).json["outputs"] == [[4, 10], [4, 10]]


def test_records_and_their_page(serve):
    name = "</textarea><script>$ref"
    rows = [{"size": n + 0.5, name: ["<b>", "x"][n % 2], "kind": "ab"[n % 2]} for n in range(20)]
    schema = lm.data.table(rows, "kind").schema
    net = lm.Sequential([lm.Output(2)], input=len(schema.features), seed=0)
    net.schema, records = schema, [{"size": 3, name: "x", "id": 7}, {"size": None, name: "<b>"}]
    served = serve(net)
    answer = served.predict(records).json
    with pytest.warns(UserWarning):
        close(answer["outputs"], net.predict(records))
    assert answer["classes"] == ["a", "b"]
    for cell in float("inf"), 10**400, 1e300, {"a": 1}, [[1]], "\udc00":
        assert served.predict([{"size": cell, name: "x"}]).refusal == (400, "inputs[0].size")
    for cell in "12 monkeys 3", [1]:
        refused = served.predict([records[0], {"size": cell, name: "x"}])
        assert refused.refusal == (400, "inputs[1].size")
    refused = served.predict([records[0], {"sise": 3, name: "x"}])
    assert refused.refusal == (400, "inputs[1]") and "'size'. Did you mean 'sise'" in refused.text
    others = {"user": {"id": 1}, "tags": [[1], {}], "score": float("nan"), "vector": [0] * 2000}
    found = served.predict([{"Size": 3, name: "x", **others}]).json["outputs"]
    close(found, answer["outputs"][:1])
    assert served.predict([dict.fromkeys(map(str, range(2000)), 1)]).status == 413

    page = served.ask("/docs").text
    assert "inputs[].&lt;/textarea&gt;&lt;script&gt;$ref" in page and "&lt;b&gt;" in page
    assert page.count("<script>") == 1 and "<b>" not in page and "http" not in page
    operation = served.ask("/openapi.json").json["paths"]["/predict"]["post"]
    request = operation["requestBody"]["content"]["application/json"]
    assert list(request["schema"]["properties"]["inputs"]["items"]["properties"]) == ["size", name]
    assert len(served.ask("/predict", request["example"]).json["outputs"]) == 1


def test_records_with_vectors(serve):
    rows = [{"at": [n + 0.5, -n], "kind": "ab"[n % 2]} for n in range(20)]
    net = lm.Sequential([lm.Output(2)], input=2, seed=0)
    net.schema = lm.data.table(rows, "kind").schema
    served = serve(net)
    close(served.predict([{"at": [1, 2]}]).json["outputs"], net.predict(np.array([[1, 2]])))
    assert served.predict([{"at": [1, 2]}, {"at": [1]}]).refusal == (400, "inputs[1].at")


def test_series_of_records(serve, tmp_path):
    for name, text in ("run", "x,y\n1.5,2\n3,4\n"), ("walk", "x,y\n0.5,1\n"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.csv").write_text(text, encoding="utf-8")
    net = lm.Sequential([lm.LastTimeStep(lm.GRU(4)), lm.Output(2)], lm.Series(2), seed=0)
    net.schema = lm.data.series(tmp_path).schema
    series = [[{"y": 2, "x": 1.5}, {"x": 3, "y": 4}], [{"x": 0.5, "y": 1}]]
    close(serve(net).predict(series).json["outputs"], net.predict(tmp_path))


@pytest.mark.parametrize("input", [lm.Tokens(), lm.Tokens(24)])
def test_texts_and_pairs_are_never_paths(serve, tmp_path, input):
    net = text_model(
        lm.TransformerBlock(2), lm.GlobalAvgPool(), lm.Output(2), input=input, length=24
    )
    served = serve(net)
    answers = served.together([TEXTS, [["good", "bad"]], [""], ["."], ["\ud83d"], ["x y " * 30]])
    for answer, texts in zip(answers, [TEXTS, [("good", "bad")], [""], ["."]], strict=False):
        close(answer.json["outputs"], net.predict(texts))
    assert [answer.refusal for answer in answers[4:]] == [(400, "inputs[0]"), (413, "inputs[0]")]
    assert served.ask("/v1/embeddings", {"input": "a"}).status == 404


def test_pairs_as_separate_texts(serve):
    schema = text_model().schema.with_fields(separate=True)
    nodes = {
        "words": (lm.Embedding(schema.vocabulary, 8), "tokens"),
        "others": (lm.Shared("words"), "second_tokens"),
        "u": (lm.GlobalAvgPool(), "words"),
        "v": (lm.GlobalAvgPool(), "others"),
        "gap": (lm.Subtract(), "u", "v"),
    }
    net = lm.Graph({"tokens": lm.Tokens(), "second_tokens": lm.Tokens()}, nodes, "gap", seed=0)
    net.schema, pairs = schema, [("good", "bad plot"), ("bad", "bad")]
    answer, single = serve(net).together([pairs, ["good"]])
    close(answer.json["outputs"], net.predict(pairs))
    assert single.refusal == (400, "inputs[0]")


def test_pairs_with_segments(serve):
    schema = text_model().schema.with_fields(segments=True)
    nodes = {
        "words": (lm.Embedding(schema.vocabulary, 8), "tokens"),
        "marked": (lm.SegmentEmbedding(2), "words", "segments"),
        "attended": (lm.TransformerBlock(2), "marked"),
        "pooled": (lm.GlobalAvgPool(), "attended"),
    }
    net = lm.Graph({"tokens": lm.Tokens(), "segments": lm.Tokens()}, nodes, "pooled", seed=0)
    net.schema, requests = schema, [TEXTS, [("good", "bad plot")]]
    for texts, answer in zip(requests, serve(net).together(requests), strict=True):
        close(answer.json["outputs"], net.predict(texts))


def test_truncation_and_outputs_per_token(serve):
    net = text_model(lm.Output(2), length=6)
    answer = serve(net, truncate=True).predict(["good", "bad film " * 500]).json
    assert answer["tokens"] == [net.schema.tokens("good"), net.schema.tokens("bad film " * 5)]
    close(answer["outputs"][0], net.predict(["good"])[0])
    with pytest.warns(UserWarning, match="cut"):
        close(answer["outputs"][1], net.predict(["bad film " * 500])[0])


def test_the_default_model_of_texts(serve, tmp_path):
    rows = [f'"{text} {n}",{text[:3]}' for n in range(6) for text in TEXTS]
    (tmp_path / "texts.csv").write_text("\n".join(["text,kind", *rows]), encoding="utf-8")
    net = lm.train(tmp_path / "texts.csv", "kind", text="text")
    answer = serve(net).predict([*TEXTS, "", {"text": "good"}]).json
    close(answer["outputs"], net.predict([*TEXTS, "", "good"]))


def test_images(serve, rng, tmp_path):
    def encoded(image):
        image.save(file := io.BytesIO(), "PNG")
        return base64.b64encode(file.getvalue()).decode()

    layers = [lm.Conv2D(2, 3), lm.GlobalAvgPool()]
    net = lm.Sequential(layers, lm.Image(6, 8, 3, channels_first=True), seed=0)
    net.schema = ImageSchema(6, 8)
    image, path = (
        Image.fromarray(rng.integers(256, size=(20, 30, 3), dtype=np.uint8)),
        tmp_path / "a.png",
    )
    image.save(path)
    served = serve(net)
    answer = served.predict([encoded(image), f"data:image/png;base64,{encoded(image)}"]).json
    close(answer["outputs"], net.predict([path, path]))
    for text in str(path), path.as_uri(), f"{served.url}/health", encoded(image)[:400], "é":
        assert served.predict([text]).refusal == (400, "inputs[0]")
    assert served.predict([encoded(Image.new("1", (6000, 5000)))]).refusal == (413, "inputs[0]")
    assert served.metric("lamina_requests_total", path="/health", status="200") == 0


def test_the_size_of_an_answer_is_limited(serve):
    net = lm.Sequential([lm.Embedding(3, 2), lm.Dense(5000)], lm.Tokens())
    assert serve(net).predict([[1] * 1000]).refusal == (413, "inputs")


def test_int8(serve, rng):
    net = lm.Sequential([lm.Dense(256, "relu"), lm.Dense(64)], input=256, seed=0)
    rows = [rng.normal(size=(1, 256)) * scale for scale in (1, 1000, 1e-3)]
    answers = serve(net, precision="int8").together([x.tolist() for x in rows])
    for x, answer in zip(rows, answers, strict=True):
        expected = net.predictor("int8")(x)
        close(answer.json["outputs"] / abs(expected).max(), expected / abs(expected).max())
