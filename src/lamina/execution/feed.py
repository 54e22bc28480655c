"""A batch as the named, checked arrays that a program reads."""

import weakref
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lamina.data.batch import Batch
from lamina.data.conversion import cast, to_numbers
from lamina.errors import ConfigError, DataError, ShapeError, suggest
from lamina.layers.embedding import starts_with_embedding
from lamina.layers.signal import ExampleShape
from lamina.network.blueprint import Blueprint, Head
from lamina.network.inputs import Tokens
from lamina.network.offsets import NO_OFFSETS, offsets_of


class Field(NamedTuple):
    """One array of a batch.

    Attributes:
        role: "x", "mask", "y", "classes" (labels as indices), "label_mask", "weight", and so on.
        name: The input or output that it belongs to.
        rank: For a label mask, its number of axes, which decides what it masks.
    """

    role: str
    name: str = ""
    rank: int = 0

    @property
    def buffer(self) -> str:
        return f"{self.role}:{self.name}"

    def title(self, blueprint: Blueprint) -> str:
        """What users call it."""
        role = "y" if self.role == "classes" else self.role
        among = blueprint.inputs if role in ("x", "mask") else blueprint.outputs
        return f"{role}[{self.name!r}]" if self.name and len(among) > 1 else role


Feed: TypeAlias = dict[Field, Any]


class Activations(dict[str, np.ndarray]):
    """In a batch's `x`: the channels-last outputs of some layers, in place of all before them.

    Those of free length have the same steps, which the batch's `mask` marks.
    """


def prepared(array: Any, dtype: Any, title: str) -> Any:
    """C-contiguous, aligned and of `dtype`, as backends need."""
    array = cast(np.asarray(to_numbers(array, title)), dtype)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


_index_inputs = weakref.WeakKeyDictionary[Blueprint, list[str]]()


def index_inputs(blueprint: Blueprint) -> list[str]:
    """The inputs that are declared as tokens, or that an embedding reads."""
    if (known := _index_inputs.get(blueprint)) is not None:
        return known
    read = {
        name
        for node in blueprint.nodes
        if starts_with_embedding(node.layer)
        for name in node.source_names
    }
    found = [name for name, x in blueprint.inputs.items() if isinstance(x, Tokens) or name in read]
    return _index_inputs.setdefault(blueprint, found)


def _dtype_for(blueprint: Blueprint, field: Field, array: Any) -> Any:
    """The network's float, or int64 for inputs and classes that it could round."""
    if field.role not in ("x", "classes") or array.itemsize < 4:
        return blueprint.options.dtype
    if array.dtype.kind != "f":
        return (
            np.int64
            if array.dtype != np.uint64 or array.max(initial=0) < 2**63
            else blueprint.options.dtype
        )
    if (
        not np.can_cast(array.dtype, blueprint.options.dtype)
        and (field.role == "classes" or field.name in index_inputs(blueprint))
        and 2**24 <= np.abs(array).max(initial=0) < 2**53
        and (array == np.floor(array)).all()
    ):
        return np.int64
    return blueprint.options.dtype


def converts_by_type(feed: Feed, *arrays: np.ndarray) -> bool:
    """Whether any arrays of these dtypes would be converted as the feed's were."""
    pairs = zip(arrays, feed.values(), strict=False)
    return all(fed.dtype.kind == "f" or np.can_cast(x.dtype, fed.dtype) for x, fed in pairs)


