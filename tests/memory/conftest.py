import pytest

import lamina as lm


@pytest.fixture
def name(request):
    """A name that no other test has used, so its workspace has learnt nothing."""
    return request.node.nodeid


@pytest.fixture(params=["first pass", "warmed up"])
def space(request, name):
    """A workspace whose arrays all spill, and one that holds them in its own memory."""
    space = lm.workspace(name)
    if request.param == "warmed up":
        with space:
            space.leverage(bytearray(1 << 20))
    return space
