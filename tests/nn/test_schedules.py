import math

import pytest
from members import members

from lamina import ConfigError, Schedule
from lamina.nn import schedules as nn

# Each schedule with values worked out by hand, by iteration.
CASES = [
    (nn.Fixed(0.3), {0: 0.3, 99: 0.3}),
    (nn.MapSchedule({"0": 1, "10": 3, "9": 2}), {0: 1, 8: 1, 9: 2, 10: 3, 99: 3}),
    (nn.ExponentialSchedule(2, 0.5), {0: 2, 3: 0.25, 10**9: 0}),
    (nn.InverseSchedule(2, 0.5, 2), {0: 2, 2: 0.5, 6: 0.125}),
    (nn.StepSchedule(2, 0.1, 3), {0: 2, 2: 2, 3: 0.2, 7: 0.02}),
    (nn.PolySchedule(2, 2, 4), {0: 2, 1: 1.125, 2: 0.5, 4: 0, 9: 0}),
    (nn.SigmoidSchedule(2, -math.log(3), 5000), {0: 2, 4999: 1.5, 5000: 1, 5001: 0.5, 10**9: 0}),
    (nn.CycleSchedule(1, 4, 9, 3), {0: 1, 1: 2, 3: 4, 5: 2, 6: 1, 7: 0.1, 8: 0.01, 9: 1, 12: 4}),
    (nn.CosineSchedule(5, 8, 2, 1), {0: 2.5, 1: 5, 2: 5, 4: 4, 5: 3, 6: 2, 8: 1, 99: 1}),
    (nn.CosineSchedule(2, 4), {0: 2, 2: 1, 4: 0}),
    (nn.RampSchedule({0: 8, 2: 4}, 4), {0: 2, 1: 4, 2: 3, 3: 4, 99: 4}),
    (nn.ComplementSchedule({0: 0.75, 5: 0.5}), {0: 0.25, 5: 0.5}),
]


def test_every_schedule_has_a_case():
    assert {type(schedule) for schedule, _ in CASES} == members(Schedule)


@pytest.mark.parametrize(("schedule", "values"), CASES, ids=[s.saved_as for s, _ in CASES])
def test_values(schedule, values):
    assert {i: schedule.value(i, 77) for i in values} == pytest.approx(values)
    if isinstance(schedule, nn.CountedSchedule):
        by_epoch = schedule.with_fields(per="epoch")
        assert {i: by_epoch.value(77, i) for i in values} == pytest.approx(values)


def test_shorthands():
    assert Schedule.of(1) == nn.Fixed(1.0)
    assert Schedule.of({0: 0.1}) == nn.MapSchedule({0: 0.1})
    assert Schedule.of(lambda i: 1 / (1 + i)).value(3, 0) == 0.25


@pytest.mark.parametrize("result", [math.nan, math.inf, -1, None])
def test_a_function_that_would_ruin_the_parameters_is_stopped(result):
    with pytest.raises(ConfigError, match=f"returned {result} at iteration 3"):
        Schedule.of(lambda i: result).value(3, 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.MapSchedule({5: 0.1}), "entry for 0"),
        (lambda: nn.CosineSchedule(1, steps=5, warmup=5), "must exceed warmup"),
        (lambda: nn.CycleSchedule(1, 2, length=5, annealing=6), "cannot exceed length"),
        (lambda: Schedule.of([0.1]), "Expected a schedule, a number or a function"),
    ],
)
def test_bad_options_are_refused(make, message):
    with pytest.raises(ConfigError, match=message):
        make()
