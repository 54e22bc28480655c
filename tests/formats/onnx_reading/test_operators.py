"""Operators at free sizes, against ONNX Runtime; and a sample of the onnx package's node cases."""

import importlib
import warnings

import numpy as np
import pytest
from conformance.onnx_nodes import verdict
from formats.onnx_reading.onnx_text import assert_predicts, floats, reference, written
from onnx.backend.test.case import node

import lamina as lm


def ints(*numbers):
    return np.array(numbers)


IMAGES = {
    "same": ('y = Conv<auto_pad="SAME_LOWER", strides=[2,3]>(x, w)', {"w": (3, 4, 3, 2)}),
    "grouped": ("y = Conv<group=2, pads=[1,0,2,1], dilations=[2,1]>(x, w)", {"w": (6, 2, 2, 2)}),
    "transposed": (
        "y = ConvTranspose<strides=[2,2], pads=[1,0,1,1], output_padding=[1,0]>(x, w, b)",
        {"w": (4, 2, 3, 3), "b": (2,)},
    ),
    "transposed same": (
        'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)',
        {"w": (4, 2, 3, 3)},
    ),
    "max ceil": (
        "y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
        {},
    ),
    "average ceil": (
        "y = AveragePool<kernel_shape=[3,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1,"
        " count_include_pad=1>(x)",
        {},
    ),
    "average": ("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", {}),
    "nearest": ('y = Resize(x, "", s)', {"s": np.float32([1, 1, 2, 1.5])}),
    "linear": ('y = Resize<mode="linear">(x, "", s)', {"s": np.float32([1, 1, 2, 0.5])}),
    "corners": (
        'y = Resize<mode="cubic", axes=[2,3], coordinate_transformation_mode="align_corners">'
        '(x, "", "", s)',
        {"s": ints(5, 11)},
    ),
    "reflect": ('y = Pad<mode="reflect">(x, p)', {"p": ints(0, 0, 2, 1, 0, 0, 1, 3)}),
    "crop": (
        "y = Slice(x, a, b, c, d)",
        {"a": ints(1, -2), "b": ints(8, -99), "c": ints(2, 3), "d": ints(2, -1)},
    ),
    "halved": (
        "s = Shape(x) f = Cast<to=1>(s) h = Mul(f, k) r = Ceil(h) e = Cast<to=7>(r)"
        " y = Slice(x, a, e)",
        {"k": np.float32([1, 1, 0.5, 0.3]), "a": ints(0, 0, 0, 0)},
    ),
    "skip": (
        "p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) s = Shape(x)"
        ' u = Resize<mode="linear">(p, "", "", s) y = Concat<axis=1>(x, u)',
        {},
    ),
    "norms": (
        "i = InstanceNormalization(x, g, b) l = LRN<size=3>(i)"
        " y = BatchNormalization(l, g, b, b, v)",
        {"g": (4,), "b": (4,), "v": np.float32([1, 2, 3, 4])},
    ),
    "quantised": (
        "q = QuantizeLinear(x, s, z) c = QLinearConv<pads=[1,1,1,1]>(q, s, z, w, t, o, s, z, b)"
        " d = DequantizeLinear(c, s, z) k = DequantizeLinear<axis=0>(w, t, o) e = Conv(x, k)"
        " m = GlobalAveragePool(e) y = Add(d, m)",
        {
            "s": np.float32(0.031),
            "z": np.uint8(120),
            "b": np.int32([70, -90]),
            "t": np.float32([0.0113, 0.0217]),
            "o": np.int8([0, 0]),
            "w": np.arange(-36, 36, dtype="i1").reshape(2, 4, 3, 3),
        },
    ),
}
SERIES = {
    "lstm": (
        't = Transpose<perm=[1,0,2]>(x) "", h = LSTM<hidden_size=3, direction="bidirectional">'
        "(t, w, r, b) y = Transpose<perm=[1,0,2]>(h)",
        {"w": (2, 12, 4), "r": (2, 12, 3), "b": (2, 24)},
    ),
    "gru with lengths": (
        "m = ArgMax<axis=1, keepdims=0>(x) f = ReduceMax<keepdims=0>(m, a) p = Add(f, a)"
        " n = Cast<to=6>(p) t = Transpose<perm=[1,0,2]>(x)"
        ' s = GRU<hidden_size=3, direction="reverse", linear_before_reset=1>(t, w, r, b, n)'
        " y = Squeeze(s, a)",
        {"w": (1, 9, 4), "r": (1, 9, 3), "b": (1, 18), "a": ints(1)},
    ),
    "causal": (
        "k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) e = Shape<start=1>(s)"
        " o = ConstantOfShape<value=float[1]{-1e9}>(e) m = Trilu(o, d) a = Add(s, m) p = Softmax(a)"
        " q = Mul(p, m) r = MatMul(p, x) u = ReduceMin(q) y = Max(r, u)",
        {"d": np.int64(1)},
    ),
    "positions": (
        "n = Shape<start=1, end=2>(x) p = Slice(table, zero, n) y = Add(x, p)",
        {"table": (20, 4), "zero": ints(0)},
    ),
    "positions of the last steps": (
        "l = Slice(x, start, end, one) n = Shape<start=1, end=2>(x) p = Slice(table, zero, n)"
        " a = Add(x, p) y = Concat<axis=1>(a, l)",
        {"table": (40, 4), "zero": ints(0), "one": ints(1), "start": ints(-8), "end": ints(2**62)},
    ),
    "expanded token": (
        "n = Shape<end=1>(x) s = Concat<axis=0>(n, rest) e = Equal(s, minus) w = Where(e, one, s)"
        " t = Expand(token, w) y = Concat<axis=1>(t, x)",
        {"token": (1, 1, 4), "rest": ints(-1, -1), "minus": ints(-1), "one": ints(1)},
    ),
    "branch on size": (
        "n = Shape<start=1, end=2>(x) c = Less(n, k) y = If(c) <then_branch = a () => (float z)"
        " {z = Neg(x)}, else_branch = b () => (float z) {z = MatMul(x, w)}>",
        {"k": ints(8), "w": (4, 4)},
    ),
    "large constants": (
        "i = ArgMax<axis=2, keepdims=0>(x) a = Gather(bytes, i) b = Gather(halves, i)"
        " c = Gather(flags, i) d = Cast<to=1>(a) e = Cast<to=1>(b) y = Where(c, d, e)",
        {
            "bytes": np.arange(5000).astype("u1").reshape(4, -1),
            "halves": floats(4, 1250).astype("f2"),
            "flags": floats(4, 1250) > 0,
        },
    ),
    "top": ("y, i = TopK<axis=1>(x, k)", {"k": ints(3)}),
    "dynamically quantised": (
        "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) f = Cast<to=1>(p)"
        " y = Mul(f, s)",
        {"w": np.arange(-6, 6, dtype="i1").reshape(4, 3)},
    ),
}


