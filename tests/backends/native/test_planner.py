import itertools

from lamina.backends.native.planner import ALIGNMENT, Placement, place, place_and_lend


def test_tensors_that_live_together_never_overlap(rng):
    for _ in range(30):
        placements = [
            Placement(str(rng.integers(2)), int(rng.integers(1, 999)), first, first + length)
            for first, length in rng.integers(20, size=(60, 2)).tolist()
        ]
        owners, others = ([p for p in placements if p.kind == kind] for kind in "01")
        sizes = {"0": place_and_lend(owners, others)}
        assert {p.kind for p in others} == {"0", "1"}
        sizes |= place(p for p in others if p.kind == "1")
        assert all(p.offset % ALIGNMENT == 0 for p in placements)
        assert all(p.offset + p.size <= sizes[p.kind] for p in placements)
        for a, b in itertools.combinations(placements, 2):
            if a.kind == b.kind and a.first <= b.last and b.first <= a.last:
                assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


def test_a_chain_needs_two_tensors_unless_its_kind_is_unshared():
    placements = [Placement(kind, 128, i, i + 1) for i in range(50) for kind in "ab"]
    assert place(placements, unshared={"b"}) == {"a": 2 * 128, "b": 50 * 128}


def test_neighbouring_holes_join_and_the_last_one_grows():
    small = [Placement("a", 64, 0, last) for last in (0, 2, 1)]
    assert place([*small, Placement("a", 256, 3, 3)]) == {"a": 256}


def test_only_memory_that_is_idle_for_a_whole_lifetime_is_lent():
    owners = [Placement("a", 128, 0, 9), Placement("a", 256, 4, 5)]
    early, beside, across = (Placement("b", *x) for x in [(192, 0, 3), (64, 1, 2), (64, 3, 4)])
    too_large = Placement("b", 320, 6, 9)
    assert place_and_lend(owners, [beside, across, early, too_large]) == 384
    assert [(p.kind, p.offset) for p in (early, beside)] == [("a", 128), ("a", 320)]
    assert across.kind == too_large.kind == "b"
