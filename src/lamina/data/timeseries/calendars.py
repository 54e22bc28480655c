"""The step between a series' rows. Dates are seconds since 1970, as the local clock shows them."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from lamina.parts import Part
from lamina.validation import Count, Positive

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 7 * 86400
MONDAY = 4 * DAY  # The first of 1970.
DAYS_PER_MONTH = 365.25 / 12
_UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1}
_ROUND_STEPS = [n * unit for unit in (1, MINUTE) for n in (1, 2, 5, 10, 15, 20, 30)] + [
    n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 24)
]
# Times are regular if most of them lie this close to a whole number of steps apart.
TOLERANCE, MOST = 0.2, 0.85
# A weekday or an hour counts as closed once it has passed this often without a row.
CLOSED_AFTER = 3

StepName = Literal["minute", "hour", "day", "week", "month", "quarter", "year"]


class Calendar(Part, family="calendar"):
    """The times at which a series has steps. Its methods take one series' times, in order."""

    @property
    def title(self) -> str:
        """One step in words, such as "15 minutes"."""
        raise NotImplementedError

    @property
    def seasons(self) -> tuple[int, ...] | None:
        """The steps in each cycle of the calendar, shortest first. `None` leaves it to the data."""
        raise NotImplementedError

    def positions(self, times: np.ndarray) -> np.ndarray:
        """The number of the step that each time belongs to, or NaN if there is none."""
        raise NotImplementedError

    def times_at(self, positions: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The times of these steps, in the series that has the times `like`."""
        raise NotImplementedError


class Counting(Calendar):
    """Times that are plain numbers, `size` apart."""

    size: Positive = 1.0

    @property
    def title(self) -> str:
        return f"{self.size:g}"

    @property
    def seasons(self) -> tuple[int, ...] | None:
        return (round(1 / self.size),) if round(1 / self.size, 6) in (4, 12, 52) else None

    def positions(self, times: np.ndarray) -> np.ndarray:
        return np.asarray(np.round((times - times[-1]) / self.size))

    def times_at(self, positions: np.ndarray, like: np.ndarray) -> np.ndarray:
        return np.asarray(np.round(like[-1] + positions * self.size, 9))


class Months(Calendar):
    """Every `size` months, on the series' own day of the month, or on its last or first workday."""

    size: Count = 1

    @property
    def title(self) -> str:
        return {1: "1 month", 3: "1 quarter", 12: "1 year"}.get(self.size, f"{self.size} months")

    @property
    def seasons(self) -> tuple[int, ...]:
        return (12 // self.size,) if 12 % self.size == 0 and self.size < 12 else ()

    def positions(self, times: np.ndarray) -> np.ndarray:
        months = _months(times)
        return np.asarray((months - self._phase(months)) // self.size, np.float64)

    def times_at(self, positions: np.ndarray, like: np.ndarray) -> np.ndarray:
        months, days = _months(like), like // DAY
        wanted = positions.astype(np.int64) * self.size + self._phase(months)
        usual = int(_commonest(days - _first_days(months), 0))
        rules: list[Callable[[np.ndarray], np.ndarray]] = [
            lambda month: _first_days(month + 1) - 1,
            lambda month: np.minimum(_first_days(month) + usual, _first_days(month + 1) - 1),
            lambda month: _workday(_first_days(month + 1) - 1, "backward"),
            lambda month: _workday(_first_days(month), "forward"),
        ]
        shares = [np.mean(rule(months) == days) for rule in rules]
        rule = rules[int(np.argmax(shares)) if max(shares) > 0.5 else 1]
        return np.asarray(rule(wanted) * float(DAY) + _commonest(like % DAY, 0))

    def _phase(self, months: np.ndarray) -> int:
        return int(_commonest(months % self.size, 0))


class Clock(Calendar):
    """Every `size` seconds.

    Attributes:
        weekdays: The only days that have steps, Monday being 0. Empty for all.
        slots: The only steps of a day that there are, counted from midnight. Empty for all.
    """

    size: Positive
    weekdays: tuple[int, ...] = ()
    slots: tuple[int, ...] = ()

    @property
    def title(self) -> str:
        if self.size == DAY and self.weekdays == (0, 1, 2, 3, 4):
            return "1 business day"
        unit = next((name for name, size in _UNITS.items() if self.size % size == 0), "second")
        count = self.size / _UNITS[unit]
        return (
            f"{count:g} {unit}{'s' * (count != 1)}"
            + (f", {len(self.slots)} times a day" if self.slots else "")
            + (f", on {len(self.weekdays)} days a week" if self.weekdays else "")
        )

    @property
    def seasons(self) -> tuple[int, ...] | None:
        if self.size % WEEK == 0:
            return (round(52 * WEEK / self.size),) if self.size <= 13 * WEEK else ()
        if DAY % self.size or self.size < 5 * MINUTE:
            return None
        day = len(self.slots) or round(DAY / self.size)
        week = day * (len(self.weekdays) or 7)
        return (day, week) if day > 1 else (week, 52 * week)

    def positions(self, times: np.ndarray) -> np.ndarray:
        phase, reach = self._phase(times)
        steps = np.floor((times - MONDAY - phase + reach) / self.size)
        if not (self.weekdays or self.slots):
            return np.asarray(steps)
        opened = self._open_steps()
        weeks, within = np.divmod(steps, round(WEEK / self.size))
        rank = np.searchsorted(opened, within)
        return np.where(np.isin(within, opened), weeks * len(opened) + rank, np.nan)

    def times_at(self, positions: np.ndarray, like: np.ndarray) -> np.ndarray:
        if self.weekdays or self.slots:
            opened = self._open_steps()
            weeks, rank = np.divmod(positions.astype(np.int64), len(opened))
            positions = weeks * round(WEEK / self.size) + opened[rank]
        return np.asarray(positions * self.size + MONDAY + self._phase(like)[0])

    def opened_as(self, series: list[np.ndarray]) -> "Clock":
        """Without the weekdays and the times of day that these series always skip."""
        if DAY % self.size:
            return self
        steps = [self.positions(times) for times in series]
        days, slots = np.divmod(np.concatenate(steps).astype(np.int64), round(DAY / self.size))
        span = sum(one[-1] - one[0] for one in steps) * self.size
        weekdays, slots = np.unique(days % 7).tolist(), np.unique(slots).tolist()
        # Without enough rows, some slot would stay empty by chance.
        dense = (
            len(days) * self.size > 0.5 * span * len(weekdays) / 7 * len(slots) * self.size / DAY
        )
        weekends = weekdays == [0, 1, 2, 3, 4] and span >= WEEK
        closes = dense and len(weekdays) < 7 and (weekends or span >= CLOSED_AFTER * WEEK)
        pauses = dense and len(slots) * self.size < DAY and span >= CLOSED_AFTER * DAY
        return Clock(self.size, tuple(weekdays) if closes else (), tuple(slots) if pauses else ())

    def _open_steps(self) -> np.ndarray:
        per_day = round(DAY / self.size)
        days = np.array(self.weekdays or range(7))
        return np.asarray(days[:, None] * per_day + np.array(self.slots or range(per_day))).ravel()

    def _phase(self, times: np.ndarray) -> tuple[float, float]:
        """Where in its step a series has its rows, and how much earlier a row may come."""
        within = np.round((times - MONDAY) % self.size, 6)
        if not np.isnan(usual := _commonest(within, np.nan)):
            return usual, self.size / 2
        mean = np.exp(2j * np.pi * within / self.size).mean()
        if self.size >= DAY or abs(mean) < 0.7:
            return 0, 0
        # Rows that come a little early or late.
        return round(np.angle(mean) / (2 * np.pi) * 6) % 6 * self.size / 6, self.size / 2


def named(step: StepName) -> Calendar:
    months = {"month": 1, "quarter": 3, "year": 12}
    return Months(months[step]) if step in months else Clock(_UNITS[step])


def calendar_of(series: list[np.ndarray], dated: bool) -> Calendar | None:
    """The step of series, each given as its distinct times in order. `None` if there is none."""
    gaps = np.concatenate([np.diff(times) for times in series])
    if not len(gaps):
        return None if dated else Counting()
    if not dated:
        return _counting(series, gaps)
    if _median(gaps) >= 0.8 * DAY:
        gaps = np.concatenate([np.diff(np.unique(times // DAY)) for times in series]) * DAY
    if len(gaps) and _are_monthly(series, gaps / DAY):
        months = np.concatenate([np.diff(np.unique(_months(times))) for times in series])
        size = _regular(months.astype(np.float64), _median(months))
        return Months(int(size)) if size else None
    usual = _median(gaps) if len(gaps) else DAY
    nearest = min(_ROUND_STEPS, key=lambda step: abs(np.log(step / usual)))
    size = _regular(gaps, nearest if abs(nearest / usual - 1) < 0.1 else round(usual, 3))
    return Clock(size).opened_as(series) if size else None


def _counting(series: list[np.ndarray], gaps: np.ndarray) -> Calendar | None:
    size = _regular(gaps, float(f"{_median(gaps):.9g}"))
    if size and size < 1:  # Such as 1949.083, a month that is rounded.
        span = sum(times[-1] - times[0] for times in series)
        per_unit = np.round(gaps / size).sum() / span
        size = 1 / round(per_unit) if abs(round(per_unit) / per_unit - 1) < 0.01 else 1 / per_unit
    return Counting(float(size)) if size else None


def _regular(gaps: np.ndarray, usual: float) -> float | None:
    """The step that these distances are multiples of: `usual` if it nearly is, or a divisor."""
    steps = gaps / usual
    if not len(gaps) or np.mean(abs(steps - np.maximum(steps.round(), 1)) < TOLERANCE) >= MOST:
        return float(usual)
    divisor = np.gcd.reduce(np.round(gaps * 1000).astype(np.int64)) / 1000
    return float(divisor) if 30 * divisor >= usual else None


def _are_monthly(series: list[np.ndarray], days: np.ndarray) -> bool:
    if _median(days) < 27:
        return False
    same_day = (
        np.ptp(times // DAY - _first_days(_months(times) + end)) == 0
        for times in series[:100]
        for end in (0, 1)
    )
    if sum(same_day) >= min(len(series), 100):
        return True
    near = abs(days / DAYS_PER_MONTH - np.round(days / DAYS_PER_MONTH)) < TOLERANCE
    return bool((days % days.min()).any() and near.mean() >= MOST)


def _median(values: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, method="lower"))


def _commonest(values: np.ndarray, otherwise: float) -> float:
    """The value that most of `values` have."""
    found, counts = np.unique(values, return_counts=True)
    return float(found[counts.argmax()]) if counts.max() > 0.6 * len(values) else otherwise


def _months(times: np.ndarray) -> np.ndarray:
    return np.asarray(_as_dates(times // DAY).astype("datetime64[M]").astype(np.int64))


def _first_days(months: np.ndarray) -> np.ndarray:
    return np.asarray(months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64))


def _workday(days: np.ndarray, roll: Literal["forward", "backward"]) -> np.ndarray:
    return np.asarray(np.busday_offset(_as_dates(days), 0, roll).astype(np.int64))


def _as_dates(days: np.ndarray) -> np.ndarray:
    return days.astype(np.int64).astype("datetime64[D]")
