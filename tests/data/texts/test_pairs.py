"""Pairs of texts, and the contrastive loss that learns from them."""

import numpy as np
import pytest

import lamina as lm

PAIRS = [("a", "b"), ("c", "b"), ("a", "d"), ("e", "f"), ("e", "f"), ("g", "g")]


@pytest.fixture
def net():
    schema = lm.data.text(list("abcdefg"), np.arange(7.0) / 2).schema
    layers = [lm.Embedding(schema.vocabulary, 4), lm.GlobalAvgPool(), lm.LossLayer("contrastive")]
    net = lm.Sequential(layers, lm.Tokens(), seed=0, dtype="float64", updater=lm.Adam(0.05))
    net.schema = schema
    return net


def test_duplicates_and_known_partners_are_no_negatives(net):
    rows = [pair[::way] for pair in PAIRS for way in (1, -1)]
    vectors = net.predict([own for own, _ in rows])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    losses = []
    for i, (own, partner) in enumerate(rows):
        positive = negative = 0
        for j, (other, its_partner) in enumerate(rows):
            weight = np.exp(20 * vectors[i] @ vectors[j])
            if i != j and (other == partner or its_partner == own):
                positive += weight
            elif other != own and its_partner != partner:
                negative += weight
        losses.append(-np.log(positive / (positive + negative)))
    assert net.loss(lm.data.pairs(PAIRS)) == pytest.approx(np.mean(losses))
    assert net.loss(lm.data.pairs([("a", "b")] * 3)) == 0


def test_fitting_brings_partners_together(net):
    first, second = list("aceace"), list("bdfbdf")
    history = net.fit(lm.data.pairs(first, second), epochs=30, validation=0.2)
    assert len(history.val_loss) == 30
    a, b = (net.predict(texts[:3]) for texts in (first, second))
    assert (a @ (b / np.linalg.norm(b, axis=1)[:, None]).T).argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((["a"], ["b", "c"]), "2 partners"),
        ((["a", "b"],), "Pair 0"),
        (([1], [2]), "lists of texts"),
    ],
)
def test_what_is_not_pairs_is_refused(given, message):
    with pytest.raises(lm.DataError, match=message):
        lm.data.pairs(*given)
