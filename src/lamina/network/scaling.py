"""How a network's normalizer applies to each input and output, before and after an edit."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lamina.data.normalizers import MultiNormalizer, Normalizer, Scaling
from lamina.errors import ConfigError, ShapeError
from lamina.network.blueprint import Blueprint
from lamina.network.inputs import Tokens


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
    given = normalizer.given().items()
    return type(normalizer)(**{k: v for k, v in given if not k.startswith("label")})


def _members(members: Any, names: Iterable[str], heirs: Mapping[str, str | None]) -> Any:
    """The members that the heirs take over, by name or in order as they were."""
    named = members if isinstance(members, dict) else dict(zip(names, members, strict=False))
    kept = {new: named[old] for new, old in heirs.items() if old in named}
    if isinstance(members, dict):
        return kept
    return tuple(map(kept.get, heirs)) if kept else ()
