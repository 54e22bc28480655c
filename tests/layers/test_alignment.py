"""Padding before a series, in whole networks: outputs, labels, gradients and stored behaviour."""

import numpy as np
import pytest

import lamina as lm

LENGTH, LENGTHS = 12, np.array([12, 7, 8, 5])
AFTER = np.arange(LENGTH) < LENGTHS[:, None]
OPTIONS = {"seed": 1, "dtype": "float64"}


def moved(array):
    """Each row with its padding in front."""
    scale = array.shape[1] / LENGTH
    shifts = ((LENGTH - LENGTHS) * scale).astype(int)
    return np.stack([np.roll(row, n, 0) for row, n in zip(array, shifts, strict=True)])


@pytest.fixture
def x(rng):
    return rng.normal(size=(4, LENGTH, 2)) * AFTER[..., None]


def chain(*layers, **options):
    return lambda: lm.Sequential(list(layers), lm.Series(2), **OPTIONS, **options)


def u_net():
    nodes = {
        "wide": (lm.Conv1D(3, 3, padding="same"), "x"),
        "down": (lm.MaxPool1D(2), "wide"),
        "up": (lm.Upsampling1D(2), "down"),
        "skip": (lm.Add(), "wide", "up"),
        "out": (lm.Output(3), "skip"),
    }
    return lm.Graph({"x": lm.Series(2, LENGTH)}, nodes, ["out"], **OPTIONS)


PER_STEP = {
    "positions": chain(lm.PositionEmbedding(LENGTH), lm.Output(3)),
    "u-net": u_net,
    "upsampled": chain(lm.PositionEmbedding(LENGTH), lm.Upsampling1D(2), lm.Output(3)),
    "wrapped": chain(lm.Frozen([lm.PositionEmbedding(LENGTH)]), lm.TimeDistributed(lm.Output(3))),
    "nested output": chain(lm.PositionEmbedding(LENGTH), [lm.Dense(2), lm.Output(3)]),
    "both ways": chain(lm.Bidirectional(lm.PositionEmbedding(LENGTH)), lm.Output(3)),
    "dropout": chain(lm.Dropout(0.5), lm.GRU(2), lm.Output(3)),
    "masked twice": chain(lm.Masking(), lm.PositionEmbedding(LENGTH), lm.Output(3)),
}


@pytest.mark.parametrize("build", PER_STEP.values(), ids=PER_STEP)
def test_outputs_and_labels_stay_with_their_steps(build, x, rng):
    net = build()
    expected = net.predict(x, mask=AFTER)
    np.testing.assert_allclose(net.predict(moved(x), mask=moved(AFTER)), moved(expected))
    y = rng.integers(3, size=expected.shape[:2])
    net.compute_gradients(x, y, mask=AFTER)
    other = build()
    other.compute_gradients(moved(x), moved(y), mask=moved(AFTER))
    np.testing.assert_allclose(other.gradients, net.gradients, atol=1e-12)


POOLED = {
    "pool": lm.MaxPool1D(2),
    "causal": lm.Conv1D(2, 3, 2, "causal"),
    "same": lm.Conv1D(2, 5, 3, "same"),
    "both ways": lm.Bidirectional(lm.Conv1D(2, 3, 2)),
}


@pytest.mark.parametrize("layer", POOLED.values(), ids=POOLED)
def test_a_mask_found_in_the_data_gives_each_series_own_result(layer, x):
    net = chain(lm.Masking(), layer, lm.GlobalSumPool())()
    alone = np.concatenate([net.predict(row[None, :n]) for row, n in zip(x, LENGTHS, strict=True)])
    for padded in (x, moved(x), np.pad(x, [(0, 0), (1, 2), (0, 0)])):
        np.testing.assert_allclose(net.predict(padded), alone, atol=1e-12)


def test_a_strided_series_still_ends_at_the_last_step(x):
    y = chain(lm.MaxPool1D(2))().predict(moved(x), mask=moved(AFTER))
    np.testing.assert_array_equal(y[1, 3:], x[1, :6].reshape(3, 2, 2).max(axis=1))
    assert not y[1, :3].any()