@pytest.mark.parametrize("name", [*IMAGES, *SERIES])
def test_free_sizes_stay_free(name, tmp_path):
    body, initializers = (IMAGES | SERIES)[name]
    sizes, shapes = "n,4,h,w", [(2, 4, 7, 10), (3, 4, 12, 9)]
    if name in SERIES:
        sizes, shapes = "n,t,4", [(2, 7, 4), (3, 10, 4)]
    path = written(
        tmp_path / "m.onnx", f"(float[{sizes}] x) => (float[] y) {{{body}}}", **initializers
    )
    net = lm.load(path)
    for shape in shapes:
        assert_predicts(net, x := {"x": floats(*shape)}, reference(path, x))


def test_attention_by_its_definition_at_free_sizes(tmp_path):
    text = """(float[n,t,8] x, int64[n,t] p) => (float[n,t,8] y) {
        q = RotaryEmbedding<num_heads=2>(x, cos, sin, p) k = MatMul(x, w)
        y = Attention<is_causal=1, q_num_heads=2, kv_num_heads=1>(q, k, k)
    }"""
    path = written(tmp_path / "m.onnx", text, 23, cos=(9, 2), sin=(9, 2), w=(8, 4))
    net = lm.load(path)
    for batch, steps in (1, 3), (2, 7):
        x = {"x": floats(batch, steps, 8), "p": np.arange(batch * steps).reshape(batch, -1) % 9}
        assert_predicts(net, x, reference(path, x))


@pytest.mark.parametrize(
    "module", ["conv", "gemm", "gru", "lstm", "gathernd", "resize", "slice", "mod", "scan", "split"]
)
def test_a_sample_of_the_standards_own_cases(module, tmp_path):
    before = len(node._NodeTestCases)
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"{node.__name__}.{module}")
    cases = node._NodeTestCases[before:] or [c for c in node._NodeTestCases if module in c.name]
    passed = [verdict(case, tmp_path, constants=True) is None for case in cases[::2]]
    assert np.mean(passed) >= 0.5
