"""`to_torch` needs no PyTorch, only a module's methods. tests/conformance has real modules."""

from types import SimpleNamespace

import numpy as np
import pytest
from formats.onnx_reading.onnx_text import written

import lamina as lm


class Tensor(np.ndarray):
    new_tensor, copy_ = staticmethod(np.array), lambda self, values: np.copyto(self, values)


def module_of(**shapes):
    state = {name: np.zeros(shape, np.float32).view(Tensor) for name, shape in shapes.items()}
    return SimpleNamespace(state_dict=lambda: state, named_parameters=state.items, **state)


W, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([7, 8], np.float32)


@pytest.fixture
def net(tmp_path):
    text = "(float[N, 3] x) => (float[N, 2] y) { y = Gemm<transB=1>(x, w, b) }"
    return lm.load(written(tmp_path / "net.onnx", text, w=W, b=B))


def test_weights_go_to_the_tensors_of_their_names(net):
    net.freeze().to_torch(module := module_of(b=2, w=(2, 3)))
    assert (module.w.tolist(), module.b.tolist()) == (W.tolist(), B.tolist())


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"w": (3, 2)}, r"w has shape \(3, 2\) there, but \(2, 3\) here"),
        ({}, "the module lacks .*_w"),
        ({"w": (2, 3), "more": 1}, "the network lacks more"),
    ],
)
def test_nothing_is_copied_unless_all_matches(net, shapes, message):
    with pytest.raises(lm.ConfigError, match=message):
        net.to_torch(module := module_of(b=2, **shapes))
    assert not module.b.any()


def test_what_both_have_is_copied_on_request(net):
    net.append(lm.Output(4)).to_torch(module := module_of(b=2, more=1), strict=False)
    assert module.b.tolist() == B.tolist()
