"""The network while it is put together: Lamina's layers, before they have their final names.

A step's output, in the axis order of users' arrays, is always the array that Keras has there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from lamina.layers.base import Layer
from lamina.layers.bridges import AsSeries
from lamina.layers.masking import FillMasked, IgnoreMask
from lamina.layers.output import LossLayer, Output
from lamina.layers.prepared import shape_after
from lamina.layers.rearranging import Permute
from lamina.layers.signal import ExampleShape
from lamina.layers.topology import STATE, Shared
from lamina.layers.wrappers import Frozen

# What Keras does with a mask. A layer takes masked steps for data and "drops" the mask, or "passes"
# it on to the result of each step. Or it "skips" those steps, or "makes" a mask.
MaskUse = Literal["drops", "passes", "skips", "makes"]


class Variable(NamedTuple):
    """One of a Keras layer's weights, and the parameters that it becomes.

    Attributes:
        name: The start of the names of its regulariser's and its constraint's options.
        key: The parameter.
        axes: For each of the parameter's axes, Keras's.
        convert: For more than a transposition: gives the parameters by key.
        group: Where a `.keras` file has it, within its layer's group.
    """

    name: str
    key: str
    axes: tuple[int, ...] | None = None
    convert: Callable[[np.ndarray], dict[str, np.ndarray]] | None = None
    trainable: bool = True
    group: str = ""

    def converted(self, array: np.ndarray) -> dict[str, np.ndarray]:
        if self.convert:
            return self.convert(array)
        return {self.key: array.transpose(self.axes) if self.axes else array}


@dataclass(eq=False)
class Step:
    """A layer at its place, or an input.

    Attributes:
        is_scalar: Whether Keras has one number for each example, where Lamina has a vector of one.
        masks: The steps that made the masks that reach its output.
        joins: How it joins the masks of its inputs, if Lamina's layer would do it in another way.
        repeats: Whether Keras repeats the latest result at a masked step.
        unknown_if_masked: Whether Lamina lacks Keras's results at masked steps.
        shares: The step whose layer it applies again.
        node: The name of the node that has its layer, once the outputs are known to need it.
        parent: The step whose layer holds this one's, alone or `among_others`.
        from_weights: Makes the layer from Keras's weights, where they are not parameters.
    """

    name: str
    layer: Layer | None
    shape: ExampleShape
    sources: Sequence["Value"] = ()
    mask_use: MaskUse = "drops"
    masks: frozenset["Step"] = frozenset()
    joins: Literal["any", "all"] | None = None
    repeats: bool = False
    is_scalar: bool = False
    unknown_if_masked: bool = False
    frozen: bool = False
    shares: "Step | None" = None
    node: str | None = None
    parent: "Step | None" = None
    among_others: bool = False
    from_weights: Callable[[list[np.ndarray]], Layer] | None = None

    def full_key(self, key: str) -> str | None:
        """A parameter's key in the network, or None if no output needs it."""
        if self.node is None:
            return None
        if self.parent is None:
            return f"{self.node}_{key}"
        return self.parent.full_key(f"{self.node}_{key}" if self.among_others else key)


class Value(NamedTuple):
    """A step's output or, with `state`, its final state."""

    step: Step
    state: bool = False

    @property
    def shape(self) -> ExampleShape:
        return self.step.shape

    @property
    def masks(self) -> frozenset[Step]:
        return frozenset() if self.state else self.step.masks


