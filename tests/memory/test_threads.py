"""Workspaces among threads, asyncio tasks and forked processes."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lamina as lm
from lamina import WorkspaceError


def on_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_each_thread_has_its_own_workspace(space):
    with space:
        other = on_a_new_thread(lambda: lm.workspace(space.name))
        assert other is not space and lm.workspace(space.name) is space
        assert (other.is_open, other.size) == (False, 0)
        for use in space.borrow, space.__enter__:
            with pytest.raises(WorkspaceError, match="belongs to another thread"):
                on_a_new_thread(use)


def test_a_context_copied_to_another_thread_uses_the_heap(space):
    def work():
        with lm.workspace("its own"):
            own = np.ones(100)
        return np.ones(100), own

    async def main():
        with space:
            return await asyncio.to_thread(work)

    assert [lm.workspace_of(each) for each in asyncio.run(main())] == [None, "its own"]


def test_a_task_that_outlives_the_scope_uses_the_heap(space):
    async def work():
        return np.ones(100)

    async def main():
        with space:
            task = asyncio.create_task(work())
        return await task

    assert lm.workspace_of(asyncio.run(main())) is None


def test_tasks_that_take_turns_keep_their_own_scopes():
    async def work(name):
        with lm.workspace(name):
            await asyncio.sleep(0)
            inside = np.ones(3)
        await asyncio.sleep(0)
        return lm.workspace_of(inside), lm.workspace_of(np.ones(3))

    async def main():
        return await asyncio.gather(work("a"), work("b"), work("a"))

    assert asyncio.run(main()) == [("a", None), ("b", None), ("a", None)]


def test_arrays_are_resized_and_freed_on_other_threads(space):
    def consume(array):
        array.resize(5000, refcheck=False)
        return array.sum()

    with ThreadPoolExecutor(3) as pool:
        sums = []
        for value in range(300):
            with space:
                sums.append(pool.submit(consume, np.full(1000, value)))
    assert [each.result() for each in sums] == [1000 * value for value in range(300)]
    assert space.used == 0


@pytest.mark.parametrize("passes", [1, 3])
def test_an_array_outlives_its_thread(passes):
    def work():
        for _ in range(passes):
            with lm.workspace("gone"):
                array = np.arange(100_000) * 2
        return array

    arrays = [on_a_new_thread(work) for _ in range(5)]
    for array in arrays:
        assert lm.workspace_of(array) == "gone"
        array.resize(100_001, refcheck=False)
        np.testing.assert_array_equal(array[:-1], np.arange(0, 200_000, 2))


FORK = """
import os, threading
import numpy as np
import lamina as lm
from lamina.errors import ConfigError, WorkspaceError

def churn():
    while True:
        with lm.workspace("other"):
            np.sort(np.ones(10_000), kind="stable")

threading.Thread(target=churn, daemon=True).start()
for _ in range(20):
    with lm.workspace("batch"):
        array = np.ones(1000)
        if os.fork() == 0:
            array += np.ones(1000)
            os._exit(0 if array.sum() == 2000 and lm.workspace_of(array + 1) == "batch" else 1)
        assert os.wait()[1] == 0 and array.sum() == 1000
"""


@pytest.mark.posix
def test_a_forked_child_gets_a_working_copy_and_the_process_exits_cleanly():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORK], check=True, timeout=60)
