"""A frozen trunk runs once for each example, and that changes no result."""

import numpy as np
import pytest

import lamina as lm
from lamina.data.examples import Stored
from lamina.training import trunk


class Counted(Stored):
    def __init__(self, array):
        self.array, self.reads = array, 0

    def __len__(self):
        return len(self.array)

    def __getitem__(self, rows):
        self.reads += len(rows)
        return self.array[rows]


FROZEN = lm.Frozen([lm.Dense(6, "tanh"), lm.BatchNorm(), lm.Dropout(0.5)])
NETWORKS = {
    "a head": ([FROZEN, lm.L2Normalize(), lm.Output(3)], True),
    "dropout and batch norm above": ([FROZEN, lm.Dropout(0.3), lm.BatchNorm(), lm.Output(3)], True),
    "dropout below": ([lm.Dropout(0.3), FROZEN, lm.Output(3)], False),
    "a trained layer below": ([lm.Dense(4), FROZEN, lm.Output(3)], False),
    "a head that shares the trunk": (
        [lm.Frozen(lm.Dense(4, name="a")), lm.Dense(4), lm.Shared("a"), lm.Output(3)],
        False,
    ),
}


def fitted(layers, input, data, **options):
    net = lm.Sequential(layers, input, seed=0, dtype="float64", updater=lm.Adam(0.05))
    return net, net.fit(data, epochs=4, batch_size=8, validation=0.2, **options)


def assert_same_without_cache(monkeypatch, *given, **options):
    net, history = fitted(*given, **options)
    monkeypatch.setattr(trunk, "MOST_BYTES", 0)
    plain, expected = fitted(*given, **options)
    np.testing.assert_allclose(net.params, plain.params, atol=1e-9)
    np.testing.assert_allclose(history.val_loss, expected.val_loss, atol=1e-9)


@pytest.mark.parametrize(("layers", "once"), NETWORKS.values(), ids=NETWORKS)
def test_a_trunk_runs_once_only_if_it_never_changes(layers, once, rng, monkeypatch):
    x = Counted(rng.normal(size=(60, 4)))
    data = lm.data.from_arrays(x, rng.choice(["1", "2", "5"], 60), weight=rng.random(60))
    fitted(layers, 4, data)
    assert x.reads < 70 if once else x.reads >= 4 * 60
    assert_same_without_cache(monkeypatch, layers, 4, data, class_weight="balanced")


@pytest.mark.parametrize("pooled", [True, False])
def test_series_keep_their_batches(pooled, rng, monkeypatch):
    texts = [rng.integers(9, size=rng.integers(1, 20)) for _ in range(50)]
    body = [lm.Frozen(lm.Embedding(9, 4)), lm.Frozen(lm.TransformerBlock(2, dropout=0.2))]
    layers = [*body, *([] if pooled else [lm.Dense(3)]), lm.GlobalAvgPool(), lm.Output(2)]
    data = lm.data.from_arrays(texts, rng.integers(2, size=50))
    assert trunk.behind_trunk(lm.Sequential(layers, lm.Tokens())._network, data) is not None
    assert_same_without_cache(monkeypatch, layers, lm.Tokens(), data, accumulate=2)


@pytest.mark.parametrize("head", [[], [lm.Dropout(0.2), lm.Bidirectional(lm.GRU(3))]])
def test_a_head_that_labels_each_token(head, rng, monkeypatch):
    texts = [rng.integers(9, size=rng.integers(1, 12)) for _ in range(40)]
    layers = [lm.Frozen(lm.Embedding(9, 4)), lm.Frozen(lm.TransformerBlock(2)), *head, lm.Output(3)]
    data = lm.data.from_arrays(texts, [one % 3 for one in texts])
    assert trunk.behind_trunk(lm.Sequential(layers, lm.Tokens())._network, data) is not None
    assert_same_without_cache(monkeypatch, layers, lm.Tokens(), data)
