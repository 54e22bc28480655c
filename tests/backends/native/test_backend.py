"""Plans as their callers see them: arguments, host calls, memory, precision and profiles."""

import gc
import weakref

import numpy as np
import parity
import pytest

from lamina.backends.base import WORKSPACES
from lamina.engine import ops
from lamina.engine.dims import symbol
from lamina.engine.ir import Program, Write, scope
from lamina.engine.primitives import markers, moves
from lamina.engine.primitives.elementwise import ADD, EXP, MUL, NEG
from lamina.engine.primitives.products import MATMUL
from lamina.engine.primitives.sources import read
from lamina.memory import allocation_count


def plan_of(function, size=4, **options):
    program = Program([Write("y", 0, function(read("x", 0, (size,))))])
    return parity.plan([program], ["x", "y"], **options)


def on_host(function):
    return lambda x: ADD(markers.host_call(function, [MUL(x, 2)], [x.shape], "f", "a test")[0], 1)


def run(function, *arrays):
    program, buffers, sizes = parity.trace(function, arrays)
    parity.plan([program], buffers, sizes=sizes).run(*buffers.values())
    return [buffer for name, buffer in buffers.items() if name.startswith("y")]


FOUR = np.arange(4, dtype=np.float32)


@pytest.mark.parametrize(
    "bad",
    [
        None,
        [0.0] * 4,
        FOUR[:3].copy(),
        FOUR.astype(np.float64),
        FOUR.astype(">f4"),
        np.zeros(8, np.float32)[::2],
        np.zeros(17, np.uint8)[1:].view(np.float32),
    ],
)
def test_unfit_buffers_are_refused_by_name(bad):
    with pytest.raises(ValueError, match=r"'x' must be a C-contiguous float32 array of at least 4"):
        plan_of(lambda x: MUL(x, 2)).run(bad, FOUR.copy())


def test_only_written_buffers_must_be_writable():
    plan, fixed, y = plan_of(lambda x: MUL(x, 2)), FOUR.copy(), FOUR.copy()
    fixed.flags.writeable = False
    assert plan.run(fixed, y)
    with pytest.raises(ValueError, match="'y' must be a writable"):
        plan.run(y, fixed)
    with pytest.raises(TypeError, match="one array per buffer"):
        plan.run(y)


