"""normalizer.bin, in both directions."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.data.normalizers import ImageScaler, MinMax, MultiNormalizer, Normalizer, Standardize
from lamina.errors import FormatError
from lamina.formats import limits
from lamina.formats.dl4j.arrays import array_bytes, next_array
from lamina.formats.dl4j.java_io import JAVA_SERIALISED, DataInput, text
from lamina.formats.dl4j.releases import ReleaseRange
from lamina.network.blueprint import Blueprint

_MAGIC = text("NORMALIZER") + struct.pack(">i", 1)
_NONE, _STANDARDIZE, _MIN_MAX = range(3)
# DL4J raises any smaller range or standard deviation to this. From M2 on, it then takes such a
# deviation for that of a constant column, and divides by 1.
_FLOOR = 1e-5
_ABOVE_FLOOR = float(np.nextafter(_FLOOR, 1))
_VGG16_MEANS = (103.939, 116.779, 123.68)

Range = tuple[float, float] | None
Statistics = tuple[NDArray[np.float64], NDArray[np.float64]]


def read_normalizer(stream: DataInput, release: ReleaseRange) -> Normalizer | None:
    """The stream's normalizer, or `None` for a Java object or a user's class."""
    start = stream.read(len(_MAGIC), "the normalizer's header")
    if start.startswith(JAVA_SERIALISED):
        return None
    if start != _MAGIC:
        raise FormatError(f"{stream.place} is not a DL4J normalizer: it starts with {start!r}.")
    kind = stream.text("the normalizer's type")
    if kind == "IMAGE_MIN_MAX":
        return ImageScaler(*(stream.number("d", "a bound") for _ in range(3)))
    if kind == "IMAGE_VGG16":
        return Standardize(mean=_VGG16_MEANS, std=(1, 1, 1))
    if kind == "MULTI_HYBRID":
        return _read_hybrid(stream, release)
    if kind == "CUSTOM":
        return None
    if kind.removeprefix("MULTI_") not in ("STANDARDIZE", "MIN_MAX"):
        raise FormatError(f"{stream.place} is damaged: no normalizer has the type {kind!r:.40}.")
    labels = stream.number("?", "a flag")
    several = kind.startswith("MULTI_")
    counts = [_next_count(stream) for _ in range(2)] if several else [1, int(labels)]
    bounds = _next_range(stream) if kind.endswith("MIN_MAX") else None
    inputs, outputs = (
        [_member(_next_pair(stream), bounds, release) for _ in range(n)] for n in counts
    )
    if several:
        return MultiNormalizer(tuple(inputs), tuple(outputs))
    if not labels:
        return inputs[0]
    statistics = {name: value for name, value in outputs[0].given().items() if _is_array(value)}
    return inputs[0].with_fields(labels=True, **{f"label_{k}": v for k, v in statistics.items()})


def _is_array(value: Any) -> bool:
    return isinstance(value, tuple)


def _next_count(stream: DataInput) -> int:
    count = int(stream.number("i", "a count"))
    limits.check_limit(stream.place, count, limits.MAX_LAYERS, "inputs or outputs")
    return count


def _next_range(stream: DataInput) -> tuple[float, float]:
    return stream.number("d", "a bound"), stream.number("d", "a bound")


def _next_pair(stream: DataInput) -> Statistics:
    first, second = next_array(stream).ravel(), next_array(stream).ravel()
    if len(first) != len(second) or not (np.isfinite(first).all() and np.isfinite(second).all()):
        raise FormatError(f"{stream.place} is damaged: its statistics are not pairs of numbers.")
    return first.astype(float), second.astype(float)


def _member(statistics: Statistics, bounds: Range, release: ReleaseRange) -> Normalizer:
    first, second = statistics
    lowest = tuple(first.tolist())
    if bounds is None:
        constant, change = second <= _FLOOR, "how a column that was constant in training is scaled"
        divisor = 1.0 if constant.any() and release.is_at_least("M2", change) else _FLOOR
        return Standardize(mean=lowest, std=tuple(np.where(constant, divisor, second).tolist()))
    return MinMax(*bounds, min=lowest, max=tuple(np.maximum(second, first + _FLOOR).tolist()))


def _read_hybrid(stream: DataInput, release: ReleaseRange) -> Normalizer:
    def statistics() -> Statistics:
        stream.number("i", "a kind of statistics")
        return _next_pair(stream)

    def strategy() -> Range:
        return _next_range(stream) if stream.number("i", "a strategy") == _MIN_MAX else None

    def numbered(take: Any) -> dict[int, Any]:
        return {stream.number("i", "an index"): take() for _ in range(_next_count(stream))}

    fitted = numbered(statistics), numbered(statistics)
    general = strategy(), strategy()
    particular = numbered(strategy), numbered(strategy)
    sides = []
    for found, default, own in zip(fitted, general, particular, strict=True):
        if not all(0 <= index < limits.MAX_LAYERS for index in found):
            raise FormatError(f"{stream.place} is damaged: it names an input that cannot exist.")
        members = {
            index: _member(pair, own.get(index, default), release) for index, pair in found.items()
        }
        sides.append(tuple(members.get(index) for index in range(max(found, default=-1) + 1)))
    return MultiNormalizer(*sides)


def normalizer_bytes(normalizer: Normalizer, blueprint: Blueprint) -> bytes:
    """The entry for a network's normalizer."""
    inputs, outputs = list(blueprint.inputs), blueprint.outputs
    spread = any(
        len(shape) > 1 and not shape.channels_first
        for shape in map(blueprint.shapes.get, inputs)
        if shape
    )
    if spread and type(normalizer) is not ImageScaler:
        raise FormatError(
            "DL4J's normalizers take their features from axis 1, and this network has them last. "
            "Export net.with_options(normalizer=None) and scale the data in Java, or declare the "
            "input with channels_first=True."
        )
    if isinstance(normalizer, MultiNormalizer):
        sides = _in_order(normalizer.inputs, inputs), _in_order(normalizer.outputs, outputs)
        return _MAGIC + text("MULTI_HYBRID") + _hybrid_bytes(sides)
    if type(normalizer) is ImageScaler:
        bounds = struct.pack(">3d", normalizer.low, normalizer.high, normalizer.max_pixel)
        return _MAGIC + text("IMAGE_MIN_MAX") + bounds
    member = _expressible(normalizer)
    head = text("MIN_MAX" if isinstance(member, MinMax) else "STANDARDIZE")
    pairs = _pair_bytes(member) + (_pair_bytes(member, "label_") if member.labels else b"")
    return _MAGIC + head + struct.pack(">?", member.labels) + _range_bytes(member) + pairs


