import json

import pytest
from public.surface import SNAPSHOT, accepts_calls_to, broken, surface


def test_programs_written_for_a_release_keep_working():
    assert broken(json.loads(SNAPSHOT.read_text()), surface()) == []


def test_whatever_is_offered_is_in_the_snapshot():
    released = json.loads(SNAPSHOT.read_text())
    new = [name for name, now in surface().items() if released.get(name, "absent") != now]
    assert not new, "To keep these for ever, run: python tests/public/surface.py"


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("x y=1 * z=2", True),
        ("x y=1 w=0 * z=2 v=3", True),
        ("x y=1 z=2", True),
        ("x w=0 y=1 * z=2", False),
        ("x * y=1 z=2", False),
        ("x y=2 * z=2", False),
        ("x y=1 * z=3", False),
        ("a y=1 * z=2", False),
        ("x y=1", False),
        ("x y=1 * z=2 v", False),
    ],
)
def test_what_counts_as_a_break(new, kept):
    assert accepts_calls_to(new.split(), ["x", "y=1", "*", "z=2"]) == kept
