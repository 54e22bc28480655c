"""How a network's normalizer applies to each input and output, before and after an edit."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lamina.data.dataset import Dataset
from lamina.data.normalizers import MultiNormalizer, Normalizer, Scaling, Standardize
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import within
from lamina.network.blueprint import Blueprint
from lamina.network.inputs import Tokens
from lamina.nn.losses import Loss


def scaling_of(blueprint: Blueprint, name: str, width: Any) -> Scaling | None:
    """How that input, or that output's labels, of `width` channels, is scaled."""
    normalizer = blueprint.options.normalizer
    if normalizer is None or isinstance(blueprint.inputs.get(name), Tokens):
        return None
    if not normalizer.is_fitted:
        raise ConfigError(
            f"The normalizer {normalizer} is not fitted yet. Call fit, or give the network "
            "normalizer.fitted(x)."
        )
    if name in blueprint.inputs:
        scaling = normalizer.input_scaling(name, list(blueprint.inputs).index(name))
    elif name in blueprint.heads and blueprint.heads[name].kind == "classes":
        return None
    else:
        scaling = normalizer.label_scaling(name, blueprint.outputs.index(name))
    if scaling is None or len(scaling.subtract) in (1, width):
        return scaling
    shape = blueprint.shapes[name]
    if None in shape or len(scaling.subtract) != math.prod(shape):
        raise ShapeError(
            f"The normalizer was fitted to {len(scaling.subtract)} features, but {name!r} has "
            f"{width}. Fit it again, or remove it with normalizer=None."
        )
    # It was fitted to flattened images.
    arrays = np.broadcast_arrays(scaling.subtract, scaling.multiply, scaling.add)
    return Scaling(*(shape.to_inside(a.reshape(1, *shape.outside))[0] for a in arrays))


def label_kind(blueprint: Blueprint, name: str) -> str | None:
    """That of the output's head, or "amounts" for a relative loss. None if it has no loss."""
    if name not in blueprint.heads:
        return None
    losses = (getattr(one, "loss", None) for one in within(blueprint.by_name[name].layer))
    relative = any(isinstance(loss, Loss) and loss.relative for loss in losses)
    return "amounts" if relative else blueprint.heads[name].kind


def fitted(normalizer: Normalizer, blueprint: Blueprint, data: Dataset) -> Normalizer:
    """The normalizer with the data's statistics, scaling labels only as their losses allow."""
    first = any(given.shape.channels_first for given in blueprint.inputs.values())
    normalizer = normalizer.fitted(data, channels_first=first)
    for index, name in enumerate(blueprint.outputs):
        if (kind := label_kind(blueprint, name)) == "amounts":
            normalizer = normalizer.with_unshifted_labels(name, index)
        elif kind == "flags":
            normalizer = _not_standardizing(normalizer, name, index)
    return normalizer


def _not_standardizing(normalizer: Normalizer, name: str, index: int) -> Normalizer:
    """Standardised labels would leave the range of a sigmoid. `MinMax` brings them into it."""
    if not isinstance(normalizer, MultiNormalizer):
        return _of_inputs(normalizer) if isinstance(normalizer, Standardize) else normalizer
    members: Any = normalizer.outputs
    named = isinstance(members, dict)
    kept = {
        key: None if key in (name, index) and isinstance(one, Standardize) else one
        for key, one in (members.items() if named else enumerate(members))
    }
    return normalizer.with_fields(outputs=kept if named else tuple(kept.values()))


def inherited(before: Blueprint, after: Blueprint, heirs: Mapping[str, str]) -> Normalizer | None:
    """What still fits of the normalizer. `heirs` names the old output that a new one goes on as."""
    normalizer = after.options.normalizer
    if normalizer is None or normalizer is not before.options.normalizer:
        return normalizer
    if isinstance(normalizer, MultiNormalizer):
        return MultiNormalizer(
            _members(normalizer.inputs, before.inputs, {name: name for name in after.inputs}),
            _members(normalizer.outputs, before.outputs, {n: heirs.get(n) for n in after.outputs}),
        )
    if len(heirs) == len(after.outputs):
        return normalizer
    return _of_inputs(normalizer)


def _of_inputs(normalizer: Normalizer) -> Normalizer:
    given = normalizer.given().items()
    return type(normalizer)(**{k: v for k, v in given if not k.startswith("label")})


def _members(members: Any, names: Iterable[str], heirs: Mapping[str, str | None]) -> Any:
    """The members that the heirs take over, by name or in order as they were."""
    named = members if isinstance(members, dict) else dict(zip(names, members, strict=False))
    kept = {new: named[old] for new, old in heirs.items() if old in named}
    if isinstance(members, dict):
        return kept
    return tuple(map(kept.get, heirs)) if kept else ()
