"""The training loop: epochs of batches, with listeners, in a state that can be saved at any step."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.errors import ConfigError, DataError
from lamina.network.feed import Feed, rows_of
from lamina.network.inference import is_numeric
from lamina.network.network import Flaw
from lamina.network.trainer import Trainer, trainer_of
from lamina.training.checkpoint import Checkpoint
from lamina.training.history import History
from lamina.training.interrupts import Interrupts
from lamina.training.listener import STOP, Listener, Logs


@dataclass
class Position:
    """How far a run has come.

    Attributes:
        epoch: The epochs that it has finished. `step`, `batches`, `examples` and `loss` (a sum over
            those examples) are of the one that it is in.
        stopped: Whether a listener has ended it at the end of an epoch.
    """

    epoch: int = 0
    step: int = 0
    batches: int = 0
    examples: int = 0
    loss: float = 0.0
    stopped: bool = False
    history: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class Loop:
    """One run of `fit`, or of `pretrain` on one layer.

    Attributes:
        net: The public face of the network, for listeners.
        extra: Fields to add to every batch's feed.
        validate: Gives the logs of the validation data.
    """

    net: Any
    trainer: Trainer
    data: Dataset
    epochs: int
    batch_size: int
    shuffle: bool
    accumulate: int
    listeners: Sequence[Listener]
    extra: Feed
    validate: Callable[[], Logs]
    at: Position = field(default_factory=Position)

    def run(self, saved: Mapping[str, Any] | None) -> History:
        """Train to the end, going on from the `saved` result of `snapshot` if there is one."""
        # Checkpoints go last, so that they hold what the others made of the same step.
        self.listeners = sorted(self.listeners, key=lambda one: isinstance(one, Checkpoint))
        if saved:
            self._check_same(saved)
            self.at = Position(**saved["position"])
        network, error, count = self.trainer.network, None, self.data.batch_count(self.batch_size)
        steps = count and -(-count // self.accumulate)
        start = {
            "epoch": self.at.epoch,
            "epochs": self.epochs,
            "step": self.at.step,
            "steps": steps,
        }
        states = list(saved["listeners"]) if saved else []

        def end(listener: Listener) -> None:
            listener.on_end(self.net, {"history": History(self.at.history), "error": error})

        with ExitStack() as ending:
            ending.callback(self._leave_snapshot)
            network.run = self.snapshot
            try:
                for listener in self.listeners:
                    listener.on_start(self.net, dict(start))
                    ending.callback(end, listener)
                    if found := next((s for s in states if s[0] == type(listener).__name__), None):
                        states.remove(found)
                        listener.set_state(found[1])
                with Interrupts() as interrupts:
                    while self.at.epoch < self.epochs and not self.at.stopped:
                        if not self._steps(interrupts) or not self._end_epoch(interrupts):
                            break
            except BaseException as raised:
                error = raised
                raise
        return History(self.at.history)

    def snapshot(self) -> dict[str, Any]:
        states = [[type(one).__name__, one.get_state()] for one in self.listeners]
        return {
            "settings": self._settings(),
            "position": dict(vars(self.at)),
            "listeners": [state for state in states if state[1] is not None],
        }

    def _leave_snapshot(self) -> None:
        """A finished model remembers its run, but holds on to neither data nor listeners."""
        final = self.snapshot()
        if self.at.epoch >= self.epochs or self.at.stopped:
            final["listeners"] = []
        self.trainer.network.run = lambda: final

    def _settings(self) -> dict[str, Any]:
        names = ("batch_size", "shuffle", "accumulate")
        return {"layer": self.trainer.task.only} | {name: getattr(self, name) for name in names}

    def _check_same(self, saved: Mapping[str, Any]) -> None:
        if saved["position"]["batches"] and saved["settings"] != self._settings():
            raise ConfigError(
                f"The checkpoint is in mid-epoch of a run with {saved['settings']}, so it cannot go "
                f"on with {self._settings()}. Use the same, or lm.load it and fit without resume."
            )

    def _steps(self, interrupts: Interrupts) -> bool:
        """The rest of an epoch's updates. False if something stopped them."""
        at, progress = self.at, self.trainer.progress
        watchers = [one for one in self.listeners if type(one).on_step is not Listener.on_step]
        for loss, rows, batches in self._updates():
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
            if interrupts.pending:
                return False
        return True

    def _updates(self) -> Iterator[tuple[float, int, int]]:
        """Each update's loss, and the number of examples and of batches that it took."""
        network, task = self.trainer.network, self.trainer.task
        seed, epoch = network.blueprint.seed % 2**63, self.trainer.progress.epoch
        batches = iter(
            self.data.batches(self.batch_size, self.shuffle, seed, epoch, self.at.batches)
        )
        try:
            for batch in batches:
                # A listener may have changed the network, and so retired its trainer.
                trainer = network.trainers.get(task) or trainer_of(network, task)
                if self.accumulate == 1 and not self.extra and _is_plain(batch, trainer.labelled):
                    x = batch.x
                    yield trainer.step_arrays(x, batch.y if trainer.labelled else x), len(x), 1
                    continue
                group = [batch, *itertools.islice(batches, self.accumulate - 1)]
                feeds = [trainer.feed(one) | self.extra for one in group]
                loss = trainer.step(feeds[0]) if self.accumulate == 1 else trainer.accumulate(feeds)
                yield loss, sum(map(rows_of, feeds)), len(feeds)
        except Flaw as flaw:
            raise DataError(
                f"In batch {self.at.batches + 1} of epoch {self.at.epoch + 1}: {flaw}"
            ) from None

    def _end_epoch(self, interrupts: Interrupts) -> bool:
        at, progress = self.at, self.trainer.progress
        if not at.examples:
            raise DataError("The training data holds no examples.")
        measured = {"loss": at.loss / at.examples, **self.validate()}
        history = {name: [*at.history.get(name, ()), value] for name, value in measured.items()}
        self.at = at = Position(at.epoch + 1, history=history)
        progress.epoch += 1
        logs = {"epoch": at.epoch, "iteration": progress.iteration, **measured}
        for listener in self.listeners:
            at.stopped |= listener.on_epoch(self.net, logs) is STOP
        return not interrupts.pending


def _is_plain(batch: Batch, labelled: bool) -> bool:
    bare = batch.mask is None and batch.label_mask is None and batch.weight is None
    return bare and is_numeric(batch.x) and (is_numeric(batch.y) or not labelled)
