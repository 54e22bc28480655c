import importlib

import pytest

import lamina as lm


@pytest.mark.parametrize("name", ["activations", "initializers", "losses", "noise"])
def test_a_documented_submodule_can_be_imported_from(name):
    assert importlib.import_module(f"lamina.{name}") is getattr(lm, name)