@dataclass
class Draft:
    """Steps in order. Those `inside` a wrapper cannot choose the types of their inputs."""

    inside: bool = False
    inputs: list[Step] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    _read: set[Step] = field(default_factory=set)
    _names: set[str] = field(default_factory=set)

    def unique(self, name: str) -> str:
        """Nested models may use a name twice, and so do the calls of a shared layer."""
        found, count = name, 1
        while found in self._names or found.endswith(STATE):
            count += 1
            found = f"{name}_{count}"
        self._names.add(found)
        return found

    def add_input(self, name: str, shape: ExampleShape) -> Value:
        self.inputs.append(Step(self.unique(name), None, shape))
        return Value(self.inputs[-1])

    def add(
        self,
        name: str,
        layer: Layer,
        sources: Sequence[Value],
        mask_use: MaskUse = "drops",
        shape: ExampleShape | None = None,
    ) -> Value:
        if shape is None:
            shape = shape_after(layer, [one.shape for one in sources if not one.state])
        step = Step(self.unique(name), layer, shape, sources, mask_use)
        if mask_use == "makes":
            step.masks = frozenset([step])
        elif mask_use != "drops" and shape.series:
            step.masks = step.masks.union(*(one.masks for one in sources))
        self.steps.append(step)
        self._read.update(one.step for one in sources)
        return Value(step)

    def arranged(self, x: Value, first: bool = False, series: bool | None = None) -> Value:
        """The same array for a layer that takes its channels `first` or last, or as a `series`."""
        sizes, name = x.shape.outside, x.step.name
        series = x.shape.series if series is None or len(sizes) == 2 else series
        if (first, series) == (x.shape.channels_first, x.shape.series):
            return x
        if x.step.layer is None and x.step not in self._read and not self.inside:
            inside = (*sizes[1:], sizes[0]) if first else sizes
            x.step.shape = ExampleShape(inside, series, first)
            return x
        if series != x.shape.series:
            x = self.add(f"{name}_axes", AsSeries(series), [x])
        if first != x.shape.channels_first:
            order = tuple(range(1, len(sizes) + 1))
            x = self.add(f"{name}_order", Permute(order, channels_first=first), [x])
        return x

    def unknown_results(self, outputs: Sequence[Step]) -> list[str]:
        """A problem for each step whose results at masked steps matter, but are not Keras's."""
        return [
            f"layer {step.name!r:.100}: its results at masked steps reach an output, and are not "
            "supported. Pool over the steps that are present"
            for step in _observed(self.steps, outputs) & set(self.steps)
            if step.unknown_if_masked and step.masks
        ]

    def entries(self, outputs: Sequence[Step]) -> dict[str, tuple[Any, ...]]:
        """The nodes that the outputs need, with what makes masked steps hold Keras's values."""
        needed = set(outputs)
        for step in reversed(self.steps):
            if step in needed:
                needed.update([step.shares or step, *(one.step for one in step.sources)])
        steps = [step for step in self.steps if step in needed]
        observed = _observed(steps, outputs)
        modes = {step: mode for step in steps if (mode := _mask_mode(step, step in observed))}
        modes = {step.shares or step: mode for step, mode in modes.items()}
        entries: dict[str, tuple[Any, ...]] = {}
        for step in steps:
            sources = [f"{x.step.node}{STATE}" if x.state else x.step.name for x in step.sources]
            shared = step.shares and step.shares.node
            layer = Shared(shared) if shared else _wrapped(step, modes.get(step))
            step.node = step.name
            if step.repeats and step.masks and step in observed:
                step.node = self.unique(f"{step.name}_present")
                entries[step.node] = (layer, *sources)
                layer, sources = FillMasked(), [step.node]
            entries[step.name] = (layer, *sources)
        return entries


def _observed(steps: Sequence[Step], outputs: Sequence[Step]) -> set[Step]:
    """The steps whose results at masked steps reach an output.

    Keras computes those where Lamina leaves zeros. The other steps can stay plain layers.
    """
    observed = set(outputs)
    for step in reversed(steps):
        passes = step.mask_use == "passes" and (step in observed or step.joins or not step.masks)
        if passes or step.mask_use in ("drops", "makes"):
            observed.update(x.step for x in step.sources if not x.state)
    return observed


def _mask_mode(step: Step, observed: bool) -> Literal["any", "all", "always"] | None:
    """How `IgnoreMask` passes the mask on, if the step needs that wrapper."""
    if step.mask_use == "skips" or not any(x.masks for x in step.sources):
        return None
    if step.mask_use == "makes" or not step.masks:
        return "always" if step.mask_use != "makes" else None
    if isinstance(step.layer, Output | LossLayer):
        return None
    return step.joins or ("any" if observed else None)


def _wrapped(step: Step, mode: Literal["any", "all", "always"] | None) -> Layer:
    layer = Layer.of(step.layer)
    layer = IgnoreMask(layer, mode) if mode else layer
    return Frozen(layer) if step.frozen else layer