def test_joined_series_meet_at_the_steps_where_they_were_given(x, rng):
    inputs = dict.fromkeys("abc", lm.Series(2))
    net = lm.Graph(inputs, {"sum": (lm.Add(), *"abc")}, ["sum"], **OPTIONS)
    late = np.broadcast_to(np.arange(LENGTH) >= 2, AFTER.shape)
    b, c = rng.normal(size=(2, *x.shape))
    found = net.predict({"a": moved(x), "b": b, "c": c}, mask={"a": moved(AFTER), "b": late})
    present = (late | moved(AFTER))[..., None]
    np.testing.assert_allclose(found, (moved(x) + b * late[..., None] + c) * present)


def test_without_alignment_a_step_keeps_its_place(x, tmp_path):
    chain(lm.PositionEmbedding(LENGTH), align_series=False)().save(tmp_path / "net.lamina")
    net = lm.load(tmp_path / "net.lamina")
    expected = (moved(x) + net.params.reshape(LENGTH, 2)) * moved(AFTER)[..., None]
    np.testing.assert_allclose(net.predict(moved(x), mask=moved(AFTER)), expected)


@pytest.mark.parametrize("first", [[], [lm.Masking()]], ids=["given", "found"])
def test_truncation_cuts_from_the_first_present_step(first, x, rng):
    build, y = chain(*first, lm.GRU(2), lm.Output(3), truncate=5), rng.integers(3, size=AFTER.shape)
    after, before = build(), build()
    after.step(x, y, mask=None if first else AFTER)
    before.step(moved(x), moved(y), mask=None if first else moved(AFTER))
    np.testing.assert_allclose(before.params, after.params, atol=1e-12)


def test_an_onnx_export_aligns_too(x, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    net = lm.Sequential([lm.MaxPool1D(2), lm.GlobalSumPool()], lm.Series(2))
    net.export(tmp_path / "net.onnx", masks=True)
    given = {"input": moved(x).astype("f"), "input_mask": moved(AFTER).astype("f")}
    (found,) = runtime.InferenceSession(tmp_path / "net.onnx").run(None, given)
    np.testing.assert_allclose(found, net.predict(x, mask=AFTER), atol=1e-6)


def joined(*layers):
    nodes = {"all": (lm.Merge(axis=1), *"aba"), "out": (list(layers), "all")}
    return lm.Graph(dict.fromkeys("ab", lm.Series(2)), nodes, "out", **OPTIONS)


@pytest.mark.parametrize("padded", [np.asarray, moved], ids=["after", "before"])
def test_series_joined_along_time_have_no_gap_between_them(padded, x, rng):
    given, mask = {"a": padded(x), "b": x[::-1]}, {"a": padded(AFTER), "b": AFTER[::-1]}
    present = np.hstack([mask[name] for name in "aba"])
    rows = np.hstack([given[name] for name in "aba"])
    series = [row[kept] for row, kept in zip(rows, present, strict=True)]

    pooled = lm.MaxPool1D(2), lm.GlobalSumPool()
    found = joined(*pooled).predict(given, mask=mask)
    np.testing.assert_allclose(found, chain(*pooled)().predict(series))

    net = joined(lm.Conv1D(3, 3, padding="same"), lm.PositionEmbedding(40), lm.Output(2))
    alone = chain(lm.Conv1D(3, 3, padding="same"), lm.PositionEmbedding(40), lm.Output(2))()
    alone.params = net.params
    expected = np.concatenate([alone.predict(one[None])[0] for one in series])
    np.testing.assert_allclose(net.predict(given, mask=mask)[present], expected)

    y = rng.integers(2, size=present.shape)
    net.compute_gradients(given, y, mask=mask)
    alone.compute_gradients(series, [row[kept] for row, kept in zip(y, present, strict=True)])
    np.testing.assert_allclose(net.gradients, alone.gradients, atol=1e-12)
