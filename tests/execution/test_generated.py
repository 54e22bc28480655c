"""Random graphs from the whole catalogue: the native backend agrees with NumPy, in sound memory.

LAMINA_GENERATED=20000 runs that many, and LAMINA_GENERATED=500:520 those seeds.
"""

import math
import os
import random
import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from layers.harness import all_cases
from members import members
from parity import assert_no_overlap

import lamina as lm
from lamina.backends.native.backend import NativeBackend
from lamina.layers.topology import upstream
from lamina.network.blueprint import Blueprint
from lamina.network.options import Options
from lamina.parts import fields

SEEDS = range(*map(int, os.environ.get("LAMINA_GENERATED", "200").split(":")))
UPDATERS = sorted(members(lm.Updater), key=str)
SIZES = [1, 2, 3, 5, 8, 9, 17]
SMOOTH = ["identity", "tanh", "sigmoid", "softsign", "swish", "softmax", "elu", "relu", "relu"]


def catalogue():
    """Each case's layers, with the number of inputs that each reads, by class."""
    found = {}
    for case in all_cases():
        for node in case.build(backend="numpy")._network.blueprint.nodes:
            found.setdefault(type(node.layer), []).append((node.layer, len(node.sources)))
    return list(found.values())


CATALOGUE = catalogue()


def some_input(choose):
    a, b, c = (choose.choice(SIZES) for _ in range(3))
    first = {"channels_first": choose.random() < 0.3}
    return choose.choice(
        [
            lm.Vector(a),
            lm.Series(a, **first),
            lm.Series(a, b + 2, **first),
            lm.Image(a + 3, b + 3, c, **first),
            lm.Image(None, None, c, **first),
            lm.Volume(4, a + 2, 5, min(c, 5), **first),
            lm.Series(lm.Image(4, 5, min(c, 3), **first)),
            lm.Tokens(),
        ]
    )


def some_layer(choose):
    layer, count = choose.choice(choose.choice(CATALOGUE))
    changes = {
        "units": choose.choice(SIZES),
        "filters": choose.choice(SIZES),
        "activation": choose.choice(SMOOTH),
        "input_dropout": choose.choice([None, None, 0.2]),
        "name": None,
    }
    layer = layer.with_fields(**{k: v for k, v in changes.items() if k in fields(type(layer))})
    while choose.random() < 0.25:
        layer = choose.choice([lm.Frozen, lm.TimeDistributed, lm.Bidirectional, lm.LastTimeStep])(
            layer
        )
    return layer, count


def some_graph(choose):
    """Layers are tried at random places, and kept if the network accepts them there."""
    inputs = {f"x{i}": some_input(choose) for i in range(choose.choice([1, 1, 2]))}
    nodes, wanted = {}, choose.randint(1, 6)
    while len(nodes) < wanted:
        name, known = f"n{len(nodes)}", [*inputs, *nodes]
        try:
            layer, count = some_layer(choose)
            sources = [
                known[-1] if choose.random() < 0.6 else choose.choice(known) for _ in range(count)
            ]
            tried = Blueprint(inputs, nodes | {name: (layer, *sources)}, [name], Options())
        except (lm.ConfigError, lm.ShapeError):
            continue
        widest = max(math.prod(size or 12 for size in shape) for shape in tried.shapes.values())
        if max(tried.size, widest) < 20000:
            nodes[name] = (layer, *sources)
    used = upstream(tried.nodes, [name])
    return inputs, nodes, [name, *(one for one in nodes if one not in used)]


def some_data(inputs, rng):
    batch, free, x, masks = rng.choice([1, 2, 4, 6, 18]), rng.choice([6, 7, 8, 12]), {}, {}
    for name, given in inputs.items():
        shape = (batch, *(free if size is None else size for size in given.shape.outside))
        x[name] = (
            rng.integers(3, size=shape) if isinstance(given, lm.Tokens) else rng.normal(size=shape)
        )
        if given.shape.series and rng.random() < 0.5:
            masks[name] = rng.random((batch, shape[given.shape.time_axis])) < 0.7
    return x, masks or None


def built(graph, options):
    """No parameter is 0: batch norm would turn a constant into zeros, where many layers jump."""
    net = lm.Graph(*graph, **options)
    net.params += 0.05 + 0.02 * np.sin(np.arange(len(net.params)))
    return net


def named(result, net):
    return result if isinstance(result, dict) else dict.fromkeys(net.outputs, result)


def results(net, x, mask):
    """Predictions; the gradients of a training pass; and the parameters after its update."""
    outputs = named(net.predict(x, mask=mask), net)
    epsilon = {name: np.cos(np.arange(y.size)).reshape(y.shape) for name, y in outputs.items()}
    of_inputs = net.backprop(x, epsilon, mask=mask)
    found = [
        *outputs.values(),
        *named(net.predictor()(x, mask), net).values(),
        net.gradients.copy(),
    ]
    found += of_inputs.values() if isinstance(of_inputs, dict) else [of_inputs]
    # The same gradients on both sides, since Adam makes a full step of a rounding error.
    net.gradients = np.sin(np.arange(len(net.params)))
    net.apply_gradients()
    return [*found, net.params]


def stepped(graph, x, mask, loss, options):
    """The loss and the parameters after whole steps, with an output layer on the last node."""
    inputs, nodes, (last, *_) = graph
    head = {"head": (lm.Output(3, loss=loss), last)}
    net = built((inputs, nodes | head, "head"), options | {"updater": lm.Nesterovs(1e-3)})
    y = net.predict(x, mask=mask)
    y = 0.3 + 0.2 * np.cos(np.arange(y.size)).reshape(y.shape)
    return [np.array([net.step(x, y, mask=mask) for _ in range(2)]), net.params]


def compare(seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    graph = some_graph(choose)
    x, mask = some_data(graph[0], rng)
    options = {
        "seed": seed,
        "dtype": "float64",
        "updater": choose.choice(UPDATERS)(),
        "l2": choose.choice([None, 0.1]),
    }
    loss = choose.choice([None, "cross_entropy", "binary_cross_entropy", "mse"])

    def outcome(**more):
        if loss and seed % 2:
            return stepped(graph, x, mask, loss, options | more)
        return results(built(graph, options | more), x, mask)

    try:
        expected = outcome(backend="numpy")
    except (lm.ConfigError, lm.ShapeError, lm.DataError, lm.DivergedError) as refusal:
        with pytest.raises(type(refusal)):
            outcome()
        return False
    with plans_checked():
        found = outcome(cache=choose.choice(["all", "none"]))
    for one, wanted in zip(found, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(one, wanted, 0, 1e-8 * scale, err_msg=f"seed {seed}: {graph}")
    return True


@contextmanager
def plans_checked():
    build, checked = NativeBackend.plan, []

    def plan(*arguments):
        checked.append(build(*arguments))
        assert_no_overlap(checked[-1])
        return checked[-1]

    with mock.patch.object(NativeBackend, "plan", plan):
        yield
    assert checked


@pytest.mark.parametrize("start", range(0, len(SEEDS), 20))
def test_native_agrees_with_numpy(start):
    seeds = SEEDS[start : start + 20]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*backprop=False")
        compared = [compare(seed) for seed in seeds]
    assert sum(compared) >= len(seeds) // 2
