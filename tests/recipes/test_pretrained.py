"""`lm.train(pretrained=...)`, on tiny models with random weights."""

import json
import logging
import time

import numpy as np
import pandas as pd
import pytest
from formats.hub.conftest import edited as edited
from formats.hub.conftest import tiny as tiny
from PIL import Image

import lamina as lm
from lamina.recipes.pretrained import probe, supervised


def sentences(count, seed=0):
    """Each says "cat" or "The", among letters at random."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(["cat", "The"], count).tolist()
    texts = [" ".join(rng.permutation([kind, *rng.choice(list("aehst"), 3)])) for kind in kinds]
    return pd.DataFrame({"text": texts, "kind": kinds})


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "lamina")
    return caplog


def body(net):
    return net.params[: -len(net[-1].params)]


def test_the_head_is_the_optimum_of_a_penalised_logistic_regression(rng, monkeypatch):
    monkeypatch.setattr(probe, "PENALTIES", (2.0,))
    x = (rng.normal(size=(200, 5)) * [1, 10, 1, 0, 3] + 50).astype(np.float32)
    y, weights = np.digitize(x[:, 0] + rng.normal(size=200), [49.5, 51]), rng.uniform(0.5, 2, 200)
    head = probe.fit_head(x, y, weights, 3, seed=0)
    logits = x @ head.weights + head.bias
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    errors = (probabilities - np.eye(3)[y]) * weights[:, None]
    scale = np.sqrt((x.var(axis=0) + x.var(axis=0).mean()) / 2)[:, None]
    gradient = (x - x.mean(axis=0)).T @ errors / scale + 2.0 * head.weights * scale
    assert np.abs(gradient).max() < 0.1 < np.abs(head.weights * scale).max()
    assert np.abs(errors.sum(axis=0)).max() < 0.1


def test_the_penalty_follows_the_noise(rng):
    x, w = rng.normal(size=(60, 30)).astype(np.float32), rng.normal(size=(30, 1))
    exact = probe.fit_head(x, x @ w + 1000, np.ones(60), 0, seed=0)
    np.testing.assert_allclose(exact.weights, w, atol=0.01)
    noise = probe.fit_head(x, rng.normal(size=(60, 1)), np.ones(60), 0, seed=0)
    assert np.abs(noise.weights).max() < 0.15


def test_fine_tuning_is_kept_where_it_gains_and_the_last_step_does_not_spoil_it(
    tiny, said, tmp_path
):
    options = {"pretrained": tiny / "bert", "epochs": 12, "output": tmp_path / "net.lamina"}
    lm.train(sentences(200), "kind", **options)
    assert "Keeping that" in said.text
    assert "held-out examples too" in said.text
    net, new = lm.load(tmp_path / "net.lamina"), sentences(100, seed=1)
    assert net.evaluate(list(new.text), list(new.kind)).accuracy > 0.9
    assert net.evaluate(sentences(200)).accuracy > 0.99
    assert not any(isinstance(view.layer, lm.Frozen) for view in net)


def test_fine_tuning_that_does_harm_is_undone(tiny, said, monkeypatch):
    monkeypatch.setattr(supervised, "PEAK", 2000)
    frame = sentences(120).drop_duplicates()[:100]
    net = lm.train(frame, "kind", pretrained=tiny / "sentences", epochs=1, holdout=0.3)
    np.testing.assert_array_equal(body(net), lm.pretrained(tiny / "sentences").params)
    assert f"alone: accuracy {net.metadata['validation']['accuracy']:.4f} on 30" in said.text


@pytest.mark.parametrize(("peak", "harms"), [(0.001, False), (1000, True)])
def test_the_last_step_is_undone_if_it_does_harm(peak, harms, tiny, said, monkeypatch):
    monkeypatch.setattr(supervised, "LAST_PEAK", peak)
    net = lm.train(sentences(200), "kind", pretrained=tiny / "bert", epochs=12)
    assert "held-out examples too" in said.text
    assert ("more harm than good" in said.text) == harms
    assert net.evaluate(sentences(100, seed=1)).accuracy > 0.9


def test_a_time_limit_that_has_passed_still_gives_a_head(tiny, said, monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    net = lm.train(sentences(100), "kind", pretrained=tiny / "distilbert", time_limit=12)
    assert "no room to fine-tune" in said.text
    assert net.predict(["cat"]).shape == (1, 2)


@pytest.mark.parametrize("model", ["bert-pairs", "bert-tokens", "gpt2"])
def test_any_text_model_learns_a_quantity_of_pairs(model, tiny):
    frame = sentences(40).assign(other=sentences(40, 1).text, score=np.linspace(500, 510, 40))
    net = lm.train(frame, "score", text=["text", "other"], pretrained=tiny / model, epochs=1)
    assert 499 < net.predict([("cat", "The cat")]).item() < 511
    assert not net.schema.separate


def test_a_free_feature_takes_no_penalty_and_noise_beside_it_no_weight(rng):
    x = rng.normal(size=(80, 40)).astype(np.float32)
    x[:, 1:] += x[:, :1]
    y = 3 * x[:, :1] + rng.normal(size=(80, 1))
    head = probe.fit_head(x, y, np.ones(80), 0, seed=0, free_first=True)
    line = np.polyval(np.polyfit(x[:, 0], y[:, 0], 1), x[:, 0])
    np.testing.assert_allclose(head(x)[:, 0], line, atol=0.01)
    y += 2 * x[:, 1:2]
    head = probe.fit_head(x, y, np.ones(80), 0, seed=0, free_first=True)
    assert head.weights[1, 0] > 1


@pytest.fixture
def embedder(edited):
    """It ends at its pooling, as the random layers after that make all embeddings alike."""
    modules = edited("sentences") / "modules.json"
    modules.write_text(json.dumps(json.loads(modules.read_text())[:2]))
    return modules.parent


def scored_pairs(encoder, count, seed):
    """Their score is a line in the cosine of the two texts' own embeddings."""
    frame = pd.DataFrame({"a": sentences(count, seed).text, "b": sentences(count, seed + 1).text})
    frame["b"] += [" at" * (row % 3) for row in range(count)]
    u, v = (encoder.predict(list(frame[name])) for name in "ab")
    cosine = (u * v).sum(axis=1) / np.linalg.norm(u, axis=1) / np.linalg.norm(v, axis=1)
    return frame.assign(score=1 + 4 * cosine)


