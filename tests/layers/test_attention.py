import numpy as np
import pytest
from scipy.special import softmax
from single import around, assert_close, normal, output

import lamina as lm

X, MASK = normal(2, 4, 6), np.array([[1, 1, 1, 0], [0, 1, 0, 1]])


def attended(p, query, keys, values):
    """One query's result, head by head."""
    heads = [
        softmax(keys @ wk.T @ (wq @ query) / np.sqrt(len(wq))) @ values @ wv.T
        for wq, wk, wv in zip(p["Wq"], p["Wk"], p["Wv"], strict=True)
    ]
    return np.concatenate(heads) @ p["Wo"]


@pytest.mark.parametrize("causal", [False, True])
def test_agrees_with_jax(causal):
    jax = pytest.importorskip("jax")
    net = around(lm.MultiHeadAttention(2, units=5, head_size=3, causal=causal), lm.Series(6))
    p = net[0].param_table
    q, k, v = (np.einsum("nti,hsi->nths", X, p[key]) for key in ("Wq", "Wk", "Wv"))
    heads = jax.nn.dot_product_attention(q, k, v, mask=MASK[:, None, None] > 0, is_causal=causal)
    expected = np.asarray(heads).reshape(2, 4, 6) @ p["Wo"] * MASK[..., None]
    assert_close(output(net, X, masks=[MASK]), expected, 1e-5)


def test_three_inputs_with_their_own_widths_and_masks():
    q, v = normal(2, 3, 2, seed=1), normal(2, 4, 3, seed=2)
    of_q, of_v = np.array([[1, 1, 0], [1, 1, 1]]), np.array([[0, 1, 1, 1], [1, 1, 1, 1]])
    net = around(lm.AttentionVertex(2, units=4), lm.Series(2), lm.Series(6), lm.Series(3))
    expected = [
        [attended(net[0].param_table, query, X[n, seen], v[n, seen]) for query in q[n]]
        for n, seen in enumerate(MASK * of_v == 1)
    ]
    assert_close(output(net, q, X, v, masks=[of_q, MASK, of_v]), expected * of_q[..., None])


def test_a_query_with_nothing_to_see_gives_zeros():
    net = around(lm.MultiHeadAttention(causal=True), lm.Series(6), lm.Series(6))
    assert_close(output(net, X, X, masks=[None, MASK])[1, 0], np.zeros(6))


def test_rotary_scores_are_those_of_turned_complex_numbers():
    turned = (X[..., :3] + 1j * X[..., 3:]) * np.exp(1j * np.outer(range(4), [1, 1 / 2, 1 / 4]))
    scores = (turned @ turned.conj().swapaxes(1, 2)).real / np.sqrt(6)
    net = around(lm.SelfAttention(projected=False, rotary=True, rotary_base=8), lm.Series(6))
    assert_close(output(net, X), softmax(scores, axis=-1) @ X)


def test_learned_queries():
    net = around(lm.LearnedSelfAttention(2, queries=3), lm.Series(6))
    p = net[0].param_table
    present = [x[seen] for x, seen in zip(X, MASK == 1, strict=True)]
    expected = [[attended(p, query, x, x) for query in p["Q"][0].T] for x in present]
    assert_close(output(net, X, masks=[MASK]), expected)


@pytest.mark.parametrize("masked_state", ["carry", "update"])
def test_recurrent_attention(masked_state):
    layer = lm.RecurrentAttention(2, units=4, masked_state=masked_state)
    net = around(layer, lm.Series(6), align_series=masked_state == "carry")  # Else padding counts.
    p, x, expected = net[0].param_table, X * MASK[..., None], np.zeros((2, 4, 4))
    for n, seen in enumerate(MASK == 1):
        h, present = None, x[n, seen]
        for t in np.flatnonzero(seen | (masked_state == "update")):
            looked = 0 if h is None else attended(p, h, present, present) @ p["RW"]
            expected[n, t] = h = np.tanh(x[n, t] @ p["W"] + p["b"] + looked)
    assert_close(output(net, x, masks=[MASK]), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": 2, "projected": False}, "need projected=True"),
        ({"units": 3, "projected": False}, "as wide as"),
        ({"heads": 7}, "too few for 7 heads"),
        ({"heads": 2, "rotary": True}, "even head_size, not 3"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(lm.LaminaError, match=message):
        around(lm.MultiHeadAttention(**options), lm.Series(6))


def test_queries_keys_and_values_take_one_product_and_no_copy():
    net = around(lm.MultiHeadAttention(2, bias=True), lm.Series(6))
    kernels = {kernel for row in net.profile(X).rows for kernel in row.kernels}
    assert {"matmul", "attention"} <= kernels and "copy" not in kernels
