"""Updaters and schedules."""

from typing import Any

from lamina.formats.dl4j import missing
from lamina.formats.dl4j.json_object import Json, JsonObject
from lamina.formats.dl4j.links import (
    Link,
    choice,
    ignored,
    implied,
    key,
    keys,
    nested,
    preferred,
    unwritten,
)
from lamina.formats.dl4j.tables.table import NESTABLE, ClassTable, Entry
from lamina.nn import schedules as s
from lamina.nn import updaters as u

_PER = choice("per", "scheduleType", {"ITERATION": "iteration", "EPOCH": "epoch"})
_COUNTED = [_PER, key("initial", "initialValue")]

SCHEDULES = ClassTable(
    s.Schedule, "org.nd4j.linalg.schedule.", missing.MissingSchedule.placeholder_for
)
SCHEDULES.add(
    Entry(
        "CycleSchedule",
        s.CycleSchedule,
        _PER,
        keys(initial="initialLearningRate", peak="maxLearningRate", length="cycleLength"),
        keys(annealing="annealingLength", decay="annealingDecay"),
        ignored("increment", "stepSize"),
    ),
    Entry("ExponentialSchedule", s.ExponentialSchedule, _COUNTED, key("gamma")),
    Entry("FixedSchedule", s.Fixed, key("constant", "value")),
    Entry("InverseSchedule", s.InverseSchedule, _COUNTED, key("gamma"), key("power")),
    Entry("MapSchedule", s.MapSchedule, _PER, key("values")),
    Entry("PolySchedule", s.PolySchedule, _COUNTED, key("power"), key("steps", "maxIter")),
    Entry(
        "RampSchedule",
        s.RampSchedule,
        nested("base", "baseSchedule", SCHEDULES),
        key("steps", "numIter"),
        refused="DL4J saves it, but cannot restore it",
    ),
    Entry("SigmoidSchedule", s.SigmoidSchedule, _COUNTED, keys(gamma="gamma", midpoint="stepSize")),
    Entry("StepSchedule", s.StepSchedule, _COUNTED, keys(decay="decayRate", step="step")),
)


def scheduled(field: str, number: str, schedule: str, kept: bool = False) -> Link:
    """A field that Java splits into a number and a schedule, of which the second wins.

    With `kept`, Java holds the share that dropout keeps, where Lamina holds the share dropped.
    """

    def reader(source: JsonObject) -> Json:
        value = source.get(number, None)
        if source.get(schedule, None):
            value = SCHEDULES.read(source.child(schedule))
        if value is None:
            return {}
        return {field: _complement(s.Schedule.of(value)) if kept else value}

    def writer(part: Any) -> Json:
        value = _complement(getattr(part, field)) if kept else getattr(part, field)
        if isinstance(value, s.Fixed):
            return {number: value.constant}
        return {number: "NaN", schedule: SCHEDULES.write(value)}

    return Link((field,), reader, writer)


def _complement(share: s.Schedule) -> Any:
    if isinstance(share, s.Fixed):
        # Rounded, so that 0.8 and 0.2 turn into each other.
        return s.Fixed(round(1 - share.constant, 15))
    return share.base if isinstance(share, s.ComplementSchedule) else s.ComplementSchedule(share)


_RATE = scheduled("learning_rate", "learningRate", "learningRateSchedule")
_EPSILON = key("epsilon")
_MOMENTS = [_RATE, key("beta1"), key("beta2"), _EPSILON]

UPDATERS = ClassTable(
    u.Updater, "org.nd4j.linalg.learning.config.", missing.MissingUpdater.placeholder_for
)
UPDATERS.add(
    Entry("AdaBelief", u.AdaBelief, _MOMENTS, refused="it fails in DL4J 1.0.0-M2.1"),
    Entry("AdaDelta", u.AdaDelta, key("rho"), _EPSILON),
    Entry("AdaGrad", u.AdaGrad, _RATE, _EPSILON, unwritten("epsilon_inside")),
    Entry("Adam", u.Adam, _MOMENTS),
    Entry("AdaMax", u.AdaMax, _MOMENTS, unwritten("adds_epsilon")),
    Entry("AMSGrad", u.AMSGrad, _MOMENTS),
    Entry("Nadam", u.Nadam, _MOMENTS, preferred(corrected=False), unwritten("momentum_decay")),
    Entry(
        "Nesterovs",
        u.Nesterovs,
        _RATE,
        scheduled("momentum", "momentum", "momentumISchedule"),
        unwritten("lookahead"),
    ),
    Entry("NoOp", u.NoOp, implied(subtract_gradient=True)),
    Entry(
        "RmsProp",
        u.RmsProp,
        preferred(learning_rate=0.1),
        _RATE,
        key("decay", "rmsDecay"),
        unwritten("epsilon_inside"),
        _EPSILON,
    ),
    Entry("Sgd", u.Sgd, _RATE),
)
NESTABLE.append(SCHEDULES)
