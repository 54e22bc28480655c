"""Training a network, or one layer of it: gradients, check, commit."""

import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from lamina.backends.base import PlanCache
from lamina.data.batch import Batch
from lamina.errors import ConfigError, DataError, DivergedError
from lamina.execution.batching import is_numeric, single_batch
from lamina.execution.checks import check_values
from lamina.execution.compiler import PERSISTENT, BoundCall, compiler_of
from lamina.execution.feed import Feed, Field, feed_of, rows_of
from lamina.execution.running import compute
from lamina.execution.scalars import COUNT, DIVISOR
from lamina.execution.tasks import Gradients, Inspect, Predict
from lamina.execution.updates.accumulation import Accumulator
from lamina.execution.updates.notices import Notices
from lamina.execution.updates.truncation import pieces
from lamina.execution.updates.update import runs_of, update_stages
from lamina.network.network import Network

WHOLE = Gradients()


def trainer_of(network: Network, task: Gradients = WHOLE) -> "Trainer":
    if (found := network.derived.get(task)) is None:
        with network.lock:
            found = network.derived[task] = Trainer(network, task)
    return found


class Trainer:
    """One way to train a network. `trainer_of` keeps one per task."""

    def __init__(self, network: Network, task: Gradients) -> None:
        blueprint = network.blueprint
        self._network, self.compiler = weakref.ref(network), compiler_of(network)
        self.task, self.labelled = task, task.source == "labels"
        self.progress = network.progress
        if task.source == "unsupervised" and task.only is not None:
            self.progress = network.pretraining_of(blueprint.by_name[task.only])
        self.slots, self.scalars = task.slots(blueprint), self.compiler.scalars
        self.runs = runs_of(self.slots)
        self.stages = update_stages(blueprint, self.slots, self.progress, self.scalars)
        self.key = network.key(0)
        self._id = object()
        self._commit: PlanCache[Any] = PlanCache()
        self._total: PlanCache[Accumulator] = PlanCache()
        if task.only is None:
            Notices(network).training(blueprint)

    @property
    def network(self) -> Network:
        """It owns the trainer, so whoever uses the trainer must hold the network too."""
        network = self._network()
        assert network is not None
        return network

    def feed(self, batch: Batch) -> Feed:
        feed = feed_of(
            self.network.blueprint, single_batch(self.network, batch, self.labelled), self.labelled
        )
        if rows_of(feed) == 0:
            raise DataError("The batch is empty.")
        return feed

    def step_arrays(self, x: Any, y: Any) -> float:
        """`step` on two bare arrays. For shapes that it has met, it does little but one call."""
        network, shapes = self.network, (self._id, x.shape, x.dtype, y.shape, y.dtype)
        call = self.compiler.calls.get(shapes)
        if call is None or not (x.flags.aligned and y.flags.aligned):
            feed = self.feed(Batch(x, y))
            loss = self.step(feed)
            if (
                is_numeric(x)
                and is_numeric(y)
                and len(feed) == 1 + self.labelled
                and not network.blueprint.options.truncate
            ):
                self.compiler.call(self.task, feed, self.stages, alias=shapes)
            return loss
        dtype = network.dtype
        arrays = [np.ascontiguousarray(x, dtype)]
        if self.labelled:
            arrays.append(np.ascontiguousarray(y, dtype))
        with network.lock:
            if call.plan.run(*self._buffers(len(x)), *arrays):
                self.progress.iteration += 1
                return network.loss.item()  # type: ignore[no-any-return]
            return self.step(self.feed(Batch(x, y)))

    def step(self, feed: Feed) -> float:
        """One update or, with truncation, one per piece. Returns the loss of the whole."""
        with self.network.lock:
            return math.fsum(self.steps(feed))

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
                Field("carry", name.removeprefix("carry:")): v for name, v in outputs.items()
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

    def accumulate(self, feeds: Sequence[Feed]) -> float:
        """One update from several batches, as if they were one."""
        network, rows = self.network, [rows_of(feed) for feed in feeds]
        if network.blueprint.options.truncate and self.labelled:
            raise ConfigError("Truncation updates after each piece, so accumulate must be 1.")
        with network.lock:
            total, loss = self._total.get(()) or self._total.put((), Accumulator(network)), 0.0
            for i, feed in enumerate(feeds):
                loss += self.gradients(feed, sum(rows), sum(rows[:i]))[0]
                total.add(i, len(feeds))
            with np.errstate(all="ignore"):
                network.loss[0] = loss
            self.commit()
            return loss

    def commit(self) -> None:
        """The rest of a step, on the gradients as they stand."""
        network = self.network
        with network.lock:
            plan = self._commit.get(()) or self._commit.put(
                (), self.compiler.backend.plan(self.stages, PERSISTENT, {})
            )
            network.filled_by = self
            committed = plan.run(*self._buffers(1))
            network.filled_by = None
            if not committed:
                self._diverged(None)
            self.progress.iteration += 1

    def _buffers(self, divisor: int, first_row: int = 0, ahead: int = 0) -> tuple[Any, ...]:
        network, progress, scalars, key = self.network, self.progress, self.scalars, self.key
        if network.filled_by is not self:
            network.kept_work.fill(0)
            network.filled_by = self
        iteration, numbers = progress.iteration + ahead, scalars.array
        if scalars.varying:
            scalars.advance(iteration, progress.epoch)
        numbers[COUNT], numbers[DIVISOR] = iteration + 1, divisor
        key[2], key[3] = iteration & 0xFFFFFFFF, first_row
        loss = network.loss
        return network.kept_params, network.kept_work, progress.kept_state, numbers, key, loss

    def call(self, feed: Feed, ahead: int = 0) -> tuple[BoundCall, tuple[Any, ...]]:
        """The plan of a whole step, and the buffers that come before the feed's.

        `ahead` counts the steps that are under way, and so not yet in the progress.
        """
        call = self.compiler.call(self.task, feed, self.stages)
        return call, self._buffers(rows_of(feed), 0, ahead)

    def _run(
        self, task: Gradients, feed: Feed, divisor: int, first_row: int, commit: bool
    ) -> dict[str, Any]:
        network = self.network
        call = self.compiler.call(task, feed, self.stages if commit else ())
        buffers = self._buffers(divisor, first_row)
        outputs = call.new_outputs()
        if not call.plan.run(*buffers, *feed.values(), *outputs.values()):
            check_values(network, call, feed, buffers)
            self._diverged(feed)
        self.progress.iteration += commit
        return outputs

    def _diverged(self, feed: Feed | None) -> NoReturn:
        network = self.network
        fault = self._first_fault(feed)
        network.work[network.blueprint.size :], network.loss[0] = 0, 0
        raise DivergedError(
            f"Training diverged at iteration {self.progress.iteration}: {fault} is not finite. "
            "This step changed nothing. Lower the learning rate, scale the inputs, or clip the "
            "gradients with gradient_normalization=lm.ClipL2(1.0)."
        )

    def _first_fault(self, feed: Feed | None) -> str:
        """The first thing to go wrong: an output going forward, or a gradient going back."""
        network, blueprint = self.network, self.network.blueprint
        if feed is not None:
            inputs = {field: array for field, array in feed.items() if field.role in ("x", "mask")}
            outputs = compute(network, Predict(training=True, everything=True), inputs, self.key)
            for node in blueprint.nodes:
                if not np.isfinite(outputs[f"y:{node.name}"]).all():
                    return f"the output of {node.label}"
        if not np.isfinite(network.loss[0]):
            names = list(blueprint.heads) if self.labelled else [self.task.only or ""]
            return f"the loss of {' and '.join(blueprint.by_name[name].label for name in names)}"
        with np.errstate(all="ignore"):
            squares = {
                slot: np.square(network.work[slot.place :][: slot.size]).sum()
                for slot in reversed(self.slots)
            }
        worst = max(
            squares, key=lambda slot: np.nan_to_num(squares[slot], nan=np.inf, posinf=np.inf)
        )
        subject = "the batch statistic" if worst.is_statistic else "the squared gradient of"
        return f"{subject} {worst.key!r} in {worst.node.label}"
