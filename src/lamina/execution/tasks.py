"""The programs that a network is traced into. Tasks are values, so they key the caches."""

from dataclasses import dataclass
from typing import Literal

from lamina.engine import Array, ir, ops
from lamina.engine.tensor import value_of
from lamina.execution.feed import Field
from lamina.execution.objectives import summed, supervised_loss
from lamina.execution.scalars import DIVISOR
from lamina.execution.trace import Trace
from lamina.layers.signal import select
from lamina.layers.topology import error_context
from lamina.network.blueprint import Blueprint
from lamina.network.slots import Slot


@dataclass(frozen=True)
class Task:
    def build(self, trace: Trace) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Predict(Task):
    """The outputs, or those of these `layers` or of `everything`, by name, in users' axis order."""

    training: bool = False
    normalize: bool = True
    everything: bool = False
    streaming: bool = False
    layers: tuple[str, ...] = ()

    def build(self, trace: Trace) -> None:
        blueprint, trace.streaming = trace.blueprint, self.streaming
        names = blueprint.by_name if self.everything else self.layers or blueprint.outputs
        signals = trace.forward(self.training, names, self.normalize, remember=self.streaming)
        for name in names:
            signal, scaled = signals[name], self.normalize and name in blueprint.outputs
            with ir.scope(blueprint.by_name[name].label):
                value = trace.unscaled(name, signal) if scaled else signal.value
                trace.output(f"y:{name}", signal.shape.to_outside(value))


@dataclass(frozen=True)
class Score(Task):
    """The "loss" and, if `detailed`, each output's loss, values, labels and mask, channels-last."""

    training: bool = False
    detailed: bool = False

    def build(self, trace: Trace) -> None:
        signals = trace.forward(self.training)
        losses, labels = supervised_loss(trace, signals)
        trace.output("loss", trace.mean(sum(losses.values()), ops.scalar(trace.batch)))
        for name in losses if self.detailed else ():
            trace.output(f"loss:{name}", trace.mean(losses[name], ops.scalar(trace.batch)))
            signal = signals[name]
            scores = signal.objective.scores if signal.objective else None
            trace.output(f"y:{name}", trace.unscaled(name, signal) if scores is None else scores)
            for role, value in zip(("labels", "present"), labels[name], strict=True):
                if value is not None:
                    trace.output(f"{role}:{name}", value)


@dataclass(frozen=True)
class ExampleLosses(Task):
    """Each output's losses before they are summed, which show if examples affect each other's."""

    def build(self, trace: Trace) -> None:
        signals = trace.forward(False)
        for name, labels in supervised_loss(trace, signals)[1].items():
            if objective := signals[name].objective:
                trace.output(name, objective.rows(labels.values, None))


@dataclass(frozen=True)
class Inspect(Task):
    """Only the checks on a batch."""

    labelled: bool = True

    def build(self, trace: Trace) -> None:
        signals = trace.forward(False)
        if self.labelled:
            supervised_loss(trace, signals)


@dataclass(frozen=True)
class InputGradient(Task):
    """The gradient of the inference-mode loss with respect to each input."""

    def build(self, trace: Trace) -> None:
        losses, _ = supervised_loss(trace, trace.forward(False))
        loss = trace.mean(sum(losses.values()), ops.scalar(trace.batch))
        trace.write_gradients([(loss, 1.0)], [], inputs=True)


@dataclass(frozen=True)
class UnsupervisedScore(Task):
    """The "loss" that pretraining that layer minimises."""

    layer: str

    def build(self, trace: Trace) -> None:
        total: Array | float = _unsupervised_loss(trace, self.layer, training=False)
        trace.output("loss", trace.mean(total, ops.scalar(trace.batch)))


@dataclass(frozen=True)
class Gradients(Task):
    """A training-mode pass, which fills the buffers "gradients" and "loss".

    Attributes:
        source: The loss: the outputs', a layer's own, or one whose gradient "epsilon" is given.
        only: The one layer to train, if not all.
        truncated: Whether recurrent state is carried from piece to piece.
        tables: The keys of parameters whose gradients, if they come from lookups alone, are given
            as outputs of rows and left out of the buffer.
    """

    source: Literal["labels", "unsupervised", "epsilon"] = "labels"
    only: str | None = None
    truncated: bool = False
    tables: tuple[str, ...] = ()

    def slots(self, blueprint: Blueprint) -> list[Slot]:
        """The parameters that it trains, and the statistics that it moves."""
        return [
            slot
            for slot in blueprint.slots
            if self.only in (None, slot.node.name)
            and not slot.param.frozen
            and (self.source == "unsupervised" or not slot.param.pretrain_only)
        ]

    def build(self, trace: Trace) -> None:
        blueprint = trace.blueprint
        if self.source == "epsilon":
            loss, seeds = ops.scalar(0), _given_seeds(trace)
        else:
            if self.source == "unsupervised" and self.only is not None:
                total: Array | float = _unsupervised_loss(trace, self.only, training=True)
            else:
                signals = trace.forward(True, remember=self.truncated)
                total = sum(supervised_loss(trace, signals)[0].values())
            with ir.scope(blueprint.by_name[self.only or blueprint.outputs[-1]].label):
                loss = trace.mean(total, trace.scalars.read(DIVISOR))
            seeds = [(loss, ops.scalar(1))]
        trace.writes.append(ir.Write("loss", 0, value_of(loss)))
        trace.write_gradients(seeds, self.slots(blueprint), self.source == "epsilon", self.tables)


def _given_seeds(trace: Trace) -> list[tuple[Array, Array]]:
    signals, seeds = trace.forward(True), []
    for name in trace.blueprint.outputs:
        signal, field = signals[name], Field("epsilon", name)
        with ir.scope(trace.blueprint.by_name[name].label):
            given = trace.read(field, signal.shape.arranged(signal.value.shape))
            epsilon = select(signal.mask, signal.shape.to_inside(given))
            trace.require_finite(signal.shape.to_outside(epsilon), field)
            seeds.append((trace.unscaled(name, signal), epsilon))
    return seeds


def _unsupervised_loss(trace: Trace, name: str, training: bool) -> Array:
    """The layers before it run as they do at inference."""
    signal = trace.forward([name] if training else [], [name])[name]
    label = trace.blueprint.by_name[name].label
    assert signal.autoencoder is not None
    with error_context(label), ir.scope(label):
        rows = signal.autoencoder(lambda layer, *given: layer.pretraining_losses(*given))
        return summed(trace, rows, None)
