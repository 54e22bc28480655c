"""How a workspace learns its size, spills, and uses memory again."""

import math
import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

import lamina as lm
from lamina.memory import allocation_count

MB = 1 << 20


def array_of(size, value=1):
    return np.full(size, value, np.uint8)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def test_the_first_pass_teaches_the_size(name):
    space = lm.workspace(name)
    before = allocation_count()
    with space:
        array_of(MB) + array_of(MB)
    assert space.spilled >= 2 * MB
    assert allocation_count() > before
    assert 2 * MB <= space.size <= 5 * MB

    before, addresses = allocation_count(), set()
    for _ in range(100):
        with space:
            addresses.add((array_of(MB) + array_of(MB)).ctypes.data)
    assert (allocation_count(), space.spilled, space.used) == (before, 0, 0)
    assert [address % 64 for address in addresses] == [0]


def test_a_larger_pass_spills_once(name):
    spilled = []
    for size in MB, MB, 8 * MB, 8 * MB, MB:
        with lm.workspace(name) as space:
            assert lm.workspace_of(array_of(size)) == name
        spilled.append(space.spilled >= size)
    assert spilled == [True, False, True, False, False]


def test_a_cap_holds_and_the_rest_spills(name):
    for _ in range(3):
        with lm.workspace(name, limit=2.5 * MB) as space:
            arrays = [array_of(MB, value) for value in range(4)]
            assert [int(each.mean()) for each in arrays] == [0, 1, 2, 3]
            assert {lm.workspace_of(each) for each in arrays} == {name}
            del arrays
    assert (space.size, space.spilled) == (2.5 * MB, 2 * MB)


def test_a_cap_stays_until_it_is_changed(name):
    def size_after_a_pass(limit):
        with lm.workspace(name, limit) as space:
            array_of(2 * MB)
        return space.size

    assert size_after_a_pass(MB) == size_after_a_pass(None) == MB
    assert size_after_a_pass(math.inf) >= 2 * MB
    assert size_after_a_pass(0) == 0


def test_named_arrays_outlive_each_pass_and_cost_no_allocation(name):
    def run(passes):
        previous = array_of(MB, 0)
        for count in range(1, passes):
            with lm.workspace(name):
                ones = array_of(MB)
                current = previous + ones
            assert (previous == count - 1).all()
            previous = current
            yield allocation_count()

    counts = list(run(50))
    assert counts[-1] == counts[1]
    assert lm.workspace(name).size <= 8 * MB


def test_a_long_loop_in_one_scope_uses_its_memory_again(name):
    with lm.workspace(name) as space:
        for _ in range(200):
            array_of(MB)
    assert space.size <= 2 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("growth", [0, 40_000], ids=["steady", "growing"])
def test_small_results_that_are_kept_hold_only_their_own_memory(name, growth):
    results, before = [], resident_bytes()
    for count in range(200):
        with lm.workspace(name):
            results.append(array_of(2 * MB + count * growth, count)[:10].copy())
    assert resident_bytes() - before < 16 * MB + 400 * growth
    assert [each.tolist() for each in results] == [[count] * 10 for count in range(200)]


def test_resizing_keeps_the_contents(space):
    with space:
        array = np.arange(10.0)
        array.resize(1000, refcheck=False)
        assert lm.workspace_of(array) == space.name
        assert np.fromiter((i for i in range(5000)), int).sum() == 5000 * 4999 // 2
    for size in 1_000_000, 20:
        array.resize(size, refcheck=False)
    assert array.tolist() == [*range(10), *[0] * 10]
    assert space.used == 0


@pytest.mark.parametrize("limit", [None, 50_000])
def test_arrays_that_come_and_go_at_random_never_overlap(name, limit):
    random, alive = np.random.default_rng(0), {}
    for _ in range(40):
        sizes = (2 ** random.uniform(0, 15, 100)).astype(int).tolist()
        slots = random.integers(1, 60, 100).tolist()
        with lm.workspace(name, limit) as space:
            for slot, size in zip(slots, sizes, strict=True):
                if slot in alive and size % 3 == 0:
                    alive[slot].resize(size, refcheck=False)
                    alive[slot][alive[slot] == 0] = slot
                else:
                    alive[slot] = array_of(size, slot)
        assert all((alive[slot] == slot).all() for slot in alive)
    alive.clear()
    with space:
        np.empty(space.size - 64, np.uint8)  # Fits only if every gap has merged again.
    assert (space.used, space.spilled) == (0, 0)