def test_an_embedding_model_compares_the_texts_of_a_pair(embedder, tmp_path):
    encoder, path = lm.pretrained(embedder), tmp_path / "net.lamina"
    options = {"text": ["a", "b"], "pretrained": embedder, "epochs": 1, "output": path}
    lm.train(scored_pairs(encoder, 60, 0), "score", **options)
    net, new = lm.load(path), scored_pairs(encoder, 20, 2)
    pairs, error = list(zip(new.a, new.b, strict=True)), 0.01 * new.score.std()
    np.testing.assert_allclose(net.predict(pairs)[:, 0], new.score, atol=error)
    np.testing.assert_allclose(net.predictor()(pairs[:1])[:, 0], new.score[0], atol=error)
    assert net.evaluate(new).rmse < error
    np.testing.assert_array_equal(body(net), encoder.params)
    alone = net.cut(encoder.outputs[0])
    np.testing.assert_allclose(alone.predict(["cat"]), encoder.predict(["cat"]), atol=1e-6)
    with pytest.raises(lm.DataError, match="compares two texts"):
        net.predict(["cat", "The cat"])


def test_classes_of_pairs_fine_tune_the_one_encoder(embedder, said):
    def labelled(count, seed):
        a, b = sentences(count, seed), sentences(count, seed + 1)
        return pd.DataFrame(
            {"a": a.text, "b": b.text, "same": np.where(a.kind == b.kind, "y", "n")}
        )

    options = {"text": ["a", "b"], "pretrained": embedder, "epochs": 15}
    net, new = lm.train(labelled(200, 0), "same", **options), labelled(100, 2)
    assert "Keeping that" in said.text
    assert net.evaluate(new).accuracy > 0.85
    one, other = net.predict([("cat a", "The s e"), ("The s e", "cat a")])
    np.testing.assert_allclose(one, other, atol=1e-5)


