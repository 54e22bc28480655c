"""The weights that meet a network's features in whatever units the user has them."""

from lamina.network.blueprint import Blueprint
from lamina.network.inputs import NDArray, Series, Vector
from lamina.network.slots import Slot

# Wider inputs are pixels, counts or embeddings, which share a unit.
_MOST_FEATURES = 512


def reading_unscaled(blueprint: Blueprint) -> list[Slot]:
    """The first weights after inputs that nothing has normalized. They must not be rounded.

    A year or a price among the features would drown the others in its rounding error.
    """
    if blueprint.options.normalizer is not None:
        return []
    unscaled = {
        name
        for name, given in blueprint.inputs.items()
        if isinstance(given, Vector | Series | NDArray)
        and "float" in (given.dtype or "float")
        and len(given.shape) in (1, 2)
        and 0 < (given.shape[-1] or 0) <= _MOST_FEATURES
    }
    found: list[Slot] = []
    for node in blueprint.nodes:
        if unscaled.isdisjoint(node.source_names):
            continue
        if slots := blueprint.slots_of(node):
            found += [one for one in slots if one.param.role == "weight" and not one.param.lookup]
        else:
            unscaled.add(node.name)
    return found
