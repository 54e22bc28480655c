"""All of the onnx package's node cases: each passes or is refused, and none is wrong."""

import os
import warnings

import pytest
from conformance.onnx_nodes import verdict
from onnx.backend.test.loader import load_model_tests

pytestmark = pytest.mark.skipif(
    not os.environ.get("LAMINA_ORACLES"), reason="it takes a minute: run `make conformance`"
)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


@pytest.mark.parametrize(("constants", "least"), [(False, 1300), (True, 1550)])
def test_each_passes_or_is_refused(cases, constants, least, tmp_path):
    passed, wrong = 0, []
    for case in cases:
        try:
            passed += verdict(case, tmp_path, constants) is None
        except AssertionError:
            wrong.append(case.name)
    assert wrong == []
    assert passed >= least
