"""Every layer, through finite differences, the backends, masks and the native file."""

import numpy as np
import pytest
from layers.harness import all_cases, has_loss

import lamina as lm
from lamina.layers.topology import upstream

CASES = all_cases()
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def arrays(x):
    return list(x.values()) if isinstance(x, dict) else [x]


def gradients(net, case, x, mask=None, epsilon=None):
    """The scalar that a training pass differentiates, its gradients, and those of the inputs."""
    if has_loss(net):
        y = case.labels(net, case.inputs())
        net.compute_gradients(x, y, mask=mask)
        return lambda: net.loss(x, y, mask=mask, training=True), net.gradients.copy(), None
    if epsilon is None:
        epsilon = np.random.default_rng(5).normal(size=net.predict(x, mask=mask).shape)
    of_x = net.backprop(x, epsilon, mask=mask)

    def scalar():
        return (net.predict(x, training=True, mask=mask) * epsilon).sum()

    return scalar, net.gradients.copy(), of_x


def slope(scalar, array, direction, step=1e-6):
    kept = array.copy()
    array[...] = kept + step * direction
    above = scalar()
    array[...] = kept - step * direction
    below = scalar()
    array[...] = kept
    return (above - below) / (2 * step)


def test_every_layer_has_a_case():
    def classes(layer):
        return {type(layer)}.union(*map(classes, layer.children()))

    covered = set().union(*(classes(view.layer) for case in CASES for view in case.build()))
    assert set(lm.Layer.members.values()) - covered == set()


@pytest.mark.parametrize("case", [c for c in CASES if c.differentiable], ids=lambda c: c.name)
def test_gradients_match_finite_differences(case, rng):
    net, x = case.build(), case.inputs()
    scalar, found, of_x = gradients(net, case, x)
    for slot in net._network.blueprint.slots:
        if slot.param.frozen or slot.is_statistic or slot.param.pretrain_only:
            assert not found[slot.span].any()
            continue
        for direction in rng.normal(size=(2, slot.size)):
            expected = slope(scalar, net.params[slot.span], direction)
            assert found[slot.span] @ direction == pytest.approx(expected, 1e-5, 1e-7), (
                slot.full_key
            )
    for array, gradient in zip(arrays(x), arrays(of_x), strict=True) if of_x is not None else ():
        if array.dtype.kind == "f" and (array != array.round()).any():
            direction = rng.normal(size=array.shape)
            expected = slope(scalar, array, direction)
            assert (gradient * direction).sum() == pytest.approx(expected, 1e-5, 1e-7)


@every_case
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-4)])
def test_native_agrees_with_numpy(case, dtype, tolerance):
    native, oracle, x = case.build(dtype=dtype), case.build(backend="numpy"), case.inputs()
    close = {"rtol": tolerance, "atol": tolerance}
    assert native.predict(x).dtype == dtype
    np.testing.assert_allclose(native.predict(x), oracle.predict(x), **close)
    np.testing.assert_allclose(native.predictor()(x), oracle.predict(x), **close)
    np.testing.assert_allclose(
        gradients(native, case, x)[1], gradients(oracle, case, x)[1], **close
    )


@every_case
def test_survives_saving(case, tmp_path):
    net, x = case.build(), case.inputs()
    net.save(tmp_path / "net.lamina")
    loaded = lm.load(tmp_path / "net.lamina")
    assert [view.layer for view in loaded] == [view.layer for view in net]
    np.testing.assert_array_equal(loaded.predict(x, training=True), net.predict(x, training=True))


def series_inputs(net):
    blueprint = net._network.blueprint
    used = upstream(blueprint.nodes, blueprint.outputs)
    return {
        n: blueprint.shapes[n] for n in blueprint.inputs if n in used and blueprint.shapes[n].series
    }


every_series_case = pytest.mark.parametrize(
    "case", [c for c in CASES if series_inputs(c.build(backend="numpy"))], ids=lambda c: c.name
)


@every_series_case
def test_what_is_masked_changes_nothing(case):
    net, x = case.build(), case.inputs()
    clean = x if isinstance(x, dict) else {"input": x}
    dirty, masks = dict(clean), {}
    for name, shape in series_inputs(net).items():
        dirty[name] = clean[name].astype(float)
        steps = np.moveaxis(dirty[name], shape.time_axis, 1)
        masks[name] = np.ones(steps.shape[:2])
        masks[name][0, -2:] = masks[name][1, 0] = masks[name][2, 1] = 0
        steps[masks[name] == 0] = np.nan
    expected = net.predict(clean, mask=masks)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(net.predict(dirty, mask=masks), expected)
    np.testing.assert_array_equal(
        gradients(net, case, dirty, masks)[1], gradients(net, case, clean, masks)[1]
    )


@every_series_case
def test_padding_before_gives_what_padding_after_gives(case):
    if not case.masked or isinstance(case.layers, lm.ReshapeBatch):
        pytest.skip("It treats padding as data, as DL4J does.")
    net, x = case.build(), case.inputs(free=6)
    after = x if isinstance(x, dict) else {"input": x}
    before, masks_after, masks_before, padding = dict(after), {}, {}, [1, 2, 0, 1]

    def rolled(array, axis):
        return np.stack([np.roll(row, n, axis - 1) for row, n in zip(array, padding, strict=True)])

    for name, shape in series_inputs(net).items():
        length = after[name].shape[shape.time_axis]
        masks_after[name] = np.arange(length) < length - np.array(padding)[:, None]
        masks_before[name] = rolled(masks_after[name], 1)
        before[name] = rolled(after[name], shape.time_axis)
    expected, found = net.predict(after, mask=masks_after), net.predict(before, mask=masks_before)
    shape = net._network.blueprint.shapes[net._network.blueprint.outputs[0]]
    if shape.series:
        expected, found = (np.moveaxis(y, shape.time_axis, 1) for y in (expected, found))
    elif len(found) != len(padding):  # Each step became a row.
        expected, found = (y.reshape(-1, len(padding), *y.shape[1:]) for y in (expected, found))
        expected, found = expected.swapaxes(0, 1), found.swapaxes(0, 1)
    else:
        expected, found = expected[:, None], found[:, None]
    # The steps that hold a result are the same, and in the same order.
    for rows in zip(found, expected, strict=True):
        steps = [row[row.reshape(len(row), -1).any(axis=1)] for row in rows]
        np.testing.assert_allclose(*steps, atol=1e-12)


@pytest.mark.parametrize(
    "case",
    [
        c
        for c in CASES
        if c.masked and isinstance(c.input, lm.Series | lm.Tokens) and not c.input.length
    ],
    ids=lambda c: c.name,
)
def test_padding_changes_nothing(case):
    net, x = case.build(), case.inputs()
    axis = case.input.shape.time_axis
    padded = np.concatenate([x, np.flip(x, axis)], axis)
    mask = np.broadcast_to(
        np.arange(2 * x.shape[axis]) < x.shape[axis], (len(x), 2 * x.shape[axis])
    )
    expected = net.predict(x)
    found = net.predict(padded, mask=mask)[tuple(map(slice, expected.shape))]
    np.testing.assert_allclose(found, expected, atol=1e-12)
