"""The training loop: epochs of batches, with listeners, resumable at any step."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.errors import ConfigError, DataError
from lamina.execution.batching import is_numeric
from lamina.execution.checks import InvalidValueError
from lamina.execution.feed import Feed, rows_of
from lamina.execution.updates.pipeline import overlapped
from lamina.execution.updates.trainer import Trainer, trainer_of
from lamina.training.history import History
from lamina.training.interrupts import Interrupts
from lamina.training.listeners.base import STOP, Listener, Logs
from lamina.training.listeners.checkpoint import Checkpoint
from lamina.training.listeners.early_stopping import EarlyStopping


@dataclass
class Position:
    """How far a run has come.

    Attributes:
        epoch: The epochs that it has finished. `step`, `batches`, `examples` and `loss` (a sum over
            those examples) are of the one that it is in.
        stopped: Whether a listener has ended it at the end of an epoch.
        earlier: The history of the layers that were pretrained before this one.
    """

    epoch: int = 0
    step: int = 0
    batches: int = 0
    examples: int = 0
    loss: float = 0.0
    stopped: bool = False
    history: dict[str, list[float]] = field(default_factory=dict)
    earlier: dict[str, list[float]] = field(default_factory=dict)


class Workers(ABC):
    """Other processes that make a run's updates, and leave each one's result in its network.

    Attributes:
        settings: What else must be the same for a run to be resumed in mid-epoch.
    """

    batches_per_step: int
    settings: dict[str, Any]

    @abstractmethod
    def updates(self, loop: "Loop", batches: Iterator[Batch]) -> Iterator[tuple[float, int, int]]:
        """For the rest of the epoch, each step's loss and its numbers of examples and batches."""

    @abstractmethod
    def evaluate(self, data: Dataset) -> Any:
        """As `scoring.evaluate`."""


