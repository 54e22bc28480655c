"""Entering, nesting and leaving scopes, and moving arrays between them."""

import math

import numpy as np
import pytest

import lamina as lm
from lamina import ConfigError, WorkspaceError


def where_numpy_allocates():
    return lm.workspace_of(np.empty(3))


def test_arrays_belong_to_the_innermost_scope():
    a, b = np.arange(5.0), np.full(5, 2.0)
    with lm.workspace("batch") as batch:
        with lm.workspace("scratch"):
            inner = a + b
            with batch.borrow():
                kept = a * b
            with lm.no_workspace():
                result = kept + 1
            assert where_numpy_allocates() == "scratch"
        assert where_numpy_allocates() == "batch"
    assert where_numpy_allocates() is None
    homes = [lm.workspace_of(each) for each in (a, inner, kept, result)]
    assert homes == [None, "scratch", "batch", None]
    assert result.tolist() == [1, 3, 5, 7, 9]


def test_a_workspace_can_be_entered_inside_itself(space):
    with space:
        outer = np.full(100, 1.0)
        with lm.workspace(space.name), lm.no_workspace(), space:
            inner = np.full(100, 2.0)
        assert space.is_open
        assert where_numpy_allocates() == lm.workspace_of(inner) == space.name
    assert not space.is_open
    assert (outer.sum(), inner.sum()) == (100, 200)


def test_leverage_and_detach_copy_in_and_out(space):
    source = np.asfortranarray(np.arange(6, dtype=np.int16).reshape(2, 3))
    with space, lm.workspace("inner"):
        inside = space.leverage(source)
        outside = lm.detach(inside)
        assert where_numpy_allocates() == "inner"
    assert (lm.workspace_of(inside), lm.workspace_of(outside)) == (space.name, None)
    for copy in inside, outside:
        np.testing.assert_array_equal(copy, source, strict=True)
        assert not np.shares_memory(copy, source)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::-1, 2:].T,
        lambda a: a[-1, -1:],
        lambda a: np.broadcast_to(a, (2, 8, 8)),
        lambda a: np.lib.stride_tricks.sliding_window_view(a, (2, 2)),
        lambda a: np.frombuffer(a.data),
        np.from_dlpack,
    ],
)
def test_a_view_counts_as_the_array_that_it_shows(space, view):
    outside = np.ones((8, 8))
    with space:
        assert lm.workspace_of(view(outside)) is None
        shown = view(np.ones((8, 8)))
    with space:
        np.zeros((8, 8))
    assert lm.workspace_of(shown) == space.name
    assert (shown == 1).all()


def test_odd_arrays(space):
    with space:
        np.full(1000, 7.0)  # Leaves its memory dirty.
        arrays = [np.zeros(1000), np.zeros(()), np.empty((0, 3)), np.empty(5, object)]
        assert lm.workspace_of([1, 2]) is None
    assert [lm.workspace_of(each) for each in arrays] == [space.name] * 4
    assert not any(each.any() for each in arrays)


@pytest.mark.parametrize("use", [lm.memory.Workspace.borrow, lambda w: w.leverage([1.0])])
def test_using_a_closed_workspace_lists_the_open_ones(use):
    with lm.workspace("gone") as gone:
        pass
    with pytest.raises(WorkspaceError, match=r"'gone': it is not open.*: none\."):
        use(gone)
    with (
        lm.workspace("first"),
        lm.workspace("second"),
        pytest.raises(WorkspaceError, match=r"'gone'.*: 'first', 'second'\."),
    ):
        use(gone)


def test_an_exception_leaves_no_scope_open():
    outer, inner = lm.workspace("outer"), lm.workspace("inner")
    with pytest.raises(KeyboardInterrupt), outer, inner, outer.borrow(), lm.no_workspace():
        raise KeyboardInterrupt
    assert not outer.is_open and not inner.is_open
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_an_array_too_large_for_the_machine_teaches_nothing(name):
    with lm.workspace(name) as space, pytest.raises(MemoryError):
        np.empty(1 << 60, np.uint8)
    assert space.size < 1 << 20


def test_a_generator_may_leave_its_scope_out_of_turn():
    def batches():
        with lm.workspace("generator"):
            yield

    suspended = batches()
    next(suspended)
    with lm.workspace("caller"):
        suspended.close()
        assert where_numpy_allocates() == "caller"
    assert np._core.multiarray.get_handler_name() == "default_allocator"


@pytest.mark.parametrize("limit", [-1, math.nan, "1 MB", True])
def test_a_limit_must_be_a_size(limit):
    with pytest.raises(ConfigError, match=r"limit of workspace 'batch'.*bytes"):
        lm.workspace("batch", limit=limit)


@pytest.mark.parametrize("wrong", ["", None, 1024])
def test_a_name_must_be_text(wrong):
    with pytest.raises(ConfigError, match="name must be a string"):
        lm.workspace(wrong)
