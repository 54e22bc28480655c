"""Join a depthwise convolution of constant weights with the pointwise ones on either side.

A "separable" has the inputs x, the three stages' weights, their biases and an addend, None where
absent. It has the depthwise convolution's attributes, and "clips": each stage's activation.
"swishes" says for the first two stages whether that is `x * sigmoid(x)` instead.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from lamina.backends.native.passes.operations import Operation, readers
from lamina.engine.ir import FLOAT, Primitive, Value, given_shape
from lamina.engine.primitives.elementwise import ADD, DIV, MAX, MIN, MUL, SIGMOID
from lamina.engine.primitives.moves import number
from lamina.engine.primitives.sources import ARRAY
from lamina.engine.primitives.windows import CONV

SEPARABLE = Primitive("separable", given_shape)


class _Clip(NamedTuple):
    """`clip(scale * x + shift, low, high)`."""

    low: float = -math.inf
    high: float = math.inf
    scale: float = 1
    shift: float = 0

    def then(self, op: Primitive, by: float) -> "_Clip | None":
        """It, followed by an operation with a number, if that is still a clip."""
        low, high, scale, shift = self
        if op in (MUL, DIV) and by > 0:
            return _Clip(*(each * by if op is MUL else each / by for each in self))
        if op in (MAX, MIN):
            pick = max if op is MAX else min
            return _Clip(pick(low, by), pick(high, by), scale, shift)
        return _Clip(low + by, high + by, scale, shift + by) if op is ADD else None


@dataclass
class _Stage:
    """A convolution and the operations after it that the kernel can do.

    Its clip has a scale of 0 if it is of x itself. Otherwise the result is x times the clip.
    """

    operations: list[Operation] = field(default_factory=list)
    bias: Value | None = None
    addend: Value | None = None
    clip: _Clip = _Clip(scale=0)  # noqa: RUF009
    swish: bool = False

    @property
    def weights(self) -> Value | None:
        return self.operations[0].inputs[1] if self.operations else None

    @property
    def result(self) -> Value | None:
        return self.operations[-1].outputs[0]


def join_separables(listed: list[Operation], results: list[Value]) -> list[Operation]:
    """Takes operations that each stand for one node."""
    depthwise = [operation for operation in listed if _is_depthwise(operation)]
    if not depthwise:
        return listed
    joiner = _Joiner(listed, results)
    before = {stage.result: stage for stage in map(joiner.stage, filter(_is_pointwise, listed))}
    for operation in depthwise:
        joiner.join(before.get(operation.inputs[0]), operation)
    return list(filter(None, (joiner.replaced.get(each, each) for each in listed)))


class _Joiner:
    def __init__(self, listed: list[Operation], results: list[Value]) -> None:
        self.readers, self.results = readers(listed), set(results)
        self.replaced: dict[Operation, Operation | None] = {}

    def join(self, expand: _Stage | None, depthwise: Operation) -> None:
        if not (expand and self._only_reader(expand.result)) or any(
            each in self.replaced for each in expand.operations
        ):
            expand = _Stage()
        mix, project = self.stage(depthwise), _Stage()
        if (next_ := self._only_reader(mix.result)) and _is_pointwise(next_):
            project = self.stage(next_, adds=True)
        stages = expand, mix, project
        members = [each for stage in stages for each in stage.operations]
        first, last = members[0], members[-1]
        weights, biases = [each.weights for each in stages], [each.bias for each in stages]
        inputs = [first.inputs[0], *weights, *biases, project.addend]
        attrs = {**depthwise.attrs, "clips": [value for each in stages for value in each.clip]}
        attrs["swishes"] = [int(expand.swish), int(mix.swish)]
        self.replaced |= dict.fromkeys(members)
        self.replaced[last] = Operation(SEPARABLE, inputs, last.outputs, attrs, depthwise.scope)

    def stage(self, conv: Operation, adds: bool = False) -> _Stage:
        stage = _Stage([conv])
        while (y := stage.result) and (next_ := self._only_reader(y)) and next_.op is ADD:
            other = next_.inputs[next_.inputs[0] is y]
            assert other
            if not stage.bias and _is_row(other, y):
                stage.bias = other
            elif adds and not stage.addend and other.shape == y.shape and other.dtype is FLOAT:
                stage.addend = other
            else:
                break
            stage.operations.append(next_)
        self._add_activation(stage)
        if not adds:
            self._add_swish(stage)
        return stage

    def _add_swish(self, stage: _Stage) -> None:
        found = self.readers[stage.result]
        if stage.result in self.results or [each.op for each in found] != [SIGMOID, MUL]:
            return
        if self._only_reader(found[0].outputs[0]) is found[1]:
            stage.operations, stage.swish = stage.operations + found, True

    def _add_activation(self, stage: _Stage) -> None:
        """Follow operations with numbers, and perhaps a product with x, while they make a clip."""
        x, clip, steps = stage.result, _Clip(), list(stage.operations)
        products = [each for each in self.readers[x] if each.op is MUL and _number(each) is None]
        starts = [each for each in self.readers[x] if each not in products]
        if x in self.results or len(starts) != 1 or products[1:]:
            return
        step: Operation | None = starts[0]
        gated = False
        while step:
            by = _number(step)
            if step in products:
                gated = True
            elif by is None or (gated and step.op not in (MUL, DIV)):
                return
            elif following := clip.then(step.op, by):
                clip = following
            else:
                return
            steps.append(step)
            if gated and clip.scale:
                stage.operations, stage.clip = list(steps), clip
            elif not products and (clip.scale, clip.shift) == (1, 0):
                stage.operations, stage.clip = list(steps), clip._replace(scale=0)
            step = self._only_reader(step.outputs[0])

    def _only_reader(self, y: Value | None) -> Operation | None:
        found = self.readers[y]
        is_free = len(found) == 1 and y not in self.results and found[0] not in self.replaced
        return found[0] if is_free else None


def _number(operation: Operation) -> float | None:
    """The finite number that an operation applies to its other operand, if it is of that kind."""
    if operation.op not in (ADD, MUL, DIV, MAX, MIN):
        return None
    for x in operation.inputs[operation.op is DIV :]:
        if x and not x.shape and (value := number(x)) is not None and math.isfinite(value):
            return float(value)
    return None


def _is_row(x: Value, like: Value) -> bool:
    leading = x.shape[:-1]
    return (
        x.node.op is ARRAY
        and x.shape[-1:] == like.shape[-1:]
        and leading == (1,) * len(leading)
        and len(leading) < len(like.shape)
    )


def _constant_weights(operation: Operation) -> Value | None:
    """The weights, if it is a convolution of images, and they are constant."""
    w = operation.inputs[1] if operation.op is CONV else None
    return w if w and w.node.op is ARRAY and len(w.shape) == 4 and 0 not in w.shape else None


def _is_pointwise(operation: Operation) -> bool:
    attrs = operation.attrs
    return bool(_constant_weights(operation)) and (
        attrs["groups"] == 1
        and (*attrs["kernel"], *attrs["stride"]) == (1, 1, 1, 1)
        and all(tuple(sides) == (0, 0) for sides in attrs["padding"])
    )


def _is_depthwise(operation: Operation) -> bool:
    attrs, w = operation.attrs, _constant_weights(operation)
    return w is not None and (
        w.shape[:2] == (attrs["groups"], 1)
        and attrs["groups"] > 1
        and attrs["kernel"][1] in (3, 5, 7)
        and attrs["stride"][1] <= 2
        and 1 in (attrs["dilation"][1], attrs["stride"][1])
        and not any(isinstance(side, int) and side < 0 for side, _ in attrs["padding"])
    )
