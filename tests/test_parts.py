import inspect
import pickle
from dataclasses import MISSING

import numpy as np
import pytest

import lamina as lm
from lamina.parts import families, fields
from lamina.validation import _fast_path, adapter

VALUES = [
    *(None, True, 0, 1, -1, 3, 0.0, 0.5, 1.0, 2.5, float("nan"), float("inf"), 10**400),
    *("", "same", "relu", "layer", "weights", "7"),
    *((), (1,), (2, 3), [2, 3], (0, 1), (1.5, 2), ("W",), ((1, 2), (0, 1)), (True, 2), {}),
]


def test_the_quick_check_gives_only_what_pydantic_would():
    classes = {cls for family in families.values() for cls in family.members.values()}
    annotations = {field.annotation for cls in classes for field in fields(cls).values()}
    passed = 0
    for annotation in annotations:
        for value in VALUES:
            try:
                found = _fast_path(annotation, value)
            except (ValueError, TypeError, OverflowError):
                continue
            if found is not MISSING:
                passed += 1
                assert repr(found) == repr(adapter(annotation).validate_python(value)), annotation
    assert passed > len(annotations)


def test_parts_are_immutable_values():
    layer = lm.Dense(np.int64(3), "relu", l2=1)
    assert layer == lm.Dense(units=3, activation=lm.activations.ReLU(), l2=1.0)
    assert layer == pickle.loads(pickle.dumps(layer)) != layer.with_fields(units=4)
    assert repr(layer) == "Dense(l2=1.0, units=3, activation=ReLU())"
    assert lm.Dense(3, None) == lm.Dense(3, "identity")
    with pytest.raises(AttributeError, match="with_fields"):
        layer.units = 4


def test_a_class_shows_its_fields_as_its_signature():
    assert str(inspect.signature(lm.Tokens)) == (
        "(length=None, *, channels_first=False, dtype=None, batch=None, size_names=())"
    )
