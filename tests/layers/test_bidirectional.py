"""A layer that reads a series backwards, against the same layer on the reversed series."""

import numpy as np
import pytest

import lamina as lm

MASK = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]])


@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    "layer",
    [lm.GRU(3), lm.GRU(3, masked_state="reset"), lm.LSTM(3, peepholes=True), lm.SimpleRNN(3)],
    ids=repr,
)
def test_the_second_half_reads_the_reversed_series(layer, last, mask):
    inner, random = lm.LastTimeStep(layer) if last else layer, np.random.default_rng(0)
    both, one = (lm.Sequential([x], lm.Series(2)) for x in (lm.Bidirectional(inner), inner))
    both.params = random.normal(size=both.params.size)
    one.params = both.params[one.params.size :]
    x = random.normal(size=(4, 4, 2))
    expected = one.predict(x[:, ::-1], mask=None if mask is None else mask[:, ::-1])
    found = both.predict(x, mask=mask)[..., 3:]
    np.testing.assert_allclose(found, expected if last else expected[:, ::-1], atol=1e-6)


@pytest.mark.parametrize("layer", [lm.GRU(9), lm.LSTM(9, peepholes=True)], ids=repr)
def test_a_padded_stack_trains_as_on_the_numpy_backend(layer):
    layers = [lm.Dense(5, "tanh"), lm.Bidirectional(layer), layer, lm.Output(3)]
    fast, plain = (
        lm.Sequential(layers, lm.Series(2), seed=0, dtype="float64", updater="sgd", backend=name)
        for name in ("native", "numpy")
    )
    random = np.random.default_rng(0)
    for mask in (MASK, 1 - MASK):
        x = np.where(mask[..., None], random.normal(size=(4, 4, 2)), np.nan)
        for net in (fast, plain):
            net.step(x, MASK, mask=mask)
        np.testing.assert_allclose(fast.gradients, plain.gradients, atol=1e-12)
