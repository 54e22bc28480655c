import os
import zlib
from typing import NamedTuple

import numpy as np
import parity
import pytest

from lamina.backends import native


@pytest.fixture(autouse=True)
def default_processor():
    yield
    native.set_threads(None)
    native.set_instruction_set(None)


class Trial(NamedTuple):
    """Generated cases for one instruction set and dtype, each on 1 to 3 threads."""

    dtype: type
    random: np.random.Generator

    def size(self, most=40, least=0):
        """Often one of the smallest, and seldom a whole number of vectors."""
        return int(self.random.integers(least, most + 1 if self.random.random() < 0.8 else 3))

    def shape(self, rank, most=12, least=0):
        return tuple(self.size(most, least) for _ in range(rank))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def normal(self, *shape):
        return self.random.normal(size=shape)

    def check(self, function, *arrays, gradients=(), threads=None):
        native.set_threads(threads or self.pick(1, 2, 3))
        plan = parity.assert_agree(function, *arrays, dtype=self.dtype, gradients=gradients)
        parity.assert_no_overlap(plan)
        return plan


@pytest.fixture(
    params=[(name, dtype) for name in native.instruction_sets() for dtype in parity.TOLERANCE],
    ids=lambda param: f"{param[0]}-{param[1].__name__}",
)
def trial(request):
    name, dtype = request.param
    native.set_instruction_set(name)
    seed = zlib.crc32(request.node.name.encode()), int(os.environ.get("LAMINA_TEST_SEED", 0))
    return Trial(dtype, np.random.default_rng(seed))
