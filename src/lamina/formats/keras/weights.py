"""Finding each Keras variable's array in the file, and the optimiser's state for it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lamina.errors import FormatError
from lamina.formats.keras.draft import Variable
from lamina.formats.keras.storage import Hdf5, Stored
from lamina.formats.keras.structure import KerasLayer

Arrays = dict[KerasLayer, list[np.ndarray]]


class Weight(NamedTuple):
    layer: KerasLayer
    place: int

    @property
    def variable(self) -> Variable:
        return self.layer.variables[self.place]

    @property
    def trained(self) -> bool:
        return self.layer.trainable and self.variable.trainable


def weights_of(model: KerasLayer) -> list[Weight]:
    return [Weight(one, place) for one in model.within() for place in range(len(one.variables))]


def find(model: KerasLayer, stored: Stored) -> Arrays:
    """The arrays of each layer that has variables, in their order."""
    found: Arrays = {}
    if stored.zipped:
        groups = _variable_groups(stored.content)
        for layer, path in _paths(model, ""):
            if layer.variables and layer not in found:
                found[layer] = _from_groups(layer, path, groups)
    else:
        for member in model.members:
            found |= _from_list(member, stored.content)
    for layer, arrays in found.items():
        _check_count(layer, len(arrays), len(layer.variables))
    return found


def _check_count(layer: KerasLayer, found: int, wanted: int) -> None:
    if found != wanted:
        raise FormatError(
            f"it has {found} arrays of weights for {layer.label}, which takes {wanted}."
        )


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def _paths(layer: KerasLayer, path: str) -> Iterator[tuple[KerasLayer, str]]:
    """In a `.keras` file a layer's group is named for its class, and numbered within its model."""
    yield layer, path
    if layer.kind == "TimeDistributed":
        yield from _paths(layer.members[0], f"{path}layer/")
        return
    counts: Counter[str] = Counter()
    for member in dict.fromkeys(layer.members):
        if not member.is_operation:
            name = _snake_case(member.kind)
            number = f"_{counts[name]}" if counts[name] else ""
            counts[name] += 1
            yield from _paths(member, f"{path}layers/{name}{number}/")


def _variable_groups(content: Hdf5) -> dict[str, list[np.ndarray]]:
    """By the path of their owner, spelt as Keras 3 does."""
    numbered: dict[str, dict[int, np.ndarray]] = {}
    for path, array in content.arrays.items():
        if match := re.fullmatch(r"(.*/|)vars/(\d+)", path):
            owner = match[1].replace("_layer_checkpoint_dependencies", "layers")
            numbered.setdefault(re.sub(r"(^|/)_", r"\1", owner), {})[int(match[2])] = array
    return {owner: [arrays[i] for i in sorted(arrays)] for owner, arrays in numbered.items()}


def _from_groups(
    layer: KerasLayer, path: str, groups: dict[str, list[np.ndarray]]
) -> list[np.ndarray]:
    inner = list(dict.fromkeys(f"{path}{one.group}/" for one in layer.variables if one.group))
    # The layers inside a user's own follow its own weights, in the order of their attributes.
    owners = inner or sorted(
        one for one in groups if one.startswith(path) and "seed_gen" not in one
    )
    return [array for owner in owners for array in groups.get(owner, [])]


def _from_list(member: KerasLayer, content: Hdf5) -> Arrays:
    """An `.h5` file lists the weights of each outermost layer: the trained ones, then the rest."""
    group, weights = f"model_weights/{member.name}", weights_of(member)
    if member.step is None and not weights:
        if content.names.get(group) and member.kind != "AddMetric":
            _check_count(member, len(content.names[group]), 0)
        return {}
    names = content.names.get(group, [])
    arrays = [content.arrays[f"{group}/{name}"] for name in names]
    names, arrays = _gates_joined(names, arrays)
    _check_count(member, len(arrays), len(weights))
    owners = _owners_by_name(names, weights) or [
        one.layer for one in sorted(weights, key=lambda one: not one.trained)
    ]
    found: Arrays = {}
    for owner, array in zip(owners, arrays, strict=True):
        found.setdefault(owner, []).append(array)
    return found


def _owners_by_name(names: Sequence[str], weights: Sequence[Weight]) -> list[KerasLayer] | None:
    """Names tell more surely than the order, which follows flags that a file may have lost."""
    layers = {one.layer.name: one.layer for one in weights}
    named = [
        next((layers[p] for p in name.split("/")[-2::-1] if p in layers), None) for name in names
    ]
    if Counter(named) != Counter(one.layer for one in weights):
        return None
    return [layer for layer in named if layer]


def _gates_joined(names: list[str], arrays: list[np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    """Keras 1 has arrays for each gate of a recurrent layer, where later ones have one for all."""
    joined: dict[str, dict[str, np.ndarray]] = {}
    for place, (name, array) in enumerate(zip(names, arrays, strict=True)):
        match = re.fullmatch(r"(.*_[WUb])_([ifcozrh])(?:_\d+)?(?::0)?", name)
        key, gate = match.groups() if match else (f"{place}/{name}", "")
        joined.setdefault(key, {})[gate] = array
    return list(joined), [
        gates[""]
        if "" in gates
        else np.concatenate([gates[g] for g in "ifcozrh" if g in gates], -1)
        for gates in joined.values()
    ]


def sorted_by_name(weights: Sequence[Weight], arrays: Arrays, stored: Stored) -> list[Weight]:
    """The order in which the optimisers of Keras 1 and of the first releases of 2 took them."""
    names = {id(array): path.split("/", 2)[-1] for path, array in stored.content.arrays.items()}
    return sorted(weights, key=lambda one: names.get(id(arrays[one.layer][one.place]), ""))


def optimizer_state(stored: Stored) -> tuple[int, list[np.ndarray]]:
    """The number of updates so far, and the arrays of state in the file's order."""
    content = stored.content
    if stored.zipped:
        groups = _variable_groups(content)
        arrays = groups.get("optimizer/inner_optimizer/") or groups.get("optimizer/", [])
    else:
        names = content.names.get("optimizer_weights", [])
        arrays = [content.arrays[f"optimizer_weights/{name}"] for name in names]
    count = float(arrays[0]) if arrays and not arrays[0].ndim else 0.0
    # The optimiser's own numbers stand first or last. Any between them are a weight's.
    shaped = [place for place, array in enumerate(arrays) if array.ndim] or [0, -1]
    return int(count) if 0 <= count < 2**31 else 0, arrays[shaped[0] : shaped[-1] + 1]
