"""A network around one layer, in float64, for comparing it with a formula."""

import numpy as np

import lamina as lm


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def around(layer, *kinds, **options):
    """The layer as node "y" of a graph, on inputs "a", "b", ..., with random parameters."""
    inputs = dict(zip("abc", kinds, strict=False))
    net = lm.Graph(inputs, {"y": (layer, *inputs)}, ["y"], dtype="float64", **options)
    net.params[:] = normal(net.params.size, seed=99) / 2
    return net


def output(net, *arrays, masks=()):
    """The prediction for one array, and optionally one mask or None, per input."""
    given = {name: mask for name, mask in zip("abc", masks, strict=False) if mask is not None}
    if len(arrays) == 1:
        return net.predict(arrays[0], mask=given.get("a"))
    return net.predict(dict(zip("abc", arrays, strict=False)), mask=given or None)


def assert_close(found, expected, tolerance=1e-10):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
