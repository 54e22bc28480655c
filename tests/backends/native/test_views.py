import numpy as np

from lamina.backends.native.views import Storage, dense


def test_a_reshape_is_a_view_exactly_when_numpy_makes_one(rng):
    flat = np.arange(720)
    for _ in range(500):
        axes, steps = rng.permutation(4), tuple(rng.choice([1, 1, 1, 2], 4).tolist())
        array = flat.reshape(4, 6, 5, 6)[tuple(slice(None, None, step) for step in steps)]
        view = dense(Storage(), 0, (4, 6, 5, 6)).sliced((0,) * 4, steps, array.shape)
        if rng.random() < 0.5:
            array, view = array.transpose(axes), view.transposed(axes)
        first = int(rng.choice([n for n in range(1, 31) if array.size % n == 0]))
        last = int(rng.choice([n for n in range(1, 7) if array.size // first % n == 0]))
        expected = array.reshape(first, -1, last)
        found = view.reshaped(expected.shape)
        assert bool(found) == np.shares_memory(expected, flat)
        if found:
            places = np.tensordot(found.strides, np.indices(found.shape), 1)
            np.testing.assert_array_equal(places, expected)
