"""Batches of one example, from which batch norm can take no variance."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lamina.data.batch import Batch
from lamina.execution.feed import rows_of
from lamina.training.steppers import Stepper


class LoneExamples:
    """Refuses a run that has no other batches, and keeps a stray one from outweighing the rest.

    Attributes:
        weight: What the loss of an update on one example has been multiplied by.
    """

    def __init__(self, stepper: Stepper) -> None:
        self._stepper, self._workload, self.weight = stepper, stepper.workload, 1.0

    def screened(self, batches: Iterator[Batch], done: int, first: bool) -> Iterator[Batch]:
        """The rest of an epoch, after `done` batches. `first` says that the run begins here."""
        if not any(slot.is_statistic for slot in self._workload.trainer.slots):
            return batches
        batches = self._checked(batches) if first else batches
        return itertools.starmap(self._weighted, enumerate(batches, done))

    def _checked(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """An epoch has at most one short batch, so the first two tell."""
        trainer, seen, feed = self._workload.trainer, list[Batch](), None
        for batch in itertools.islice(batches, 2):
            feed = trainer.feed(batch)
            if rows_of(feed) > self._stepper.workers:
                return itertools.chain(seen, [batch], batches)
            seen.append(copy.deepcopy(batch))  # A reader may reuse its arrays.
        if feed is not None:
            trainer.check_batch_size({field: array[:1] for field, array in feed.items()})
        return itertools.chain(seen, batches)

    def _weighted(self, index: int, batch: Batch) -> Batch:
        """An example that has an update to itself counts as it would in a full batch."""
        workload, accumulate = self._workload, self._workload.options.accumulate
        if (
            (isinstance(batch.x, np.ndarray) and len(batch.x) > 1)
            or index % accumulate
            or workload.network.blueprint.options.reduction == "sum"
            or not workload.trainer.needing_larger_batch(workload.trainer.feed(batch))
        ):
            return batch
        self.weight = 1 / (workload.options.batch_size * accumulate)
        given = np.ones(1) if batch.weight is None else np.asarray(batch.weight)
        return replace(batch, weight=given * self.weight)