def feed_of(
    blueprint: Blueprint,
    batch: Batch,
    labelled: bool = False,
    piece: bool = False,
    normalize: bool = True,
    measured: bool = False,
) -> Feed:
    """The batch's inputs, masks and weights and, if `labelled`, its labels.

    Args:
        piece: Whether it is a piece of a series, which may have any length.
        normalize: Whether the program scales the data, and so needs its offsets removed.
        measured: Whether to add what rounding takes from labels that are quantities, for metrics.
    """
    if labelled and blueprint.unbatched:
        raise ConfigError(
            "The imported graph's inputs and outputs share no batch axis, so it only predicts. "
            "Export the model with the batch as the first axis of each."
        )
    feed: Feed = {}
    offsets = offsets_of(blueprint) if normalize else NO_OFFSETS

    def put(field: Field, array: Any) -> Any:
        if field.role in ("x", "y") and field.name in offsets:
            array = offsets.removed(field.name, array)
        feed[field] = prepared(array, _dtype_for(blueprint, field, array), field.title(blueprint))
        return feed[field]

    if type(batch.x) is Activations:
        feed |= {Field("activation", name): array for name, array in batch.x.items()}
        if batch.mask is not None:
            put(Field("mask"), batch.mask)
    else:
        for name, array in by_name(batch.x, blueprint.inputs, "x", "input").items():
            x = to_numbers(array, Field("x", name).title(blueprint))
            put(Field("x", name), _shaped_input(blueprint, name, x, piece))
    if batch.mask is not None and type(batch.x) is not Activations:
        for name, array in _masks(blueprint, batch.mask).items():
            mask = put(Field("mask", name), array)
            # Most batches have no padding before a series. Their programs do not look for any.
            aligns = blueprint.options.align_series and not piece
            if aligns and mask.ndim == 2 and np.count_nonzero(mask[:, :1]) < len(mask):
                put(Field("padded_before", name), ~mask[:, :1].any(axis=1))
    if batch.weight is not None:
        put(Field("weight"), batch.weight)
    if labelled:
        for name, array in _labels(blueprint, batch.y).items():
            field, array = _label_field(blueprint, name, to_numbers(array, "y"))
            rounded = put(field, array)
            is_quantity = blueprint.heads[name].kind == "values"
            if measured and is_quantity and not np.can_cast(array.dtype, rounded.dtype):
                with np.errstate(invalid="ignore"):
                    put(Field("rounding", name), array - offsets.outputs.get(name, 0) - rounded)
        if batch.label_mask is not None:
            for name, array in _label_masks(blueprint, batch.label_mask).items():
                mask = _squeezed(blueprint.heads[name], to_numbers(array, "label_mask"))
                put(Field("label_mask", name, mask.ndim), mask)
    return feed


def as_one_example(blueprint: Blueprint, x: Any) -> dict[str, np.ndarray]:
    """The whole arrays of a network that has no batch axis, as a batch of one."""
    arrays = {}
    for name, array in by_name(x, blueprint.inputs, "x", "input").items():
        title, wanted = Field("x", name).title(blueprint), blueprint.shapes[name]
        arrays[name] = np.asarray(to_numbers(array, title))[None]
        if not _fits(shape := arrays[name].shape[1:], wanted):
            sizes = ", ".join("any" if size is None else str(size) for size in wanted)
            raise ShapeError(f"{title} has shape {shape}, but the network takes ({sizes}).")
    return arrays


def rows_of(feed: Feed) -> int:
    return len(next(iter(feed.values())))


def by_name(given: Any, names: Collection[str], title: str, kind: str) -> dict[str, Any]:
    """`given` as a dict with exactly these keys. With one name it may be a lone array."""
    if not isinstance(given, Mapping):
        if len(names) != 1:
            raise DataError(f"{title} must be a dict with an array for each {kind}: {list(names)}.")
        return dict.fromkeys(names, given)
    _check_known(given, names, title, kind)
    if missing := [name for name in names if given.get(name) is None]:
        raise DataError(f"{title} lacks the {kind} {', '.join(map(repr, missing))}.")
    return {name: given[name] for name in names}


def _check_known(given: Mapping[str, Any], names: Collection[str], title: str, kind: str) -> None:
    for name in given:
        if name not in names:
            raise DataError(
                f"{title} has {name!r}, which is not a known {kind}. {suggest(name, names)}"
            )


def sizes_of(blueprint: Blueprint, feed: Feed) -> dict[str, int]:
    """The batch size, and each free size as `<input>.<channels-last axis>`.

    The length of a piece of a series, streamed or truncated, is free even if the series' is not.
    "capacity" is the room in a stream's caches, and "steps" the length of `Activations`.
    """
    sizes = {"batch": rows_of(feed)}
    if (only := 1 if blueprint.unbatched else blueprint.batch) not in (None, sizes["batch"]):
        raise ShapeError(
            f"The imported graph works only for a batch of {only}, not {sizes['batch']}. Use "
            f"batch_size={only}, or export the model with a free batch axis."
        )
    for (role, name, _), array in feed.items():
        if role == "x":
            shape = blueprint.shapes[name]
            inside = shape.to_inside(array).shape[1:]
            sizes |= {f"{name}.{i}": size for i, size in enumerate(inside) if size != shape[i]}
        elif role == "activation" and None in blueprint.shapes[name]:
            sizes["steps"] = array.shape[1]
        elif role == "cache":
            sizes["capacity"] = array.shape[2]
    return sizes


def described(shape: ExampleShape) -> str:
    sizes = ["any" if size is None else str(size) for size in shape.outside]
    return f"({', '.join(['batch', *sizes])})"


def _fits(sizes: tuple[int, ...], wanted: tuple[Any, ...]) -> bool:
    return len(sizes) == len(wanted) and all(
        w in (None, s) for s, w in zip(sizes, wanted, strict=True)
    )


