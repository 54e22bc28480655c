"""Weights in fewer bits, as small native files hold them.

A rounded weight is a record of its `offset` in the flat vector, its `values`, and the `factors`
that multiply them. Its arrays have their axes in the order of the flat vector.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from lamina.backends.base import zeros
from lamina.backends.quantization import quantize
from lamina.formats.tensors import from_bfloat16
from lamina.layers.operators.layer import Operator
from lamina.layers.wrappers import unwrapped
from lamina.network.blueprint import Blueprint
from lamina.network.slots import Slot
from lamina.network.unscaled import reading_unscaled

Precision = Literal["bfloat16", "int8"]

# A smaller weight would save less than its entries in the header take.
_FEWEST_ELEMENTS = 1024
# Among int8 weights, the smallest keep 16 bits, up to this share of the elements. In ResNet-18 they
# are the first layers, and would make most of the error.
_SPARED_SHARE = 0.03


def split(
    blueprint: Blueprint, params: np.ndarray, precision: Precision
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """The parameters that stay exact, end to end, and the records of the others."""
    slots, unscaled = blueprint.slots, set(reading_unscaled(blueprint))
    matrices = [
        slot
        for slot in slots
        if slot.param.role == "weight"
        and slot not in unscaled
        and slot.size >= _FEWEST_ELEMENTS
        and slot.size not in slot.param.shape
    ]
    rules, spared = {}, _SPARED_SHARE * sum(slot.size for slot in matrices)
    for slot in sorted(matrices, key=lambda slot: slot.size):
        spared -= slot.size
        rules[slot] = _as_int8 if precision == "int8" and spared < 0 else _as_bfloat16
    exact, records = [params[:0]], []
    for slot in slots:
        if slot in rules and (record := rules[slot](slot, params)):
            records.append({"offset": slot.offset, **record})
        else:
            exact.append(params[slot.span])
    return np.concatenate(exact), records


def _as_bfloat16(slot: Slot, params: np.ndarray) -> dict[str, Any] | None:
    """The upper half of each float32, rounded to the nearest, and in a tie to the even one."""
    if (weights := _in_float32(params[slot.span])) is None:
        return None
    bits = weights.view(np.uint32)
    return {"values": ((bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype(np.uint16)}


def _as_int8(slot: Slot, params: np.ndarray) -> dict[str, Any] | None:
    if (weights := _in_float32(slot.view(params))) is None:
        return None
    inputs = _input_axes(slot)
    channels = [axis for axis in range(weights.ndim) if axis not in inputs]
    moved = weights.transpose(*channels, *inputs)
    outer, inner = moved.shape[: len(channels)], moved.shape[len(channels) :]
    found = quantize(moved.reshape(int(np.prod(outer)), -1))
    if found is None or sum(array.nbytes for array in found) > weights.nbytes / 2:
        return None

    def stored(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        array = array.reshape(shape).transpose(np.argsort([*channels, *inputs]))
        return np.ascontiguousarray(array.T if slot.param.order == "F" else array)

    gains = stored(found.gains, (1,) * len(outer) + inner)
    scales = stored(found.scales, outer + (1,) * len(inner))
    return {"values": stored(found.values, moved.shape), "factors": [gains, scales]}


def _in_float32(weights: np.ndarray) -> np.ndarray | None:
    """None if some are not finite, or could overflow by rounding."""
    return (
        np.asarray(weights, np.float32) if -1e38 < weights.min() <= weights.max() < 1e38 else None
    )


def _input_axes(slot: Slot) -> tuple[int, ...]:
    """The axes along which a channel lies. In a table that is looked up, a row is a channel."""
    layer, outputs_first = unwrapped(slot.node.layer)[-1], slot.param.lookup
    if isinstance(layer, Operator):
        step = layer.steps[-1]
        outputs_first |= step.operator == "Conv" or bool(step.attributes.get("transB"))
    rank = len(slot.param.shape)
    return tuple(range(1, rank)) if outputs_first else tuple(axis % rank for axis in slot.axes)


def joined_size(exact: np.ndarray, records: Sequence[Mapping[str, Any]]) -> int:
    """The length of what `joined` gives."""
    return int(exact.size + sum(record["values"].size for record in records))


def joined(exact: np.ndarray, records: Sequence[Mapping[str, Any]], dtype: Any) -> np.ndarray:
    """The flat vector that `split` was given, but for the rounding."""
    params, filled, used = zeros(joined_size(exact, records), dtype), 0, 0
    for record in records:
        start, values = record["offset"], record["values"]
        if not 0 <= start - filled <= len(exact) - used:
            raise ValueError(f"a rounded weight cannot start at {start}")
        params[filled:start] = exact[used : used + start - filled]
        filled, used = start + values.size, used + start - filled
        weights, factors = params[start:filled].reshape(values.shape), record.get("factors", [])
        if values.dtype == np.uint16 and not factors:
            weights[...] = from_bfloat16(values)
        elif values.dtype == np.int8 and len(factors) == 2:
            with np.errstate(all="ignore"):  # Loading warns of weights that are not finite.
                np.multiply(values, factors[0], out=weights)
                weights *= factors[1]
        else:
            raise ValueError(f"a rounded weight is {values.dtype}, with {len(factors)} factors")
    params[filled:] = exact[used:]
    return params