@dataclass
class Loop:
    """One run of `fit`, or of `pretrain` on one layer.

    Attributes:
        net: The public face of the network, for listeners.
        extra: Fields to add to every batch's feed.
        validate: Gives the logs of the validation data, `held_out`.
    """

    net: Any
    trainer: Trainer
    data: Dataset
    held_out: Dataset | None
    epochs: int
    batch_size: int
    shuffle: bool
    accumulate: int
    listeners: Sequence[Listener]
    extra: Feed
    validate: Callable[[], Logs]
    at: Position = field(default_factory=Position)
    workers: Workers | None = None
    _started: list[Listener] = field(default_factory=list)

    def run(self, saved: Mapping[str, Any] | None) -> History:
        """Train to the end, going on from the `saved` result of `snapshot` if there is one.

        The history that it returns starts with the position's `earlier` one.
        """
        # Checkpoints go last, so that they hold what the others made of the same step.
        self.listeners = sorted(self.listeners, key=lambda one: isinstance(one, Checkpoint))
        if saved:
            self._check_same(saved)
            self.at = Position(**saved["position"])
        states, error = list(saved["listeners"]) if saved else [], None
        self.trainer.network.run = self.snapshot
        try:
            with Interrupts() as interrupts:
                for listener in self.listeners:
                    self._start(listener, states)
                while self.at.epoch < self.epochs and not (self.at.stopped or interrupts.pending):
                    if not self._steps(interrupts):
                        break
                    self._end_epoch(interrupts)
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._end(error)
        return History(self.at.earlier).followed_by(self.at.history)

    def _start(self, listener: Listener, states: list[Any]) -> None:
        """Start the listener, and give it the first of the `states` that its class saved."""
        count = self.data.batch_count(self.batch_size)
        per_step = self.workers.batches_per_step if self.workers else self.accumulate
        logs = {
            "iteration": self.trainer.progress.iteration,
            "epoch": self.at.epoch,
            "step": self.at.step,
            "history": History().followed_by(self.at.history),
            "epochs": self.epochs,
            "steps": count and -(-count // per_step),
            "batch_size": self.batch_size,
            "data": self.data,
            "validation": self.held_out,
            "layer": self.trainer.task.only,
        }
        listener.on_start(self.net, logs)
        self._started.append(listener)
        names = [name for name, _ in states]
        if type(listener).__name__ in names:
            state = states.pop(names.index(type(listener).__name__))[1]
            if state is not None:
                listener.set_state(state)

    def _end(self, error: BaseException | None) -> None:
        """Checkpoints end on the run's own weights, and the others on those that it returns."""
        logs = {"history": History().followed_by(self.at.history), "error": error}
        ordered = sorted(
            self._started,
            key=lambda one: (not isinstance(one, Checkpoint), not isinstance(one, EarlyStopping)),
        )
        with ExitStack() as last_to_first:
            last_to_first.callback(self._leave_snapshot)
            for listener in reversed(ordered):
                last_to_first.callback(listener.on_end, self.net, logs)

    def snapshot(self) -> dict[str, Any]:
        return {
            "settings": self._settings(),
            "position": dict(vars(self.at)),
            "listeners": [[type(one).__name__, one.get_state()] for one in self._started],
        }

    def _leave_snapshot(self) -> None:
        """A finished model remembers its run, but holds on to neither data nor listeners."""
        final = self.snapshot()
        if self.at.epoch >= self.epochs or self.at.stopped:
            final["listeners"] = []
        self.trainer.network.run = lambda: final

    def _settings(self) -> dict[str, Any]:
        names = ("batch_size", "shuffle", "accumulate")
        return {
            "layer": self.trainer.task.only,
            "batches": self.data.batch_count(self.batch_size),
            **{name: getattr(self, name) for name in names},
            **(self.workers.settings if self.workers else {}),
        }

    def _check_same(self, saved: Mapping[str, Any]) -> None:
        then, now = saved["settings"], self._settings()
        changes = [
            f"{name} was {then.get(name)}, not {now.get(name)}"
            for name in now | then
            if then.get(name) != now.get(name)
        ]
        if saved["position"]["batches"] and changes:
            raise ConfigError(
                f"The checkpoint is in mid-epoch of another run: {'; '.join(changes)}. Use the "
                "same data and options, or lm.load it and fit without resume."
            )

    def _steps(self, interrupts: Interrupts) -> bool:
        """The rest of an epoch's updates. False if something stopped them."""
        at, progress = self.at, self.trainer.progress
        watchers = [one for one in self.listeners if type(one).on_step is not Listener.on_step]
        overlap = (
            self.trainer.network.backend.overlaps
            and self.workers is None
            and self.accumulate == 1
            and not self.trainer.network.blueprint.options.truncate
            and all(one.may_lag for one in watchers)
        )
        for loss, rows, batches in self._updates(interrupts if overlap else None):
            at.step, at.batches, at.examples = at.step + 1, at.batches + batches, at.examples + rows
            at.loss += loss * rows
            if watchers:
                logs = {
                    "loss": loss,
                    "iteration": progress.iteration,
                    "epoch": at.epoch + 1,
                    "step": at.step,
                }
                if STOP in [one.on_step(self.net, logs) for one in watchers]:
                    return False
            if interrupts.pending and not overlap:
                return False
        return not (overlap and interrupts.pending)

    def _updates(self, overlap_until: Interrupts | None) -> Iterator[tuple[float, int, int]]:
        """Each update's loss, and the number of examples and of batches that it took.

        Updates that overlap cannot be left halfway, so they stop by themselves at an interrupt.
        """
        network, task = self.trainer.network, self.trainer.task
        seed, epoch = network.blueprint.seed % 2**63, self.trainer.progress.epoch
        batches = iter(
            self.data.batches(self.batch_size, self.shuffle, seed, epoch, self.at.batches)
        )
        try:
            if self.workers:
                yield from self.workers.updates(self, batches)
                return
            if overlap_until:
                trainer = trainer_of(network, task)
                taken = itertools.takewhile(lambda _: not overlap_until.pending, batches)
                feeds_to_come = (trainer.feed(one) | self.extra for one in taken)
                for loss, rows in overlapped(trainer, feeds_to_come, self._saves_at):
                    yield loss, rows, 1
                return
            for batch in batches:
                # A listener may have changed the network, and so retired its trainer.
                trainer = trainer_of(network, task)
                if self.accumulate == 1 and not self.extra and _is_plain(batch, trainer.labelled):
                    x = batch.x
                    yield trainer.step_arrays(x, batch.y if trainer.labelled else x), len(x), 1
                    continue
                group = [batch, *itertools.islice(batches, self.accumulate - 1)]
                feeds = [trainer.feed(one) | self.extra for one in group]
                loss = trainer.step(feeds[0]) if self.accumulate == 1 else trainer.accumulate(feeds)
                yield loss, sum(map(rows_of, feeds)), len(feeds)
        except InvalidValueError as error:
            raise DataError(
                f"In batch {self.at.batches + 1} of epoch {self.at.epoch + 1}: {error}"
            ) from None

    def _saves_at(self, iteration: int) -> bool:
        periods = (one.every for one in self.listeners if isinstance(one, Checkpoint))
        return any(every and iteration % every == 0 for every in periods)

    def _end_epoch(self, interrupts: Interrupts) -> None:
        at, progress = self.at, self.trainer.progress
        if not at.examples:
            raise DataError("The training data holds no examples.")
        with interrupts.allowed():
            measured = {"loss": at.loss / at.examples, **self.validate()}
        history = History(at.history).followed_by({name: [v] for name, v in measured.items()})
        self.at = at = Position(at.epoch + 1, history=history, earlier=at.earlier)
        progress.epoch += 1
        logs = {"epoch": at.epoch, "iteration": progress.iteration, **measured}
        for listener in self.listeners:
            at.stopped |= listener.on_epoch(self.net, logs) is STOP


def _is_plain(batch: Batch, labelled: bool) -> bool:
    bare = batch.mask is None and batch.label_mask is None and batch.weight is None
    return bare and is_numeric(batch.x) and (is_numeric(batch.y) or not labelled)
