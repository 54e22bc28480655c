import numpy as np
import pytest
from single import around, assert_close, normal, output

import lamina as lm

TOKENS = np.array([[4, 0, 4], [1, 2, 3]])


def test_tokens_give_a_series_and_one_index_a_vector():
    net = around(lm.Embedding(5, 2, "tanh", bias=True), lm.Tokens())
    p = net[0].param_table
    assert_close(output(net, TOKENS), np.tanh(p["W"][TOKENS] + p["b"]))
    net = around(lm.Embedding(5, 2), 1)
    assert_close(output(net, TOKENS[:, :1]), net[0].param_table["W"][[4, 1]])


@pytest.mark.parametrize("bad", [5, -1, 1.5])
def test_a_bad_index_is_named_and_changes_nothing(bad):
    net = lm.Sequential([lm.Embedding(5, 2), lm.Output(2)], input=1)
    before = net.params.copy()
    for call in (net.predict, lambda x: net.step(x, [0, 1])):
        with pytest.raises(lm.DataError, match=r"Embedding.*0 to 4") as caught:
            call(np.array([[2], [bad]]))
        assert str(bad) in str(caught.value)
    np.testing.assert_array_equal(net.params, before)


def test_a_masked_step_may_hold_any_index():
    net, mask = around(lm.Embedding(5, 2), lm.Tokens()), np.array([[1, 0]])
    expected = [[net[0].param_table["W"][3], [0, 0]]]
    assert_close(output(net, np.array([[3, -1]]), masks=[mask]), expected)


def test_a_wide_vector_is_refused():
    with pytest.raises(lm.ShapeError, match=r"lm\.Tokens"):
        around(lm.Embedding(5, 2), 3)


def test_tied_weights_score_every_index():
    layers = [lm.Embedding(5, 2, name="table"), lm.Shared("table", transpose=True)]
    net = lm.Sequential(layers, input=lm.Tokens(), dtype="float64")
    table = net[0].param_table["W"]
    assert_close(net.predict(TOKENS), table[TOKENS] @ table.T)


def test_positions_are_added_up_to_the_length():
    net, x = around(lm.PositionEmbedding(4), lm.Series(2)), normal(2, 5, 2)
    table = net[0].param_table["W"]
    assert_close(output(net, x[:, :3]), x[:, :3] + table[:3])
    assert_close(output(net, x, masks=[np.array([[1, 1, 1, 1, 0]] * 2)])[:, :4], x[:, :4] + table)
    with pytest.raises(lm.DataError, match="at most 4 steps"):
        output(net, x)
