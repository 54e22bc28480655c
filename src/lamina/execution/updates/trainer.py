"""Training a network, or one layer of it: gradients, check, commit."""

import math
import weakref
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from lamina.backends.base import Plan, PlanCache
from lamina.data.batch import Batch
from lamina.engine.dims import Shape
from lamina.errors import DataError
from lamina.execution.batching import is_numeric, needs_encoding, single_batch
from lamina.execution.checks import check_values
from lamina.execution.compiler import PERSISTENT, BoundCall, compiler_of
from lamina.execution.feed import Feed, Field, converts_by_type, feed_of, rows_of
from lamina.execution.running import compute
from lamina.execution.scalars import COUNT, DIVISOR
from lamina.execution.tasks import Gradients, Inspect
from lamina.execution.trace.parameters import row_outputs
from lamina.execution.updates import divergence
from lamina.execution.updates.notices import Notices
from lamina.execution.updates.signals import signals_deferred
from lamina.execution.updates.tables import RowBuffers, tables_among
from lamina.execution.updates.truncation import pieces
from lamina.execution.updates.update import UpdateProgram
from lamina.network.network import Network, RowGradients

SUPERVISED = Gradients()
_STRETCH = 1 << 18


def trainer_of(network: Network, task: Gradients = SUPERVISED) -> "Trainer":
    key = Trainer if task is SUPERVISED or task == SUPERVISED else task  # A class hashes faster.
    if (found := network.derived.get(key)) is None:
        with network.lock:
            found = network.derived[key] = Trainer(network, task)
    return found


def trainers_of(network: Network) -> list["Trainer"]:
    return [one for one in list(network.derived.values()) if isinstance(one, Trainer)]


def _clear(work: Any) -> None:
    """Fill it with zeros. A stretch that is never written, as a frozen one, takes no memory."""
    if not isinstance(work, np.ndarray) or work.size <= _STRETCH:
        work.fill(0)
        return
    for stretch in np.split(work, range(_STRETCH, work.size, _STRETCH)):
        if stretch.any():
            stretch.fill(0)