def _expressible(normalizer: Normalizer) -> Standardize | MinMax:
    if type(normalizer) is not Standardize and type(normalizer) is not MinMax:
        raise FormatError(
            f"DL4J cannot store {type(normalizer).__name__} in this place. Export "
            "net.with_options(normalizer=None), and scale the data in Java."
        )
    if not normalizer.is_fitted:
        raise FormatError("The normalizer is not fitted yet. Fit the network, or drop it.")
    return _clear_of_floor(normalizer)


def _clear_of_floor(member: Standardize | MinMax) -> Standardize | MinMax:
    """The same scaling, with no range or deviation so small that DL4J would replace it."""
    prefixes = ("", "label_") if member.labels else ("",)
    pairs = {prefix: _start_and_width(member, prefix) for prefix in prefixes}
    narrowest = min(width.min() for _, width in pairs.values())
    if narrowest >= _FLOOR * (1 - 1e-6):
        return member
    # Stretching every range and the target range by one factor changes nothing.
    low, high = (member.low, member.high) if isinstance(member, MinMax) else (0.0, 1.0)
    bounds: dict[str, Any] = {}
    for prefix, (start, width) in pairs.items():
        bounds[f"{prefix}min"] = tuple(start.tolist())
        bounds[f"{prefix}max"] = tuple((start + width / narrowest).tolist())
    return MinMax(low, float(low + (high - low) / narrowest), labels=member.labels, **bounds)


def _start_and_width(member: Standardize | MinMax, prefix: str) -> Statistics:
    names = ("min", "max") if isinstance(member, MinMax) else ("mean", "std")
    start, second = (np.array(getattr(member, prefix + name), float) for name in names)
    width = second - start if isinstance(member, MinMax) else second
    return start, np.where(width == 0, 1.0, width)  # A constant is only shifted.


def _in_order(members: Any, names: Sequence[str]) -> dict[int, Standardize | MinMax]:
    listed = [members.get(name) for name in names] if isinstance(members, dict) else members
    return {index: _expressible(one) for index, one in enumerate(listed) if one is not None}


def _range_bytes(member: Standardize | MinMax) -> bytes:
    return struct.pack(">2d", member.low, member.high) if isinstance(member, MinMax) else b""


def _pair_bytes(member: Standardize | MinMax, prefix: str = "") -> bytes:
    start, width = _start_and_width(member, prefix)
    second = start + width if isinstance(member, MinMax) else np.maximum(width, _ABOVE_FLOOR)
    return array_bytes(start[None]) + array_bytes(second[None])


def _hybrid_bytes(sides: Sequence[dict[int, Standardize | MinMax]]) -> bytes:
    def numbered(members: dict[int, Standardize | MinMax], body: Any) -> bytes:
        kinds = {Standardize: _STANDARDIZE, MinMax: _MIN_MAX}
        items = (struct.pack(">2i", i, kinds[type(one)]) + body(one) for i, one in members.items())
        return struct.pack(">i", len(members)) + b"".join(items)

    fitted = b"".join(numbered(members, _pair_bytes) for members in sides)
    strategies = b"".join(numbered(members, _range_bytes) for members in sides)
    return fitted + struct.pack(">2i", _NONE, _NONE) + strategies
