"""The attention kernels against their composites."""

import numpy as np
import parity
import pytest

from lamina.backends import native
from lamina.engine import ops
from lamina.engine.composites.attention import attention, cached_attention, rotary_tables

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape)


def mask_of(batch, steps):
    """Padding after, padding before, holes and nothing at all, as far as the batch goes."""
    at = np.arange(steps)
    rows = [at < 0.7 * steps, at > 0.4 * steps, RNG.random(steps) < 0.6, at < 0]
    return np.array([rows[i % 4] for i in range(batch)], float)


def rotation(layout, positions, size):
    if layout is None:
        return None, None
    return rotary_tables(positions, size, 100.0, layout == "interleaved")


def attending(kv_heads, causal=False, masked=False, layout=None, keep=None):
    def function(query_mask, key_mask, q, k=None, v=None):
        masks = (query_mask, key_mask) if masked else (None, None)
        tables = [
            table
            for mask in (query_mask, key_mask)
            for table in rotation(layout, ops.arange(mask.shape[1])[None], q.shape[3])
        ]
        return attention.apply(
            *(q, k, v, *masks, *tables, keep),
            kv_heads=kv_heads,
            scale=0.3,
            causal=causal,
            interleaved=layout == "interleaved",
            draw=(5, 1000),
        )

    return function


@pytest.mark.parametrize(
    ("batch", "steps", "heads", "kv_heads", "size", "options"),
    [
        (1, 1, 1, 1, 1, {}),
        (1, 16, 12, 12, 32, {}),
        (4, 2, 2, 1, 6, {"causal": True, "masked": True, "layout": "half"}),
        (4, 37, 6, 2, 20, {"masked": True, "layout": "interleaved", "keep": 0.8}),
        (4, 150, 2, 2, 10, {"causal": True, "masked": True, "layout": "half", "keep": 0.9}),
        (1, 301, 3, 1, 72, {"causal": True, "layout": "half"}),
        (1, 260, 1, 1, 16, {"masked": True}),
    ],
)
def test_one_tensor_of_queries_keys_and_values(batch, steps, heads, kv_heads, size, options, trial):
    mask, qkv = mask_of(batch, steps), normal(batch, steps, heads + 2 * kv_heads, size)
    plan = trial.check(attending(kv_heads, **options), mask, mask, qkv, gradients=[2])
    assert set(parity.kernel_names(plan)) <= {"attention", "attention_grad", "elementwise"}


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 500), (3, 9), (70, 200), (90, 5), (0, 4)])
def test_queries_and_keys_of_other_lengths(queries, keys, causal, trial):
    masks = mask_of(4, queries)[[1, 2, 0, 0]], mask_of(4, keys)
    arrays = normal(4, queries, 2, 12), normal(4, keys, 2, 12), normal(4, keys, 2, 5)
    trial.check(attending(2, causal, True, "half"), *masks, *arrays, gradients=[2, 3, 4])


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_share_the_queries_of_one_head(trial, threads):
    mask, qkv = mask_of(1, 400), normal(1, 400, 4, 16)
    function = attending(1, causal=True, masked=True, keep=0.9)
    trial.check(function, mask, mask, qkv, gradients=[2], threads=threads)


def test_masked_steps_are_never_read(trial):
    mask, qkv = mask_of(4, 20), normal(4, 20, 3, 8)
    qkv[mask == 0] = np.nan
    trial.check(attending(1, masked=True), mask, mask, qkv, gradients=[2])


def test_scores_far_apart(trial):
    mask, qkv = np.ones((1, 200)), normal(1, 200, 3, 4)
    qkv[:, :, 1] *= np.arange(200)[:, None]
    # In float32 the rounding of such scores is too much for the gradient.
    gradients = [2] if trial.dtype is np.float64 else []
    trial.check(attending(1, causal=True), mask, mask, qkv, gradients=gradients)


@pytest.mark.parametrize(
    ("batch", "steps", "heads", "kv_heads", "size"),
    [(4, 1, 2, 2, 16), (4, 1, 6, 2, 10), (4, 2, 1, 1, 6), (4, 9, 4, 2, 20), (1, 100, 2, 1, 8)],
)
def test_cached_keys_and_values(batch, steps, heads, kv_heads, size, trial):
    def function(qkv, mask, lengths, keys, values):
        tables = rotation("half", lengths + ops.arange(steps), size) * 2
        y, *cache = cached_attention.apply(
            *(qkv, None, None, mask, mask, *tables, lengths, keys, values),
            kv_heads=kv_heads,
            scale=0.3,
            interleaved=False,
        )
        used = ops.arange(400) < lengths + mask.sum(axis=1, keepdims=True)
        return [y, *(np.where(used[:, None, :, None], x, 0) for x in cache)]

    lengths = np.array([[400 - steps], [17], [0], [5]])[:batch]
    cache = normal(2, batch, kv_heads, 400, size)
    cache = np.where((np.arange(400) < lengths)[:, None, :, None], cache, np.nan)
    qkv = normal(batch, steps, heads + 2 * kv_heads, size)
    trial.check(function, qkv, mask_of(batch, steps), lengths, *cache)


def results(function, *arrays, **settings):
    program, buffers, sizes = parity.trace(function, arrays, gradients=[2])
    parity.plan([program], buffers, sizes=sizes, **settings).run(*buffers.values())
    return [array for name, array in buffers.items() if name.startswith("y")]


def test_results_repeat_bit_for_bit():
    mask, qkv = mask_of(1, 500), normal(1, 500, 3, 16)
    native.set_threads(3)
    runs = [results(attending(1, True, True, keep=0.9), mask, mask, qkv) for _ in range(4)]
    assert all(map(np.array_equal, runs[0] * 3, [y for run in runs[1:] for y in run]))


@pytest.mark.skipif(not native.has_bfloat16(), reason="the processor lacks it")
@pytest.mark.parametrize(("steps", "size"), [(21, 6), (150, 32), (301, 70)])
def test_bfloat16_rounds_both_passes(steps, size):
    mask, qkv = mask_of(4, steps), normal(4, steps, 4, size) / 2
    arguments = attending(1, True, True, "half"), mask, mask, qkv
    for found, exact in zip(
        results(*arguments, precision="bfloat16"), results(*arguments), strict=True
    ):
        # A factor is off by at most 2 ** -9 of itself, and each result has passed through a few.
        assert 2**-12 < np.linalg.norm(found - exact) / np.linalg.norm(exact) < 2**-7