class Trainer:
    """The updates of one task. `trainer_of` keeps one per task."""

    def __init__(self, network: Network, task: Gradients) -> None:
        blueprint = network.blueprint
        self._network, self.compiler = weakref.ref(network), compiler_of(network)
        self.task, self.labelled = task, task.source == "labels"
        self.progress, others = network.progress, blueprint.slots
        if task.source == "unsupervised" and task.only is not None:
            self.progress, others = network.pretraining_of(blueprint.by_name[task.only]), []
        elif task.only is None:
            Notices(network).training(blueprint)
        elif not self.progress.by_layer:
            self.progress.by_layer = True
            for key, one in list(network.derived.items()):
                if isinstance(one, Trainer):  # Its passes may span several layers.
                    del network.derived[key]
        self.slots, self.scalars = task.slots(blueprint), self.compiler.scalars
        trained = set(self.slots)
        self._idle = [
            slot.full_key
            for slot in others
            if not (slot in trained or slot.is_statistic or slot.param.pretrain_only)
        ]
        self.update = UpdateProgram(self.slots, self.progress, self.scalars)
        self.key = network.key(0)
        self._key_words = self.key.data  # Quicker to assign to than the array.
        self._native = blueprint.options.backend == "native"
        # Other backends, and gradients that are not applied at once, use the dense form.
        tables = tables_among(self.slots) if self._native else []
        self._tables, self._row_buffers = tuple(s.full_key for s in tables), RowBuffers(tables)
        self._row_updates: PlanCache[UpdateProgram] = PlanCache()
        self._commits: PlanCache[Plan] = PlanCache()
        self._after_lone_example = 0

    @property
    def network(self) -> Network:
        """It owns the trainer, so whoever uses the trainer must hold the network too."""
        network = self._network()
        assert network is not None
        return network

    def feed(self, batch: Batch) -> Feed:
        network = self.network
        feed = feed_of(
            network.blueprint, single_batch(network, batch, self.labelled), self.labelled
        )
        if rows_of(feed) == 0:
            raise DataError("The batch is empty.")
        return feed

    def step_arrays(self, x: np.ndarray, y: np.ndarray, in_run: bool = False) -> float:
        """`step` on two plain arrays. For shapes that it has met, it does little but one call."""
        network: Any = self._network()
        if network.schema is not None and self.labelled and needs_encoding(network, y):
            y = single_batch(network, Batch(x, y)).y
        alias = self.update, x.shape, x.dtype, y.shape, y.dtype
        call = self.compiler.calls.get(alias)
        if call is not None and x.flags.aligned and y.flags.aligned:
            arrays: tuple[np.ndarray, ...] = (np.ascontiguousarray(x, call.dtypes[0]),)
            if self.labelled:
                arrays += (np.ascontiguousarray(y, call.dtypes[1]),)
            if self.compiler.offsets:
                arrays = tuple(self.compiler.plain(call, *(x, y)[: len(arrays)]))
            with network.lock:
                rows = None
                if self._tables:
                    outputs, rows = self._row_buffers.of(call)
                    arrays += tuple(outputs.values())
                if self._apply(call.plan, self._buffers(network, len(x)) + arrays, rows):
                    return network.loss.item()  # type: ignore[no-any-return]
        feed = self.feed(Batch(x, y))
        loss = self.step(feed, in_run)
        if (
            is_numeric(x)
            and is_numeric(y)
            and len(feed) == 1 + self.labelled
            and converts_by_type(feed, x, y)
            and not (network.blueprint.options.truncate or self.needing_larger_batch(feed))
            and alias[0] is self.update
        ):
            self.step_call(feed, alias=alias)
        return loss

    def step(self, feed: Feed, in_run: bool = False) -> float:
        """One update or, with truncation, one per piece. Returns the loss of the batch.

        A batch that is too small for batch norm is refused unless it follows a larger one, or is
        `in_run`, which has looked at its batches as a whole.
        """
        with self.network.lock:
            lone = not in_run and self.needing_larger_batch(feed)
            if lone and self.progress.iteration == self._after_lone_example:
                self.check_batch_size(feed)
            loss = math.fsum(self.steps(feed))
            if lone:
                self._after_lone_example = self.progress.iteration
            return loss

    def needing_larger_batch(self, feed: Feed) -> list[str]:
        """The names of the layers to whose batch norm this batch gives one value per channel."""
        if rows_of(feed) > 1 or not any(slot.is_statistic for slot in self.slots):
            return []
        layers = self.compiler.traced_for(self.task, feed)[0].needing_larger_batch
        return [name for name in layers if self.task.only in (None, name)]

    def check_batch_size(self, feed: Feed) -> None:
        """Refuse to train on nothing but batches like this one, if batch norm cannot."""
        for name in self.needing_larger_batch(feed):
            raise DataError(
                f"{self.network.blueprint.by_name[name].label} gets one value per channel from "
                "each batch, and batch norm needs more to find a variance. Use larger batches "
                "(on a cluster, for each worker), freeze that layer, or use lm.LayerNorm."
            )

    def steps(self, feed: Feed, first_row: int = 0) -> Iterator[float]:
        """The updates of one batch, and the loss before each. `first_row` moves the draws on."""
        network, task = self.network, self.task
        parts = pieces(network.blueprint, feed) if self.labelled else [feed]
        if len(parts) > 1:
            task = replace(task, truncated=True)
            compute(network, Inspect(), feed)  # Bad data in a late piece must stop the early ones.
        carried: Feed = {}
        for part in parts:
            outputs = self._run(task, part | carried, rows_of(feed), first_row, commit=True)
            carried = {
                Field("carry", name.removeprefix("carry:")): state
                for name, state in outputs.items()
                if name.startswith("carry:")
            }
            yield network.loss.item()

    def gradients(
        self, feed: Feed, divisor: int | None = None, first_row: int = 0
    ) -> tuple[float, dict[str, Any]]:
        """Fill the network's `work`, and return the loss and the task's outputs.

        A part of a larger batch gives that batch's size as `divisor`, and its own place in it.
        """
        with self.network.lock:
            self.network.filled_by = None  # Users may have written anywhere in the gradients.
            outputs = self._run(self.task, feed, divisor or rows_of(feed), first_row, commit=False)
            return self.network.loss.item(), outputs

    def commit(self) -> None:
        """The rest of a step, on the gradients as they stand."""
        network, update = self.network, self.update
        with network.lock:
            plan = self._commits.get(update) or self._commits.put(
                update, self.compiler.backend.plan([update.program], PERSISTENT, {})
            )
            network.spread_rows()
            network.filled_by = self
            buffers = self._buffers(network, 1)
            network.filled_by = None
            if not self._apply(plan, buffers):
                self._recover(None)
                self.commit()

    def call(self, feed: Feed, ahead: int = 0) -> tuple[BoundCall, tuple[Any, ...]]:
        """The plan of a whole step, and the buffers that come before the feed's.

        `ahead` counts the steps that are under way, and so not yet in the progress.
        """
        return self.step_call(feed), self._buffers(self.network, rows_of(feed), 0, ahead)

    def step_call(
        self, feed: Feed, task: Gradients | None = None, alias: Hashable = None
    ) -> BoundCall:
        """The plan of the gradients and the update, with tables' gradients as rows."""
        task, update = task or self.task, self.update
        if self._tables:
            task = replace(task, tables=self._tables)
            shapes = self.compiler.traced_for(task, feed)[0].outputs
            counts = tuple(shapes.items())
            update = self._row_updates.get((update, counts)) or self._row_updates.put(
                (update, counts), self._row_update(shapes)
            )
        return self.compiler.call(task, feed, [update.program], alias=alias)

    def _row_update(self, outputs: Mapping[str, Shape]) -> UpdateProgram:
        counts = {s: shape[0] for s in self.slots if (shape := outputs.get(row_outputs(s)[0]))}
        return UpdateProgram(self.slots, self.progress, self.scalars, self.update.exact, counts)

    def new_outputs(self, call: BoundCall) -> dict[str, np.ndarray]:
        """Arrays for a step's plan to fill."""
        return call.new_outputs(self._row_buffers.of(call)[0])

    def count(self, updates: int) -> None:
        """Count updates that others have run."""
        self.progress.missed = self._missed_after(updates)
        self.progress.iteration += updates

    def _missed_after(self, updates: int) -> dict[str, int]:
        missed = self.progress.missed
        return missed | {key: missed.get(key, 0) + updates for key in self._idle}

    def _apply(
        self, plan: Plan, buffers: tuple[Any, ...], rows: RowGradients | None = None
    ) -> bool:
        """Run a plan that updates, and count it if it did, even if a signal's handler raises."""
        progress = self.progress
        missed = self._missed_after(1) if self._idle else progress.missed
        results: list[bool] = []
        try:
            if self._native:
                # Handlers run between bytecodes, and there are none until the result is stored.
                results += starmap(plan.run, (buffers,))
            else:
                with signals_deferred():
                    results.append(plan.run(*buffers))
        finally:
            if results and results[0]:
                progress.iteration, progress.missed = progress.iteration + 1, missed
                if rows is not None:
                    self.network.keep_rows(rows)
        return results[0]

    def _replay_ended_rates(self, iteration: int) -> None:
        progress, epoch, scalars = self.progress, self.progress.epoch, self.scalars
        rates = {at: scalars.varying[at] for at in self.update.rates if at in scalars.varying}
        if progress.repeats is None:
            progress.repeats = any(rate.has_ended(iteration, epoch) for rate in rates.values())
        for place, rate in rates.items():
            if progress.restart and progress.restart.applies_to(rate):
                scalars.array[place] = rate.partway(progress.restart.share(iteration, epoch))
            elif progress.repeats and rate.has_ended(iteration, epoch):
                scalars.array[place] = rate.repeated(iteration, epoch)

    def _buffers(
        self, network: Network, divisor: int, first_row: int = 0, ahead: int = 0
    ) -> tuple[Any, ...]:
        progress, scalars, key = self.progress, self.scalars, self.key
        if network.filled_by is not self:
            _clear(network.kept_work)
            network.row_gradients = {}
            network.filled_by = self
        iteration, numbers = progress.iteration + ahead, scalars.array
        if scalars.varying:
            scalars.advance(iteration, progress.epoch)
            if progress.restart or progress.repeats is not False:
                self._replay_ended_rates(iteration)
        for place, name in self.update.counts:
            numbers[place] = iteration + 1 - progress.missed.get(name, 0)
        numbers[COUNT], numbers[DIVISOR] = iteration + 1, divisor
        self._key_words[2], self._key_words[3] = iteration & 0xFFFFFFFF, first_row
        loss = network.loss
        return network.kept_params, network.kept_work, progress.kept_state, numbers, key, loss

    def _run(
        self, task: Gradients, feed: Feed, divisor: int, first_row: int, commit: bool
    ) -> dict[str, Any]:
        network = self.network
        if commit and self._tables:
            call = self.step_call(feed, task)
            buffers, outputs = self._buffers(network, divisor, first_row), self.new_outputs(call)
            arrays = (*buffers, *feed.values(), *outputs.values())
            if self._apply(call.plan, arrays, self._row_buffers.of(call)[1]):
                return outputs
            check_values(network, call, feed, buffers)
            network.row_gradients = {}  # The dense form finds the cause.
        while True:
            call = self.compiler.call(task, feed, [self.update.program] if commit else ())
            buffers, outputs = self._buffers(network, divisor, first_row), call.new_outputs()
            arrays = (*buffers, *feed.values(), *outputs.values())
            if self._apply(call.plan, arrays) if commit else call.plan.run(*arrays):
                return outputs
            check_values(network, call, feed, buffers)
            self._recover(feed)

    def _recover(self, feed: Feed | None) -> None:
        """After a guard has failed on good data: raise, unless an exact one may yet pass."""
        network = self.network
        cause = divergence.in_gradients(network, self.task, self.slots, feed, self.key)
        if cause is None and not self.update.exact:
            self.update = UpdateProgram(self.slots, self.progress, self.scalars, exact=True)
            return
        cause = cause or divergence.in_update(network, self.progress, self.update, self.scalars)
        network.work[network.blueprint.size :], network.loss[0] = 0, 0
        raise divergence.error(self.progress.iteration, cause)
