"""Attention and its gradient. Queries, keys and values are read and written through strides."""

from collections.abc import Sequence

from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.views import Storage, View, dense
from lamina.engine.composites.attention import attention, cached_attention
from lamina.engine.composites.biased_attention import biased_attention
from lamina.engine.ir import KEY

# The masks and rotary tables end here in every list of operands.
_SHARED = 9


@lowers(attention)
def forward(call: BoundOperation, *inputs: View | None) -> list[View | None]:
    y, log_sums = call.results()
    outputs = [y or call.builder.temporary(call.shapes[0]), log_sums]
    _launch(call, "attention", inputs[: _SHARED + 1], outputs, outputs, {}, 1)
    return outputs


@lowers(biased_attention)
def biased(call: BoundOperation, q: View, k: View, v: View, bias: View) -> View:
    y, bias = call.result(), call.builder.contiguous(bias)
    operands = [q, k, v, *[None] * (_SHARED - 2)]
    entries = {"bias_period": [bias.shape[0]], "bias_heads": [bias.shape[1]]}
    _launch(call, "attention", operands, [y, None, bias], [y], entries, 1)
    return y


@lowers(attention.backward)
def backward(call: BoundOperation, *inputs: View | None) -> list[View | None]:
    operands, builder = inputs[: _SHARED + 1], call.builder
    outputs = [x and builder.temporary(x.shape) for x in operands[:3]]
    gradients = _separate(call, outputs)
    own = [*call.contiguous(*inputs[_SHARED + 1 :]), *gradients]
    entries = {"gradient_strides": _strides(gradients)}
    _launch(call, "attention_grad", operands, own, gradients, entries, 2.5)
    return outputs + [x and builder.constant(0).broadcast(x.shape) for x in operands[3:]]


@lowers(cached_attention)
def cached(call: BoundOperation, *inputs: View | None) -> list[View | None]:
    """The kernel copies the old cache only if it is not given the same memory for the new one."""
    lengths, *old = call.contiguous(*inputs[_SHARED:])
    outputs: list[View | None] = [call.builder.temporary(shape) for shape in call.shapes]
    entries = {"capacity": [call.shapes[1][2]], "causal": [1]}
    own = [outputs[0], None, lengths, *old, *outputs[1:]]
    _launch(call, "attention", [*inputs[:_SHARED], None], own, outputs, entries, 1)
    return outputs


def _separate(call: BoundOperation, given: Sequence[View | None]) -> list[View]:
    """The queries, keys and values, each contiguous along its last axis."""
    views = [x if x.strides[3] == 1 else call.builder.contiguous(x) for x in given if x]
    if len(views) == 3:
        return views
    (joined,), kv_heads = views, call.attrs["kv_heads"]
    batch, steps, all_heads, size = joined.shape
    heads = all_heads - 2 * kv_heads
    return [
        joined.sliced((0, 0, first, 0), (1, 1, 1, 1), (batch, steps, count, size))
        for first, count in ((0, heads), (heads, kv_heads), (heads + kv_heads, kv_heads))
    ]


def _strides(views: Sequence[View]) -> list[int]:
    return [stride for x in views for stride in x.strides[:3]]


def _launch(
    call: BoundOperation,
    kernel: str,
    inputs: Sequence[View | None],
    own: Sequence[View | None],
    outputs: Sequence[View | None],
    entries: dict[str, list[int]],
    passes: float,
) -> None:
    """`inputs` are the operands of `attention`, and `passes` the work over its forward pass's."""
    q, k, v = _separate(call, inputs[:3])
    *masks, query_cos, query_sin, key_cos, key_sin, keep = call.contiguous(*inputs[3:])
    (batch, queries, heads, size), (_, keys, kv_heads, value_size) = q.shape, v.shape
    ints = {
        "shape": [batch, queries, keys, heads, kv_heads, size, value_size],
        "strides": _strides([q, k, v]),
        "rotations": [x.strides[0] if x and x.shape[0] > 1 else 0 for x in (query_cos, key_cos)],
        "draw": [number % 2**32 for number in call.bound(call.attrs.get("draw", (0, 0)))],
        "dropout": [int(keep is not None)],
        **call.flags("causal", "interleaved"),
        **call.precision(),
        **entries,
    }
    key = keep and dense(Storage(buffer=KEY), 0, (4,))
    operands = [q, k, v, *masks, query_cos, query_sin, key_cos, key_sin, keep, key, *own]
    diagonal = min(queries, keys)
    scores = queries * keys
    if ints["causal"][0]:
        scores = diagonal * (diagonal + 1) // 2 + (queries - diagonal) * keys
    flops = passes * 2 * batch * heads * scores * (size + value_size)
    call.launch(kernel, operands, outputs, ints, {"scale": [call.attrs["scale"]]}, flops)