@pytest.mark.parametrize("model", [None, "bert"])
def test_rows_count_by_their_weight(model, tiny):
    frame = pd.DataFrame(
        {"text": "The cat sat at the hat", "kind": list("abc") * 20, "w": [9, 1, 0] * 20}
    )
    options = {"text": "text", "weight": "w", "pretrained": model and tiny / model}
    net = lm.train(frame, "kind", epochs=1 if model else 30, **options)
    np.testing.assert_allclose(net.predict(frame.text[:1]), [[0.9, 0.1, 0]], atol=0.06)
    with pytest.raises(lm.DataError, match="weight of at least 0"):
        lm.train(frame.assign(w=-1), "kind", **options)


def test_a_second_column_of_prose_is_not_read_unless_named(tiny, said):
    frame = sentences(30).rename(columns={"text": "query"})
    frame["notes"] = "It was " + frame.kind
    options = {"pretrained": tiny / "bert", "epochs": 1}
    with pytest.raises(lm.DataError, match="Name the one that holds the texts"):
        lm.train(frame, "kind", **options)
    assert lm.train(frame, "kind", ignore="notes", **options).schema.columns == ("query",)
    assert "reads 'query', and no other column" in said.text
    with pytest.raises(lm.ConfigError, match="'notes' cannot hold the texts"):
        lm.train(frame, "notes", text="notes", **options)


def test_images_are_prepared_as_the_model_asks(tiny, rng, tmp_path):
    for n in range(30):
        (folder := tmp_path / ("dark", "light")[n % 2]).mkdir(exist_ok=True)
        pixels = rng.integers(100, size=(20, 30), dtype=np.uint8) + 150 * (n % 2)
        Image.fromarray(pixels).save(folder / f"{n}.png")
    net = lm.train(tmp_path, pretrained=tiny / "vit", epochs=1, flip=True)
    assert (net.schema.classes, net.schema.shape) == (("dark", "light"), (12, 12, 3))
    assert net.evaluate(tmp_path).accuracy == 1
    with pytest.raises(lm.ConfigError, match="is a model of images"):
        lm.train(pd.DataFrame({"a": [1, 2, 1], "b": list("xyy")}), "b", pretrained=tiny / "vit")


def test_a_plain_file_trains_a_language_models_adapters(tiny, said, tmp_path):
    (path := tmp_path / "book.txt").write_text("The cat sat.\n" * 400)
    net, base = lm.train(path, pretrained=tiny / "gpt2", batch_size=2), lm.pretrained(tiny / "gpt2")
    assert net.loss(path) < 0.99 * base.loss(path)
    assert isinstance(net["block.0"].layer, lm.Adapted)
    assert net.generate("The", 5) == net.predictor().generate("The", 5)
    assert "Perplexity" in said.text


def test_pairs_without_labels_train_embeddings(tiny, tmp_path):
    rng = np.random.default_rng(0)
    words = [rng.choice(list("aehstcT"), 3) for _ in range(150)]
    lines = [{"q": "cat " + " ".join(one), "a": " ".join(one[::-1])} for one in words]
    (path := tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    base = lm.pretrained(tiny / "bert")
    net = lm.train(path, text=["q", "a"], pretrained=tiny / "bert", batch_size=8, epochs=8)
    data = lm.data.pairs([(one["q"], one["a"]) for one in lines])
    before, after = (one.append(lm.LossLayer("contrastive")).loss(data) for one in (base, net))
    assert after < 0.95 * before
    assert len(net) == len(base)
    with pytest.raises(lm.DataError, match="--label"):
        lm.train(path, text="q", pretrained=tiny / "sentences")