@pytest.mark.parametrize("size", [2**50, 2**70])
def test_running_out_of_memory_gives_the_size(size):
    def function(x):
        wide = moves.broadcast(moves.reshape(x, (1, 4)), (size // 16, 4))
        return moves.reduce(wide, "max", [0])

    with pytest.raises(MemoryError, match=r"\d"):
        plan_of(function).run(FOUR, FOUR.copy())


def test_a_host_call_gets_a_copy_and_may_run_another_plan():
    inner, kept = plan_of(lambda x: NEG(moves.concat([MUL(x, 3), x], 0))), []

    def function(x):
        kept.append(x)
        both = np.empty(8, np.float32)
        inner.run(x, both)
        return [both[:4].astype(int)]

    plan, y = plan_of(on_host(function)), FOUR.copy()
    plan.run(FOUR, y)
    np.testing.assert_array_equal(y, 1 - 6 * FOUR)
    plan.run(FOUR + 5, y)
    np.testing.assert_array_equal(kept[0], 2 * FOUR)


def test_an_exception_passes_through_a_plan_which_stays_usable():
    def function(x):
        if x[0]:
            raise KeyboardInterrupt
        return [x]

    plan, y = plan_of(on_host(function)), FOUR.copy()
    with pytest.raises(KeyboardInterrupt):
        plan.run(FOUR + 1, y)
    assert plan.run(FOUR, y)
    np.testing.assert_array_equal(y, 2 * FOUR + 1)


def test_a_plan_that_its_own_host_call_refers_to_is_collected():
    def make():
        plan = plan_of(on_host(lambda x: [x, plan][:1]))
        return weakref.ref(plan)

    reference = make()
    gc.collect()
    assert reference() is None


def test_denormals_are_flushed_in_kernels_and_nowhere_else():
    tiny, seen, y = np.full(4, 1e-30, np.float32), [], FOUR.copy()
    plan_of(lambda x: MUL(x, 1e-10)).run(tiny, y)
    assert not y.any()
    plan_of(on_host(lambda x: seen.append((tiny * 1e-10).all()) or [x])).run(FOUR, y)
    assert seen == [True]
    assert (tiny * 1e-10).all()


def test_long_sums_stay_accurate():
    x = np.full((500_000, 4), 0.1, np.float32)
    found = run(lambda x: [x.sum(), x.sum(0) * 4, np.abs(x).sum()], x)
    for total in found:
        np.testing.assert_allclose(total, 200_000, rtol=1e-6)


def test_variance_survives_a_large_mean(rng):
    x = (rng.normal(size=(4000, 5)) + 1e5).astype(np.float32)
    (variance,) = run(lambda x, one: ops.batch_norm(x, one, one, 1e-5)[2], x, np.ones(5))
    np.testing.assert_allclose(variance, x.astype(float).var(0), rtol=1e-5)


def chain(depth):
    def function(x, w):
        for _ in range(depth):
            x = np.tanh(x @ w)
        return x

    return function


def test_inference_memory_does_not_grow_with_depth(rng):
    arrays = rng.normal(size=(64, 16)), rng.normal(size=(16, 16)) / 8
    shallow, deep = (parity.assert_agree(chain(depth), *arrays).memory() for depth in (3, 30))
    assert shallow == deep
    assert deep["cache"] == deep["gradients"] == 0


def test_what_the_backward_pass_reads_is_the_cache(rng):
    arrays, tensor = (rng.normal(size=(64, 16)), rng.normal(size=(16, 16)) / 8), 64 * 16 * 4
    shared = parity.assert_agree(chain(9), *arrays, gradients=[1])
    assert 8 * tensor <= shared.memory()["cache"] <= 9 * tensor
    assert shared.memory()["gradients"] <= 3 * tensor
    apart = parity.assert_agree(chain(9), *arrays, gradients=[1], unshared=frozenset(WORKSPACES))
    places = [(each.kind, each.offset) for each in apart.placements()]
    assert len(set(places)) == len(places)
    assert apart.memory()["gradients"] >= 9 * tensor  # One for each layer.


def test_normalised_convolutions_keep_one_tensor_each(rng):
    same = ops.Window((1,), (1,), ((0, 0),), (1,))

    def function(x, w, gamma):
        for _ in range(5):
            x = np.maximum(ops.batch_norm(ops.conv(x, w, same), gamma, gamma, 1e-3)[0], 0)
        return ops.conv(x, w, same)[:, 0]

    arrays = rng.normal(size=(4, 256, 8)), rng.normal(size=(8, 8, 1)), rng.normal(size=8)
    plan = parity.assert_agree(function, *arrays, dtype=np.float64, gradients=[1])
    parity.assert_no_overlap(plan)
    # The five inputs of batch norm. Their results would be five more.
    assert plan.memory()["cache"] // arrays[0].nbytes == 5
    # Each result is made again over its input, so the gradients are one tensor and the next.
    assert plan.memory()["gradients"] // arrays[0].nbytes <= 2


def test_a_max_pools_gradient_takes_the_place_of_its_input(rng):
    x, pairs = rng.normal(size=(4, 64, 21)), ops.Window((2,), (2,), ((0, 0),), (1,))
    plan = parity.assert_agree(lambda x: ops.pool(x * x, "max", pairs), x, gradients=[0])
    when = parity.kernel_names(plan).index("pool_grad")
    assert not any(each.first == when and each.size >= 4 * x.size for each in plan.placements())


def test_a_warm_plan_allocates_nothing(rng):
    arrays = rng.normal(size=(600, 64)), rng.normal(size=(64, 64))
    program, buffers, _ = parity.trace(chain(2), arrays, gradients=[0, 1])
    plan = parity.plan([program], buffers)
    plan.run(*buffers.values())
    before = allocation_count()
    for _ in range(20):
        plan.run(*buffers.values())
    assert allocation_count() == before


def test_a_profile_times_each_instruction_and_counts_its_arithmetic():
    with scope("dense"):
        product = MATMUL(read("x", 0, (symbol("batch"), 5)), read("x", 0, (5, 7)))
    with scope("activation"):
        program = Program([Write("y", 0, EXP(product))])
    plan, y = parity.plan([program], "xy", sizes={"batch": 3}), np.zeros(21, np.float32)
    timings = plan.profile(np.zeros(35, np.float32), y)
    work = [(each.scope.layer, each.kernel, each.flops) for each in timings]
    assert work == [("dense", "matmul", 2 * 3 * 5 * 7 + 21)]  # The product runs the activation.
    assert all(each.seconds > 0 for each in timings)
    assert (y == 1).all()
