"""Running the examples of several requests together, each with the answer that it gets alone."""

import functools
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lamina.data.batch import Batch
from lamina.errors import LaminaError
from lamina.execution.checks import InvalidValueError, counting_from
from lamina.execution.chunking import chunks
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Feed, feed_of, rows_of
from lamina.execution.inference import PREDICT
from lamina.execution.outputs import concatenated, named
from lamina.execution.rounding import paddable_series
from lamina.execution.running import compute
from lamina.network.network import Network
from lamina.serving.encoders import ArrayEncoder, Example
from lamina.serving.limits import MAX_OUTPUT_VALUES, RequestError

MAX_ROWS = 64
# Rows times padded length, beyond which a batch gains no speed.
_MAX_STEPS = 2048
_LEAST_LENGTH = 16
_WARM_UP_SECONDS = 3.0

Signature = tuple[tuple[str, tuple[int, ...], np.dtype[np.generic]], ...]

logger = logging.getLogger("lamina")


@dataclass(eq=False)
class Job:
    """A request's examples, which it lists in the field `name`, and what came of them."""

    examples: Sequence[Example]
    name: str
    outputs: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)
    error: RequestError | None = None


class _Row(NamedTuple):
    """One example. `steps` is its length if it can be padded, and otherwise 0."""

    job: Job
    at: int
    steps: int

    @property
    def example(self) -> Example:
        return self.job.examples[self.at]

    def fail(self, problem: str, status: int = 400) -> None:
        place = f"{self.job.name}[{self.at}]"
        self.job.error = self.job.error or RequestError(place, problem, status)


