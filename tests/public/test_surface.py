import importlib
import inspect
import json

import pytest
from public.surface import SNAPSHOT, accepts_calls_to, broken, reference, surface

MODULES = (
    "activations backends.native data dl4j evaluation initializers losses memory noise sklearn"
)


def test_programs_written_for_a_release_keep_working():
    assert broken(json.loads(SNAPSHOT.read_text()), surface()) == []


def test_whatever_is_documented_is_in_the_snapshot():
    released = json.loads(SNAPSHOT.read_text())
    new = [name for name, now in surface().items() if released.get(name, "absent") != now]
    assert not new, "To keep these for ever, run: make snapshots"


@pytest.mark.parametrize("path", ["lamina", *(f"lamina.{name}" for name in MODULES.split())])
def test_whatever_is_exported_is_in_the_reference(path):
    module, documented = importlib.import_module(path), [entry.thing for entry in reference()]
    exported = {name: getattr(module, name) for name in module.__all__}
    missing = [n for n, one in exported.items() if not (one in documented or inspect.ismodule(one))]
    assert not missing, "List these in docs/reference/api"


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