def _shaped_input(blueprint: Blueprint, name: str, x: Any, piece: bool) -> Any:
    declared, shape = blueprint.inputs[name], blueprint.shapes[name]
    if piece and shape.series:
        shape = ExampleShape((None, *shape[1:]), True, shape.channels_first)
    title, wanted = Field("x", name).title(blueprint), shape.outside
    if _fits(x.shape[1:], wanted):
        if 0 in x.shape[1:]:
            raise ShapeError(f"{title} has shape {x.shape}: its examples are empty.")
        return x
    if x.ndim == 1 and wanted == (1,):
        return x[:, None]
    if getattr(declared, "accepts_flat", False) and None not in shape:
        if x.shape[1:] == (shape.features,):
            return x.reshape(len(x), *wanted)
    elif isinstance(declared, Tokens) and shape.channels_first and _fits(x.shape[1:], (1, *wanted)):
        return x[:, 0]
    reader = next(
        (node.label for node in blueprint.nodes if name in node.source_names), "the network"
    )
    if _fits(x.shape, wanted):
        hint = "For one example, add a batch axis: x[None]."
    elif x.ndim > 2 and _fits((*x.shape[2:], x.shape[1]), wanted):
        hint = "Its channels seem to be first: move them, or declare channels_first=True."
    else:
        hint = f"Reshape it, or declare another input than {declared}."
    raise ShapeError(f"{title} has shape {x.shape}, but {reader} takes {described(shape)}. {hint}")


def _masks(blueprint: Blueprint, mask: Any) -> dict[str, Any]:
    series = [name for name in blueprint.inputs if blueprint.shapes[name].series]
    if not series:
        raise DataError("A mask marks the steps of a series, and no input is an lm.Series.")
    return _optional(mask, series, "mask", "series input")


def _label_masks(blueprint: Blueprint, mask: Any) -> dict[str, Any]:
    heads = [name for name, head in blueprint.heads.items() if head.labels is not None]
    series = [name for name in heads if blueprint.shapes[name].series]
    return _optional(
        mask, heads if isinstance(mask, Mapping) else series or heads, "label_mask", "output"
    )


def _optional(given: Any, names: Collection[str], title: str, kind: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    _check_known(given, names, title, kind)
    return {name: given[name] for name in names if given.get(name) is not None}


def _labels(blueprint: Blueprint, y: Any) -> dict[str, Any]:
    if not blueprint.heads:
        last = blueprint.by_name[blueprint.outputs[-1]].label
        hint = " To train it without labels, use pretrain." if blueprint.pretrainable else ""
        raise ConfigError(
            f"The network has no loss: it ends with {last}. End it with lm.Output, or compute the "
            f"loss yourself and call backprop.{hint}"
        )
    heads = [name for name, head in blueprint.heads.items() if head.labels is not None]
    if y is None and heads:
        raise DataError("The labels y are missing.")
    return by_name(y, heads, "y", "output with a loss") if heads else {}


def _label_field(blueprint: Blueprint, name: str, y: Any) -> tuple[Field, Any]:
    """Labels are shaped like the output; or they lack its last axis, and are then classes."""
    labels, kind = blueprint.heads[name]
    assert labels is not None
    dense, axis = Field("y", name), labels.channel_axis
    if _fits(y.shape[1:], labels.outside):
        return dense, y
    narrow = y.ndim == len(labels) + 1 and y.shape[axis] == 1
    squeezed = np.squeeze(y, axis) if narrow else y
    if y.ndim and _fits(squeezed.shape[1:], labels[:-1]):
        if labels[-1] == 1:
            return dense, np.expand_dims(squeezed, axis)
        if kind != "values":
            return Field("classes", name), squeezed
    indices = described(ExampleShape(labels[:-1])).replace("(batch)", "(batch,)")
    also = "" if kind == "values" or labels[-1] == 1 else f", or class indices of shape {indices}"
    hint = ""
    if labels.series and y.ndim <= len(labels):
        hint = (
            " For one label per series, put lm.GlobalAvgPool() before the output, or wrap the last "
            "recurrent layer in lm.LastTimeStep."
        )
    raise ShapeError(
        f"{dense.title(blueprint)} has shape {y.shape}, but {blueprint.by_name[name].label} needs "
        f"labels of shape {described(labels)}{also}.{hint}"
    )


def _squeezed(head: Head, mask: Any) -> Any:
    """A mask shaped like the labels with one channel is a mask of their rows."""
    assert head.labels is not None
    if mask.ndim == len(head.labels) + 1 and mask.shape[head.labels.channel_axis] == 1:
        return np.squeeze(mask, head.labels.channel_axis)
    if not 1 <= mask.ndim <= len(head.labels) + 1:
        raise ShapeError(
            f"label_mask has shape {mask.shape}, but the labels are {described(head.labels)}."
        )
    return mask
