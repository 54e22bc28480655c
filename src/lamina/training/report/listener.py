"""Writing the report, during a run or for a network as it stands."""

import os
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from lamina.atomic import replacing
from lamina.data.batch import Batch
from lamina.data.examples import Examples
from lamina.errors import LaminaError
from lamina.evaluation import Evaluation
from lamina.extras import require
from lamina.training.history import History
from lamina.training.listeners.base import Listener, Logs, Model, check_destination
from lamina.training.report.findings import Findings
from lamina.training.report.importance import importance
from lamina.training.report.page import render
from lamina.training.report.recorder import Recorder
from lamina.validation import NonNegative, validate

_WAIT_PER_SECOND_SPENT = 50
"""A slow refresh puts the next one off, so that refreshing takes at most 2% of a run."""
_TRAINING_SAMPLE = 2048
_ASSUMED_BATCH = 32


class Report(Listener):
    """Writes one self-contained HTML file on the run. It needs the `report` extra.

    Args:
        refresh: The least number of seconds between two writes. An open page reloads as often.
            With 0 the file is written after every update, whatever that costs.
        title: The page's heading. By default, the file's name.
    """

    def __init__(
        self, path: str | os.PathLike[str], refresh: float = 5.0, title: str | None = None
    ) -> None:
        require("plotly", "report")
        self.path, self.refresh = Path(path), validate(NonNegative, refresh, "refresh")
        self.title = validate(str | None, title, "title") or self.path.stem

    def write(self, net: Model, x: Any = None, y: Any = None) -> None:
        """Report on a network as it stands, with the run that it remembers.

        Args:
            x: Labelled data to evaluate it on, as `evaluate` takes it.
        """
        check_destination(self.path, "report")
        saved = net._last_run()
        settings, history = saved.get("settings", {}), saved.get("position", {}).get("history", {})
        recorder = Recorder(net._blueprint, bool(settings.get("layer")))
        found = Findings(net, History(history), recorder, [0])
        if state := dict(saved.get("listeners", ())).get(type(self).__name__):
            found.set_state(state)
        found.plan_memory(settings.get("batch_size", _ASSUMED_BATCH))
        if x is not None:
            found.evaluate(Batch(x, y), "test")
        self._save(render(found, self.title, f"after {net.iteration:,} updates"))

    def on_start(self, net: Model, logs: Logs) -> None:
        check_destination(self.path, "report")
        recorder = Recorder(net._blueprint, logs["layer"] is not None)
        recorder.start(net)
        # Epochs that a resumed run did unrecorded take up no updates.
        ends = [logs["iteration"] - logs["step"]] * (logs["epoch"] + 1)
        self._found = Findings(net, logs["history"], recorder, ends, logs["steps"])
        self._found.plan_memory(logs["batch_size"], logs["data"])
        self._epochs, self._evaluated, self._due = logs["epochs"], _data_to_evaluate(logs), 0.0
        self._prefix = "" if logs["layer"] is None else f"pretraining layer {logs['layer']}: "

    def on_step(self, net: Model, logs: Logs) -> None:
        self._found.recorder.step(net, logs["iteration"], logs["loss"])
        if (now := time.monotonic()) >= self._due:
            status = f"running, in epoch {logs['epoch']} of {self._epochs}"
            self._update(status, evaluate=logs["iteration"] > 1, reload=max(1, self.refresh))
            wait = max(self.refresh, _WAIT_PER_SECOND_SPENT * (time.monotonic() - now))
            self._due = now + (self.refresh and wait)

    def on_epoch(self, net: Model, logs: Logs) -> None:
        measured = {name: [v] for name, v in logs.items() if name not in ("epoch", "iteration")}
        self._found.history = self._found.history.followed_by(measured)
        self._found.epoch_ends.append(logs["iteration"])

    def on_end(self, net: Model, logs: Logs) -> None:
        if (error := logs["error"]) is None:
            self._update("finished", evaluate=True)
        else:
            status = "interrupted" if isinstance(error, KeyboardInterrupt) else f"failed: {error}"
            self._update(status, evaluate=False)
        self._evaluated = None

    def conclude(self, net: Model, evaluation: Evaluation, kind: str, data: Examples) -> None:
        """After a run that trained a part of `net`: show how `net` does on this `kind` of data."""
        found = self._found
        found.evaluations, found.evaluated_on = {"": evaluation}, kind
        found.importance = importance(net, Batch(data))
        found.shuffled_in = "training" if kind != "validation" else kind
        self._update("finished", evaluate=False)

    def get_state(self) -> Any:
        return self._found.get_state()

    def set_state(self, state: Any) -> None:
        self._found.set_state(state)

    def _update(self, status: str, evaluate: bool, reload: float | None = None) -> None:
        """Trouble with the report must not end a run, or hide how it ended."""
        try:
            if evaluate and self._evaluated:
                self._found.evaluate(*self._evaluated, final=reload is None)
        except LaminaError as error:
            warnings.warn(f"The report has no fresh evaluation. {error}", stacklevel=2)
        try:
            self._save(render(self._found, self.title, self._prefix + status, reload))
        except OSError as error:
            warnings.warn(f"The report was not written. {error}", stacklevel=2)

    def _save(self, page: str) -> None:
        with replacing(self.path) as file:  # So that a browser never reloads half a page.
            file.write(page.encode())


def _data_to_evaluate(logs: Logs) -> tuple[Batch, str] | None:
    """The validation data or else some training data, unless reading it could disturb the run."""
    data, held_out = logs["data"], logs["validation"]
    if logs["layer"] is not None:
        return None
    if held_out is not None and held_out.batch_count(1) is not None:
        return Batch(held_out), "validation"
    if isinstance(data, Examples):
        rows = np.random.default_rng(0).choice(len(data), min(len(data), _TRAINING_SAMPLE), False)
        return Batch(data.subset(np.sort(rows))), "training"
    return None
