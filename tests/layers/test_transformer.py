"""`TransformerBlock` against formulas, and streams of attention against whole series."""

import copy

import numpy as np
import pytest
from scipy.special import expit, softmax
from single import around, assert_close, normal, output

import lamina as lm
from lamina.backends.native.backend import NativeBackend

X = normal(2, 5, 8)


def turned(x, layout, base):
    """Rotary positions, as products of complex numbers. `x` is (time, size)."""
    half = x.shape[1] // 2
    real, imaginary = np.s_[:half, half:] if layout == "half" else np.s_[::2, 1::2]
    angles = np.outer(range(len(x)), base ** (-np.arange(half) / half))
    z, y = (x[:, real] + 1j * x[:, imaginary]) * np.exp(1j * angles), np.empty_like(x)
    y[:, real], y[:, imaginary] = z.real, z.imag
    return y


def attended(q, k, v, heads, kv_heads, causal, layout=None):
    """One series, head by head."""
    results = []
    for head, query in enumerate(np.split(q, heads, axis=1)):
        key, value = (np.split(x, kv_heads, axis=1)[head * kv_heads // heads] for x in (k, v))
        if layout:
            query, key = turned(query, layout, 50), turned(key, layout, 50)
        scores = query @ key.T / np.sqrt(key.shape[1])
        seen = np.tri(len(q)) if causal else 1
        results.append(softmax(np.where(seen, scores, -np.inf), axis=1) @ value)
    return np.hstack(results)


def test_a_post_norm_block_as_in_bert():
    net = around(lm.TransformerBlock(2, 6, "tanh", norm_first=False, norm_eps=0.1), lm.Series(8))
    p = net[0].param_table

    def dense(name, x):
        return x @ p[f"{name}_W"] + p[f"{name}_b"]

    def norm(name, x):
        scaled = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.1)
        return scaled * p[f"{name}_gamma"] + p[f"{name}_beta"]

    def block(x):
        x = norm("norm1", x + dense("out", attended(*np.hsplit(dense("qkv", x), 3), 2, 2, False)))
        return norm("norm2", x + dense("down", np.tanh(dense("up", x))))

    assert_close(output(net, X), [block(x) for x in X])


@pytest.mark.parametrize("layout", ["half", "interleaved"])
def test_a_gated_pre_norm_block_as_in_llama(layout):
    options = {"rotary": True, "rotary_base": 50, "rotary_layout": layout, "kv_heads": 2}
    layer = lm.TransformerBlock(
        4, 5, "silu", gated=True, norm="rms", bias=False, causal=True, head_size=6, **options
    )
    net = around(layer, lm.Series(8))
    p = net[0].param_table
    assert list(p) == ["norm1_gamma", "qkv_W", "out_W", "norm2_gamma", "gate_W", "up_W", "down_W"]

    def norm(name, x):
        return x / np.sqrt((x**2).mean(1, keepdims=True) + 1e-6) * p[f"{name}_gamma"]

    def block(x):
        qkv = np.hsplit(norm("norm1", x) @ p["qkv_W"], [24, 36])
        x = x + attended(*qkv, 4, 2, True, layout) @ p["out_W"]
        gate, up = (norm("norm2", x) @ p[key] for key in ("gate_W", "up_W"))
        return x + (gate * expit(gate) * up) @ p["down_W"]

    assert_close(output(net, X), [block(x) for x in X])


def test_the_products_that_join_the_residual_start_small():
    p = lm.Sequential([lm.TransformerBlock(2, 64)], input=lm.Series(64), seed=0)[0].param_table
    assert p["out_W"].std() == pytest.approx(p["up_W"].std() / 4, rel=0.1)
    assert p["down_W"].std() == pytest.approx(p["up_W"].std() / 4, rel=0.1)


def test_attention_with_biases_and_grouped_keys():
    net = around(lm.MultiHeadAttention(4, kv_heads=2, bias=True), lm.Series(8))
    p = net[0].param_table
    q, k, v = (X @ p[f"W{role}"].reshape(-1, 8).T + p[f"b{role}"] for role in "qkv")
    expected = [
        attended(*qkv, 4, 2, False) @ p["Wo"] + p["bo"] for qkv in zip(q, k, v, strict=True)
    ]
    assert_close(output(net, X), expected)


def test_dropout_zeroes_its_share_of_the_weights_and_scales_the_rest():
    # With equal scores and one-hot values, the output is the weights.
    net = around(lm.AttentionVertex(projected=False, dropout=0.25), *[lm.Series(100)] * 3)
    zeros = np.zeros((1, 100, 100))
    weights = net.predict({"a": zeros, "b": zeros, "c": np.eye(100)[None]}, training=True)
    assert_close(weights[weights != 0], np.full(np.count_nonzero(weights), 0.01 / 0.75))
    assert np.mean(weights == 0) == pytest.approx(0.25, abs=0.02)


def gpt(length=600, **options):
    layers = [
        lm.Embedding(11, 8),
        lm.PositionEmbedding(length),
        lm.TransformerBlock(4, causal=True, kv_heads=2, rotary=True),
        lm.GRU(8),
        lm.MultiHeadAttention(2, causal=True, rotary=True, rotary_layout="interleaved"),
        lm.Output(11),
    ]
    return lm.Sequential(layers, input=lm.Tokens(), seed=0, **{"dtype": "float64"} | options)


TOKENS = np.random.default_rng(0).integers(11, size=(3, 600))


def test_padding_before_a_series_gives_what_padding_after_it_gives():
    net, mask = gpt(), np.arange(9) < [[9], [5], [1]]
    after = net.predict(TOKENS[:, :9], mask=mask)
    moved = [np.roll(row, 9 - sum(seen)) for row, seen in zip(TOKENS[:, :9], mask, strict=True)]
    for run in (net.predict, net.stream()):
        assert_close(run(np.array(moved), mask=mask[:, ::-1])[mask[:, ::-1]], after[mask])


GAPS = np.array([[1, 0, 0, 1, 1, 0, 1], [0, 1, 0, 1, 0, 0, 0], [1, 1, 1, 1, 1, 1, 1]], bool)


def test_masked_steps_inside_a_series_are_not_positions():
    net, x = gpt(), TOKENS[:, :7]
    alone = np.concatenate([net.predict([row[seen]])[0] for row, seen in zip(x, GAPS, strict=True)])
    assert_close(net.predict(x, mask=GAPS)[GAPS], alone)
    stream = net.stream()
    pieces = [stream(x[:, part], mask=GAPS[:, part]) for part in np.s_[:2, 2:3, 3:]]
    assert_close(np.concatenate(pieces, axis=1)[GAPS], alone)


def test_without_alignment_a_position_is_a_place_in_the_batch():
    net = lm.Sequential([lm.PositionEmbedding(7)], input=lm.Series(2), align_series=False)
    found = net.predict(np.zeros((3, 7, 2)), mask=GAPS)
    assert_close(found, GAPS[..., None] * net.param_table["0_W"])


@pytest.mark.parametrize("backend", ["native", "numpy", "jax"])
def test_a_stream_of_chunks_and_steps_gives_the_whole_series(backend):
    pytest.importorskip("jax") if backend == "jax" else None
    net = gpt(backend=backend, dtype="float32")
    stream, pieces = net.stream(), np.split(TOKENS[:, :262], [254, 255, 256, 257], axis=1)
    found = [stream(x[:, 0])[:, None] if x.shape[1] == 1 else stream(x) for x in pieces]
    assert_close(np.concatenate(found, axis=1), net.predict(TOKENS[:, :262]), 1e-5)


def test_a_stream_of_separate_queries_keys_and_values():
    layer = lm.AttentionVertex(2, causal=True, rotary=True, units=4)
    net = around(layer, lm.Series(8), lm.Series(8), lm.Series(3))
    x, stream = {"a": X, "b": X[::-1], "c": X[..., :3]}, net.stream()
    found = [stream({name: each[:, t] for name, each in x.items()}) for t in range(5)]
    assert_close(np.stack(found, axis=1), net.predict(x))


def test_a_stream_keeps_its_cache_in_place_and_makes_no_plan_per_position(monkeypatch):
    net = gpt()
    stream = net.stream()
    stream(TOKENS[:, 0]), stream(TOKENS[:, 1])
    monkeypatch.setattr(NativeBackend, "plan", None)
    for t in range(2, 40):
        stream(TOKENS[:, t])
    before = stream._state["2"][1]
    assert_close(stream(TOKENS[:, 40]), gpt(backend="numpy").predict(TOKENS[:, :41])[:, 40])
    assert stream._state["2"][1] is before


def test_rows_of_a_stream_go_at_their_own_pace():
    net, lengths = gpt(), [6, 2, 4]
    stream = net.stream()
    stream([row[:length] for row, length in zip(TOKENS, lengths, strict=True)])
    stream.reset(rows=[2])
    found = stream(TOKENS[range(3), [6, 2, 0]])
    assert_close(found, net.predict(TOKENS[:, :7])[range(3), [6, 2, 0]])


def test_a_saved_state_outlives_what_the_stream_does_next():
    net = gpt()
    stream, other = net.stream(), net.predictor().stream()
    stream(TOKENS[:, :3])
    early = stream.state
    stream(TOKENS[:, 3:6])
    late, expected = stream.state, net.predict(TOKENS[:, :7])[:, 6]
    stream.state = early
    stream(TOKENS[:, 100:110])
    stream.state, other.state = late, copy.deepcopy(late)
    assert_close(stream(TOKENS[:, 6]), expected)
    assert_close(other(TOKENS[:, 6]), expected)


def test_a_stream_stops_at_the_last_position_and_loses_nothing():
    net = gpt(length=4)
    stream = net.stream()
    stream(TOKENS[:, :3])
    with pytest.raises(lm.DataError, match="at most 4 steps"):
        stream(TOKENS[:, 5:7])
    assert_close(stream(TOKENS[:, 3]), net.predict(TOKENS[:, :4])[:, 3])


@pytest.mark.parametrize("restarts", [False, True])
def test_positions_go_on_from_piece_to_piece_of_a_truncated_series(restarts):
    layers = [lm.PositionEmbedding(5, restarts=restarts), lm.Output(2)]
    net = lm.Sequential(layers, input=lm.Series(8), truncate=2)
    before = net[0].param_table["W"].copy()
    net.step(X, np.zeros((2, 5), int))
    trained = (net[0].param_table["W"] != before).any(axis=1)
    assert list(trained) == [True, True, *[not restarts] * 3]


def test_memory_to_train_is_linear_in_the_length():
    blocks = [lm.TransformerBlock(4, causal=True) for _ in range(2)]
    layers = [lm.Embedding(256, 128), lm.PositionEmbedding(8192), *blocks, lm.LayerNorm()]
    net = lm.Sequential([*layers, lm.Output(256)], input=lm.Tokens())
    short, long = (net.memory(1, length).total_bytes for length in (4096, 8192))
    assert short <= 200e6 and long <= 2.05 * short


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": 3}, "width of 8 does not divide into 3 heads"),
        ({"heads": 4, "kv_heads": 3}, "multiple of kv_heads"),
        ({"heads": 8, "rotary": True}, "even head_size, not 1"),
        ({"heads": 2}, "cannot be streamed. Set causal=True"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(lm.LaminaError, match=message):
        around(lm.TransformerBlock(**options), lm.Series(8)).stream()(X)
