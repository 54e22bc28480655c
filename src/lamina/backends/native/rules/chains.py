"""Describes a fused chain to the elementwise kernel, or to a product that runs it."""

from collections.abc import Sequence
from typing import NamedTuple

from lamina.backends.native.passes.operations import Operation
from lamina.backends.native.rules.base import BoundOperation
from lamina.backends.native.views import Ints, Storage, View, dense
from lamina.engine.dims import Dim
from lamina.engine.ir import KEY


class ChainLaunch(NamedTuple):
    """The streams and entries of native/kernels/elementwise.cpp, and the work that they make."""

    streams: list[View]
    shape: Ints
    ints: dict[str, Sequence[int]]
    reals: dict[str, Sequence[float]]
    flops_per_element: int


def chain_launch(
    call: BoundOperation, chain: Operation, inputs: Sequence[View], outputs: Sequence[View]
) -> ChainLaunch:
    code, shape = chain.attrs["code"], call.bound(chain.attrs["shape"])
    key = dense(Storage(buffer=KEY), 0, (4,))
    draws = [call.bound((node.attrs["site"], node.attrs["per_row"])) for node in code.draws]
    walked = [*inputs, *(dense(key.storage, 0, shape) for _ in draws), *outputs]
    ints = {
        "roles": code.roles,
        "strides": [stride for x in walked for stride in x.broadcast(shape).strides],
        "draws": [number % 2**32 for draw in draws for number in draw],
        "temporaries": [code.temporaries],
        "steps": code.steps,
        "cuts": [],
    }
    values = [node.attrs["value"] for node in code.constants]
    constants = [call.bound((x,))[0] if isinstance(x, Dim) else x for x in values]
    streams, work = [*inputs, *[key] * len(draws), *outputs], len(chain.attrs["nodes"])
    return ChainLaunch(streams, shape, ints, {"constants": constants}, work - len(constants))
