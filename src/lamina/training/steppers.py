"""The ways of turning a run's batches into updates. A run chooses one when it starts."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.errors import ConfigError
from lamina.execution import scoring
from lamina.execution.batching import is_numeric
from lamina.execution.feed import Feed, rows_of
from lamina.execution.tasks import Gradients
from lamina.execution.updates.accumulation import accumulator_of
from lamina.execution.updates.trainer import Trainer, trainer_of
from lamina.network.network import Network
from lamina.training.interrupts import Interrupts
from lamina.training.listeners.base import watching_steps
from lamina.training.listeners.checkpoint import Checkpoint
from lamina.training.options import Fit
from lamina.training.overlap import overlapped

StepResults = Iterator[tuple[float, int, int]]
"""For each step, its loss and the numbers of examples and of batches that it took."""


@dataclass(frozen=True)
class Workload:
    """What a run trains, on what, and how.

    Attributes:
        extra: Fields to add to every batch's feed.
        cached: `data`, behind a frozen trunk that runs only once.
    """

    network: Network
    task: Gradients
    data: Dataset
    options: Fit
    extra: Feed
    cached: Dataset | None = None

    @property
    def trainer(self) -> Trainer:
        """Ask at each step: a listener may change the network, and so retire its trainer."""
        return trainer_of(self.network, self.task)

    def feed(self, batch: Batch) -> Feed:
        return self.trainer.feed(batch) | self.extra


class Stepper(ABC):
    """Makes a run's updates, and leaves each one's result in its network.

    Attributes:
        runs_ahead: Whether it cannot be left between two steps, and so heeds interrupts itself.
        workers: The number of processes that divide a batch.
        settings: What besides the options must be the same for a run to resume in mid-epoch.
    """

    runs_ahead: ClassVar[bool] = False
    workers = 1
    settings: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, workload: Workload) -> None:
        self.workload, self.batches_per_step = workload, workload.options.accumulate

    @abstractmethod
    def steps(self, batches: Iterator[Batch], done: int, interrupts: Interrupts) -> StepResults:
        """Train on the rest of an epoch, of which `done` batches came before these."""

    def evaluate(self, data: Dataset) -> Any:
        return scoring.evaluate(self.workload.network, Batch(data))


class SimpleStepper(Stepper):
    """One call for each batch."""

    def steps(self, batches: Iterator[Batch], done: int, interrupts: Interrupts) -> StepResults:
        network, task, extra = self.workload.network, self.workload.task, self.workload.extra
        for batch in batches:
            trainer = trainer_of(network, task)
            x, y = batch.x, batch.y if trainer.labelled else batch.x
            plain = batch.mask is None and batch.label_mask is None and batch.weight is None
            if plain and not extra and is_numeric(x) and is_numeric(y):
                yield trainer.step_arrays(x, y, True), len(x), 1
            else:
                feed = self.workload.feed(batch)
                yield trainer.step(feed, in_run=True), rows_of(feed), 1


class AccumulatingStepper(Stepper):
    """One update from several batches, as if they were one."""

    def steps(self, batches: Iterator[Batch], done: int, interrupts: Interrupts) -> StepResults:
        # Copies, since a reader may reuse its arrays for the next batch.
        feeds = ({k: v.copy() for k, v in self.workload.feed(one).items()} for one in batches)
        while group := list(itertools.islice(feeds, self.batches_per_step)):
            yield self._step(group), sum(map(rows_of, group)), len(group)

    def _step(self, feeds: list[Feed]) -> float:
        network, trainer = self.workload.network, self.workload.trainer
        if network.blueprint.options.truncate and trainer.labelled:
            raise ConfigError("Truncation updates after each piece, so accumulate must be 1.")
        rows, loss = [rows_of(feed) for feed in feeds], 0.0
        with network.lock:
            total = accumulator_of(network)
            for i, feed in enumerate(feeds):
                loss += trainer.gradients(feed, sum(rows), sum(rows[:i]))[0]
                total.add(i, len(feeds))
            with np.errstate(all="ignore"):
                network.loss[0] = loss
            trainer.commit()
        return loss


class OverlappingStepper(Stepper):
    """Prepares the next batch while a device computes."""

    runs_ahead = True

    def steps(self, batches: Iterator[Batch], done: int, interrupts: Interrupts) -> StepResults:
        listeners = self.workload.options.listeners
        periods = [one.every for one in listeners if isinstance(one, Checkpoint) and one.every]
        feeds = map(
            self.workload.feed, itertools.takewhile(lambda _: not interrupts.pending, batches)
        )
        steps = overlapped(self.workload.trainer, feeds, lambda i: any(i % n == 0 for n in periods))
        for loss, rows in steps:
            yield loss, rows, 1


def local_stepper(workload: Workload) -> Stepper:
    """The stepper for a run in this process."""
    network, options = workload.network, workload.options
    if options.accumulate > 1:
        return AccumulatingStepper(workload)
    may_lag = all(one.may_lag for one in watching_steps(options.listeners))
    if network.backend.overlaps and may_lag and not network.blueprint.options.truncate:
        return OverlappingStepper(workload)
    return SimpleStepper(workload)
