"""What converts a Keras layer, and what it is given to do so."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lamina.formats.keras import functions
from lamina.formats.keras.config import Config, Findings, UnsupportedError
from lamina.formats.keras.draft import Draft, MaskUse, Value, Variable
from lamina.formats.keras.structure import KerasLayer
from lamina.layers.base import Layer, declare
from lamina.layers.bridges import PerParameter
from lamina.layers.signal import ExampleShape
from lamina.nn.activations import Activation

_CHANNELS_FIRST = {"channels_first": True, "channels_last": False, "th": True, "tf": False}


@dataclass
class LayerCall:
    """One call of a Keras layer.

    Attributes:
        arguments: The positional ones, with a `Value` for each tensor. `named` has the others,
            and a converter removes each that it follows.
        training: What the call, or that of a model around it, fixes Keras's `training` at.
        names_mask: Whether the file has a mask among its arguments.
    """

    source: KerasLayer
    draft: Draft
    findings: Findings
    arguments: list[Any]
    named: dict[str, Any] = field(default_factory=dict)
    training: bool | None = None
    names_mask: bool = False

    @property
    def config(self) -> Config:
        return self.source.config

    @property
    def inputs(self) -> list[Value]:
        """The tensors among the positional arguments."""
        given = (list(one.values()) if isinstance(one, dict) else one for one in self.arguments)
        found = (one if isinstance(one, list) else [one] for one in given)
        return [one for listed in found for one in listed if isinstance(one, Value)]

    @property
    def x(self) -> Value:
        return self.inputs[0]

    @property
    def channels_first(self) -> bool:
        return self.config.choice("data_format", _CHANNELS_FIRST, "channels_last")

    def arranged(self, first: bool = False, series: bool | None = None) -> Value:
        return self.draft.arranged(self.x, first, series)

    def activation(self, key: str = "activation", default: str = "linear") -> Activation:
        return functions.activation(self.config.get(key, default), self.findings)

    def trains_otherwise(self, what: str) -> None:
        self.findings.untrainable.append(f"{what} of {self.source.label}")

    def is_random(self) -> bool:
        """Whether a layer that is random in training ever is."""
        if self.training:
            raise UnsupportedError("it is called with training=True, and so is always random")
        return self.training is None

    def before(self, suffix: str, layer: Layer, *sources: Value, mask: MaskUse = "drops") -> Value:
        """Add a layer that has no weights, beside the one that takes the Keras layer's name."""
        return self.draft.add(f"{self.source.name}_{suffix}", layer, sources, mask)

    def add(
        self,
        layer: Layer,
        *sources: Value,
        mask: MaskUse = "drops",
        variables: Sequence[Variable] = (),
        fixed: Sequence[str] = (),
        wrap: Callable[[Layer], Layer] = lambda layer: layer,
        shape: ExampleShape | None = None,
    ) -> Value:
        """Add the layer, with the penalties and constraints of its `variables`.

        `fixed` are the keys of the parameters that Keras's layer lacks, which never change.
        """
        source, sources = self.source, sources or (self.x,)
        if variables and source.trainable:
            layer = self._regularized(layer, variables, fixed, sources)
        y = self.draft.add(source.name, wrap(layer), sources, mask, shape)
        if variables and source.step is None:
            source.variables, source.step = list(variables), y.step
            y.step.frozen = not source.trainable
        elif variables and source.step:
            if source.step not in self.draft.steps:
                raise UnsupportedError("it is shared with a layer inside TimeDistributed")
            y.step.shares = source.step
        return y

    def _regularized(
        self,
        layer: Layer,
        variables: Sequence[Variable],
        fixed: Sequence[str],
        sources: Sequence[Value],
    ) -> Layer:
        penalties, constraints = {}, {}
        for one in (variable for variable in variables if variable.trainable):
            try:
                penalties[one.key] = functions.penalty(
                    self.config.get(f"{one.name}_regularizer", 0)
                )
                if described := self.config.get(f"{one.name}_constraint", None):
                    constraints[one.key] = functions.constraint(described, one.key, one.axes)
            except UnsupportedError as error:
                self.trains_otherwise(str(error))
        options: dict[str, Any] = (
            {"constraints": tuple(constraints.values())} if constraints else {}
        )
        if any(map(any, penalties.values())):
            declared = declare(layer, [x.shape for x in sources if not x.state])
            for role, prefix in (("weight", ""), ("bias", "bias_")):
                keys = [key for key in penalties if declared[key].role == role]
                if len({penalties[key] for key in keys}) == 1:
                    ((l1, l2),) = {penalties.pop(key) for key in keys}
                    options |= {f"{prefix}l1": l1 or None, f"{prefix}l2": l2 or None}
        layer = layer.with_fields(**options) if options else layer
        uneven = {key: pair for key, pair in penalties.items() if any(pair)}
        if uneven or fixed:
            return PerParameter(layer, fixed=tuple(fixed), penalties=uneven or None)
        return layer


Converter = Callable[[LayerCall], Value | list[Value]]


class Row(NamedTuple):
    """A row of the table. `becomes` and `limits` are for the manual."""

    convert: Converter
    becomes: str
    limits: str


LAYERS: dict[str, Row] = {}
OPERATIONS: dict[str, Converter] = {}


def converts(kinds: str, becomes: str, limits: str = "") -> Callable[[Converter], Converter]:
    """Enter a function for these of Keras's classes."""

    def enter(convert: Converter) -> Converter:
        LAYERS.update(dict.fromkeys(kinds.split(), Row(convert, becomes, limits)))
        return convert

    return enter


def bias(call: LayerCall) -> list[Variable]:
    return [Variable("bias", "b")] if call.config.get("use_bias", True) else []
