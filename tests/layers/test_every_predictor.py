"""Every layer, through a predictor's packed weights, rounded sizes and chunks."""

import pickle

import numpy as np
import pytest
from layers.harness import all_cases

from lamina.execution.compiler import compiler_of

# These layers move values from one example to another.
ACROSS_EXAMPLES = ("stack", "reshape batch", "fold time", "space to batch")


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_a_predictor_gives_what_the_network_does(case):
    net, x = case.build(), case.inputs()
    predictor = net.predictor()
    np.testing.assert_allclose(predictor(x), net.predict(x), atol=1e-9)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(predictor))(x), predictor(x))
    if case.name.startswith(ACROSS_EXAMPLES):
        return
    x = case.inputs(batch=11)
    expected = net.predict(x)
    compiler_of(predictor._network).calls.capacity = 2
    np.testing.assert_allclose(predictor(x), expected, atol=1e-9)
    chunked = net.predictor()
    chunked._network.backend.chunk_elements = 0
    np.testing.assert_allclose(chunked(x), expected, atol=1e-9)