class Runner:
    """Batches have a power of two of rows and of steps, since each shape costs a plan.

    Examples of different requests share a batch only where the traced program shows that rows do
    not meet, and differ in length only where each layer is known to ignore masked steps.
    """

    def __init__(self, network: Network, takes_text: bool) -> None:
        self._network, blueprint = network, network.blueprint
        self._blueprint, self._outputs = blueprint, [blueprint.shapes[n] for n in blueprint.outputs]
        self._axes = {name: axis - 1 for name, axis in paddable_series(blueprint).items()}
        # As in `predict`, texts are padded to a fixed length that the network declares.
        self._length = next(iter(blueprint.inputs.values())).shape[0] if takes_text else None
        if self._length:
            self._axes = dict.fromkeys(blueprint.inputs, 0)
        per_step = sum(math.prod(filter(None, shape)) for shape in self._outputs if shape.series)
        self._max_steps = min(_MAX_STEPS, MAX_OUTPUT_VALUES // max(1, per_step))
        self._is_separable = functools.lru_cache(maxsize=1024)(self._traces_separably)

    def check_output_size(self, job: Job) -> None:
        """An output's free sizes are taken to be as large as an input's."""
        shapes, total = self._blueprint.shapes, 0
        fixed = sum(math.prod(shape) for shape in self._outputs if None not in shape)
        scaled = sum(math.prod(filter(None, shape)) for shape in self._outputs if None in shape)
        for example in job.examples if scaled else ():
            sizes = (x.size // math.prod(filter(None, shapes[n])) for n, x in example.items())
            total += scaled * max(sizes)
        if (total := total + fixed * len(job.examples)) > max(MAX_OUTPUT_VALUES, fixed):
            problem = f"The answer would have {total:,} values, of {MAX_OUTPUT_VALUES:,} at most."
            raise RequestError(job.name, problem, 413)

    def run(self, jobs: Sequence[Job]) -> None:
        """Give each job its outputs or its error."""
        groups: dict[tuple[Signature, bool, Job | None], list[_Row]] = defaultdict(list)
        for job in jobs:
            for at, example in enumerate(job.examples):
                steps, signature = self._classified(example)
                owner = None if self._is_separable(signature) else job
                groups[signature, bool(steps), owner].append(_Row(job, at, steps))
        for (*_, owner), rows in groups.items():
            if owner is None:
                for batch in self._batches(rows):
                    self._run_isolating(batch)
            else:
                for batch in [[row] for row in rows] if self._blueprint.unbatched else [rows]:
                    self._run_or_fail(batch)

    def warm_up(self, arrays: ArrayEncoder) -> None:
        """Pack the weights, and plan the commonest shapes for as long as the time allows."""
        deadline = time.monotonic() + _WARM_UP_SECONDS
        lengths = (16, 32, 64) if self._axes and not self._length else (self._length or 0,)
        example = arrays.zeros(1) if self._axes else arrays.zeros()
        steps, signature = self._classified(example)
        row = _Row(Job([example], "sample"), 0, steps)
        for count in (1, 2, 4, 8, 16, 32) if self._is_separable(signature) else (1,):
            for length in lengths:
                if time.monotonic() > deadline or count * length > max(self._max_steps, length):
                    continue
                try:
                    self._computed(self._feed([row] * count, count, length))
                except LaminaError:
                    return  # A model need not take zeros, or these sizes.

    def _classified(self, example: Example) -> tuple[int, Signature]:
        """The steps to pad, and what the examples of one batch must have in common."""
        lengths = {example[name].shape[axis] for name, axis in self._axes.items()}
        steps, signature = lengths.pop() if len(lengths) == 1 else 0, []
        for name, x in example.items():
            shape = list(x.shape)
            if steps and name in self._axes:
                shape[self._axes[name]] = self._length or _LEAST_LENGTH
            signature.append((name, tuple(shape), x.dtype))
        return steps, tuple(signature)

    def _traces_separably(self, signature: Signature) -> bool:
        if self._blueprint.unbatched or self._blueprint.batch:
            return self._blueprint.batch == 1 and not self._blueprint.unbatched
        x = {name: np.zeros((1, *shape), dtype) for name, shape, dtype in signature}
        try:
            feed = feed_of(self._blueprint, Batch(x))
            traced, _ = compiler_of(self._network).traced_for(PREDICT, feed)
        except Exception:  # Running the request will report it.
            return False
        return bool(traced.row_shapes) and not traced.draws

    def _batches(self, rows: list[_Row]) -> Iterator[list[_Row]]:
        """Series are rounded up in number, as masked steps cost little. Others go as 8 + 4 + 1."""
        rows.sort(key=lambda row: -row.steps)
        while rows:
            if rows[0].steps:
                fitting = max(1, self._max_steps // self._padded_length(rows[0].steps))
            else:
                fitting = len(rows)
            count = min(MAX_ROWS, 1 << (fitting.bit_length() - 1))
            yield rows[:count]
            rows = rows[count:]

    def _padded_length(self, steps: int) -> int:
        return self._length or (steps and max(_LEAST_LENGTH, _power_of_two_from(steps)))

    def _run_isolating(self, rows: list[_Row]) -> None:
        """A batch that fails is halved, until the example at fault runs alone."""
        if not (rows := [row for row in rows if row.job.error is None]):
            return
        length = self._padded_length(max(row.steps for row in rows))
        try:
            outputs = self._computed(self._feed(rows, _power_of_two_from(len(rows)), length))
        except Exception:
            if len(rows) == 1:
                self._run_or_fail(rows)
            else:
                self._run_isolating(rows[: len(rows) // 2])
                self._run_isolating(rows[len(rows) // 2 :])
        else:
            self._deliver(rows, outputs)

    def _run_or_fail(self, rows: list[_Row]) -> None:
        """Examples of one request, as `predict` would run them."""
        steps = {row.steps for row in rows}
        length = self._length or (max(steps) if len(steps) > 1 else 0)
        try:
            self._deliver(rows, self._computed(self._feed(rows, len(rows), length)))
        except InvalidValueError as error:
            found, (first, *others), expected = error.args[0], error.index or [0], error.args[2]
            where = f" at {others}" if others else ""
            rows[min(first, len(rows) - 1)].fail(f"{found}{where}, where it needs {expected}.")
        except LaminaError as error:
            rows[0].fail(str(error))
        except Exception as error:
            logger.error("The model failed on a request: %r", error)
            rows[0].fail("The model failed. The server's log has the cause.", 500)

    def _feed(self, rows: Sequence[_Row], count: int, length: int) -> Feed:
        """With `count` rows and, unless that is 0, `length` steps. Spare rows repeat the last."""
        x, spare = {}, count - len(rows)
        for name, first in rows[0].example.items():
            arrays = [row.example[name] for row in rows] + [rows[-1].example[name]] * spare
            if not length or name not in self._axes:
                x[name] = np.stack(arrays)
                continue
            axis = self._axes[name]
            shape = (count, *first.shape[:axis], length, *first.shape[axis + 1 :])
            x[name] = np.zeros(shape, first.dtype)
            for slot, array in zip(x[name], arrays, strict=True):
                slot[tuple(map(slice, array.shape))] = array
        steps = np.array([row.steps for row in rows] + [1] * spare)
        mask = np.arange(length) < steps[:, None] if length else None
        return feed_of(self._blueprint, Batch(x, mask=mask))

    def _computed(self, feed: Feed) -> dict[str, np.ndarray]:
        parts, done = [], 0
        for chunk in chunks(self._network, PREDICT, feed):
            with counting_from(done):
                parts.append(compute(self._network, PREDICT, chunk))
            done += rows_of(chunk)
        return named(concatenated(parts))

    def _deliver(self, rows: Sequence[_Row], outputs: dict[str, np.ndarray]) -> None:
        for at, row in enumerate(rows):
            own = row.job.outputs[row.at] = {}
            for name, y in outputs.items():
                shape = self._blueprint.shapes[name]
                if not self._blueprint.unbatched:
                    y = y[at]
                    if row.steps and shape.series and shape[0] is None:
                        y = y.take(range(row.steps), shape.time_axis - 1)
                if not np.isfinite(y).all():
                    row.fail("The model's output is not finite. Its numbers may be too large.")
                own[name] = y


def _power_of_two_from(size: int) -> int:
    return 1 << (size - 1).bit_length()
