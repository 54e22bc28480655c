"""Whatever form an array comes in, it gives the answer of a plain one, and is left as it was."""

import numpy as np
import pytest

import lamina as lm

X = np.random.default_rng(0).integers(-4, 5, (6, 5, 3)).astype(np.float32)
Y = np.eye(2, dtype=np.float32)[np.arange(30).reshape(6, 5) % 2]
MASK = (np.arange(5) < np.arange(1, 7)[:, None]).astype(np.float32)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def unaligned(x):
    return np.frombuffer(bytearray(b" " + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


class Lender:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


FORMS = {
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(">f4"),
    "big-endian integers": lambda x: x.astype(">i2"),
    "half": lambda x: x.astype(np.float16),
    "long double": lambda x: x.astype(np.longdouble),
    "objects": lambda x: x.astype(object),
    "masked, with nothing hidden": np.ma.masked_array,
    "lists": lambda x: x.tolist(),
    "dlpack": Lender,
}


def network(**options):
    return lm.Sequential([lm.LSTM(4), lm.Output(2)], lm.Series(3), seed=0, **options)


def everything(net, x, y, mask):
    """Twice over, since a shape that has been met takes a shorter way."""
    calls = [
        lambda: net.predict(x),
        lambda: net.predictor()(x, mask),
        lambda: net.step(x, y),
        lambda: net.step(x, y, mask=mask),
        lambda: net.fit(x, y, batch_size=4, mask=mask).loss,
        lambda: net.backprop(x, y),
        lambda: net.evaluate(x, y, mask=mask).accuracy,
        lambda: net.stream()(x),
    ]
    return [call() for call in calls * 2]


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_an_array_changes_nothing(form):
    originals = [X.copy(), Y.copy(), MASK.copy()]
    found = everything(network(), *map(FORMS[form], originals))
    for one, expected in zip(found, everything(network(), X, Y, MASK), strict=True):
        np.testing.assert_array_equal(one, expected)
    for after, before in zip(originals, [X, Y, MASK], strict=True):
        np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_no_examples_give_no_predictions_and_cannot_be_trained_on(backend):
    net = network(backend=backend)
    assert net.predict(X[:0]).shape == net.predictor()(X[:0]).shape == (0, 5, 2)
    for train in (net.step, net.fit, net.compute_gradients, net.loss, net.evaluate):
        with pytest.raises(lm.DataError, match=r"empty|no examples"):
            train(X[:0], Y[:0])


NOT_ARRAYS = [None, 3, "text", b"bytes", {}, [[]], [None], object()]
NOT_NUMBERS = [X + 1j, X.astype("S4"), X.astype("M8[s]"), np.zeros((6, 5), "f4,f4,f4")]


@pytest.mark.parametrize("x", [*NOT_ARRAYS, *NOT_NUMBERS, X[:, :0], np.ma.masked_greater(X, 3)])
def test_what_is_not_data_is_refused(x):
    net = network()
    for call in (net.predict, net.predictor(), lambda x: net.step(x, Y), lambda x: net.fit(x, Y)):
        with pytest.raises((lm.LaminaError, FileNotFoundError)):
            call(x)
    np.testing.assert_array_equal(net.params, network().params)


def test_running_out_of_memory_gives_the_size_and_changes_nothing():
    layers = [
        lm.Dense(2),
        lm.RepeatVector(2**30),
        lm.Dense(2**12),
        lm.GlobalSumPool(),
        lm.Output(3),
    ]
    net = lm.Sequential(layers, 3, seed=0)
    before = net.params.copy()
    for rows in (4, 4000):
        with pytest.raises(MemoryError, match=r"\d+[\d,.]* ?(bytes|[GT]i?B)"):
            net.step(np.ones((rows, 3)), np.zeros(rows, int))
    np.testing.assert_array_equal(net.params, before)


def test_a_number_beyond_float32_is_named_as_an_overflow():
    with pytest.raises(lm.DataError, match=r"at \[0, 1\].*beyond 3.4e38.*float64"):
        lm.Sequential([lm.Output(2)], input=2).predict(np.array([[0, 1e300]]))
