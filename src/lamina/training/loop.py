"""The training loop: epochs of batches, with listeners, resumable at any step."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.errors import ConfigError, DataError
from lamina.execution.checks import InvalidValueError
from lamina.execution.updates.rates import changed_rates, set_learning_rate
from lamina.network.progress import Restart
from lamina.nn.schedules import Schedule
from lamina.training.history import History
from lamina.training.interrupts import Interrupts
from lamina.training.listeners.base import STOP, Listener, Logs, Model, watching_steps
from lamina.training.listeners.checkpoint import Checkpoint
from lamina.training.listeners.early_stopping import EarlyStopping
from lamina.training.listeners.progress_bar import ProgressBar
from lamina.training.lone_examples import LoneExamples
from lamina.training.steppers import Stepper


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


class Loop:
    """One run of `fit`, or of `pretrain` on one layer.

    Args:
        net: The public face of the network, for listeners.
        validate: Gives the logs of the validation data, `held_out`.
        earlier: The history of the layers that were pretrained before this one.
        last: Whether the call ends with this loop.
    """

    def __init__(
        self,
        net: Model,
        stepper: Stepper,
        held_out: Dataset | None,
        validate: Callable[[Dataset], Logs],
        earlier: History | None = None,
        last: bool = True,
    ) -> None:
        self.net, self.stepper, self.held_out, self.validate = net, stepper, held_out, validate
        self.workload, self.options = stepper.workload, stepper.workload.options
        self.progress = self.workload.trainer.progress
        self.at, self._last = Position(earlier=earlier or {}), last
        self._batch_count = self.workload.data.batch_count(self.options.batch_size)
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        shown = on_terminal if self.options.progress is None else self.options.progress
        listeners = [*([ProgressBar()] if shown else []), *self.options.listeners]
        # Checkpoints go last, so that they hold what the others made of the same step.
        self.listeners = sorted(listeners, key=lambda one: isinstance(one, Checkpoint))
        self._started: list[Listener] = []
        self._lone, self._declared = LoneExamples(stepper), self.workload.network.blueprint
        self._resumed_rates: dict[str, Schedule] = {}

    def run(self, saved: Mapping[str, Any] | None) -> History:
        """Train to the end, going on from the `saved` result of `snapshot` if there is one.

        The history that it returns starts with the position's `earlier` one.
        """
        if saved:
            self._check_same(saved)
            self.at = Position(**saved["position"])
            self._resumed_rates = saved.get("rates", {})
            self.progress.restart = Restart(*saved["restart"]) if saved.get("restart") else None
        else:
            self.progress.restart = self._restart()
        self.progress.repeats = False
        states = list(saved["listeners"]) if saved else []
        self.workload.network.run = self.snapshot
        try:
            with Interrupts() as interrupts:
                for listener in self.listeners:
                    self._start(listener, states)
                for name, rate in self._resumed_rates.items():
                    set_learning_rate(self.workload.network, rate, [name])
                self._declared = self.workload.network.blueprint
                while not (self._is_finished() or interrupts.pending) and self._steps(interrupts):
                    self._end_epoch(interrupts)
        except BaseException as error:
            self._end(error)
            raise
        self._end(None)
        return History(self.at.earlier).followed_by(self.at.history)

    def _is_finished(self) -> bool:
        return self.at.epoch >= self.options.epochs or self.at.stopped

    def _restart(self) -> Restart | None:
        """A trained network whose learning rate has ended would learn nothing without one."""
        progress, epochs, trainer = self.progress, self.options.epochs, self.workload.trainer
        updates = None
        if self._batch_count and not self.workload.network.blueprint.options.truncate:
            updates = epochs * -(-self._batch_count // self.options.accumulate)
        restart = Restart(progress.iteration, progress.epoch, updates, epochs)
        rates = (trainer.scalars.varying.get(place) for place in trainer.update.rates)
        needed = progress.iteration and any(rate and restart.applies_to(rate) for rate in rates)
        return restart if needed else None

    def _start(self, listener: Listener, states: list[Any]) -> None:
        """Start the listener, and give it the first of the `states` that its class saved."""
        count = self._batch_count
        logs = {
            "iteration": self.progress.iteration,
            "epoch": self.at.epoch,
            "step": self.at.step,
            "history": History().followed_by(self.at.history),
            "epochs": self.options.epochs,
            "steps": count and -(-count // self.stepper.batches_per_step),
            "batch_size": self.options.batch_size,
            "data": self.workload.data,
            "validation": self.held_out,
            "layer": self.workload.task.only,
            "earlier": History(self.at.earlier),
            "resume": self.options.resume,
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
        """What a checkpoint keeps of the run. "rates" are those that listeners have set."""
        rates = changed_rates(self._declared, self.workload.network.blueprint)
        return {
            "settings": self._settings(),
            "position": dict(vars(self.at)),
            "finished": self._last and self._is_finished(),
            "restart": list(self.progress.restart or ()),
            "rates": self._resumed_rates | rates,
            "listeners": [[type(one).__name__, one.get_state()] for one in self._started],
        }

    def _leave_snapshot(self) -> None:
        """A finished model remembers its run, but holds on to neither data nor listeners."""
        try:
            final = self.snapshot()
        finally:
            self.progress.restart = self.progress.repeats = None
        if self._is_finished():
            final["listeners"] = []
        self.workload.network.run = lambda: final

    def _settings(self) -> dict[str, Any]:
        names = ("batch_size", "shuffle", "accumulate")
        return {
            "layer": self.workload.task.only,
            "batches": self._batch_count,
            **{name: getattr(self.options, name) for name in names},
            **self.stepper.settings,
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

    def _batches(self) -> Iterator[Batch]:
        options, at, workload = self.options, self.at, self.workload
        seed, epoch = workload.network.blueprint.seed % 2**63, self.progress.epoch
        data = workload.data if workload.cached is None else workload.cached
        batches = iter(data.batches(options.batch_size, options.shuffle, seed, epoch, at.batches))
        return self._lone.screened(batches, at.batches, first=not (at.epoch or at.batches))

    def _steps(self, interrupts: Interrupts) -> bool:
        """The rest of an epoch's updates. False if something stopped them."""
        at, progress, ahead = self.at, self.progress, self.stepper.runs_ahead
        watchers = watching_steps(self.listeners)
        try:
            for loss, rows, batches in self.stepper.steps(self._batches(), at.batches, interrupts):
                if rows == 1:
                    loss /= self._lone.weight
                at.step, at.batches = at.step + 1, at.batches + batches
                at.examples, at.loss = at.examples + rows, at.loss + loss * rows
                if watchers:
                    logs = {
                        "loss": loss,
                        "iteration": progress.iteration,
                        "epoch": at.epoch + 1,
                        "step": at.step,
                    }
                    if STOP in [one.on_step(self.net, logs) for one in watchers]:
                        return False
                if interrupts.pending and not ahead:
                    return False
        except InvalidValueError as error:
            raise DataError(f"In batch {at.batches + 1} of epoch {at.epoch + 1}: {error}") from None
        return not (ahead and interrupts.pending)

    def _end_epoch(self, interrupts: Interrupts) -> None:
        at, progress = self.at, self.progress
        if not at.examples:
            raise DataError("The training data holds no examples.")
        measured = {"loss": at.loss / at.examples}
        if self.held_out is not None:
            with interrupts.allowed():
                measured |= self.validate(self.held_out)
        for listener in self.listeners:
            measured |= listener.measure(self.net)
        history = History(at.history).followed_by({name: [v] for name, v in measured.items()})
        self.at = at = Position(at.epoch + 1, history=history, earlier=at.earlier)
        progress.epoch += 1
        logs = {"epoch": at.epoch, "iteration": progress.iteration, **measured}
        for listener in self.listeners:
            at.stopped |= listener.on_epoch(self.net, logs) is STOP
