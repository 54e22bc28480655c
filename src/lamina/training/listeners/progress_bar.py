"""The progress bar, on standard error."""

import sys
from typing import Any

from lamina.evaluation.display import printable
from lamina.training.listeners.base import Listener, Logs, Model

_SHOWN = ("loss", "accuracy", "rmse")


class ProgressBar(Listener):
    """A bar for the epoch that is running, and a line for each that has ended."""

    may_lag = True

    def on_start(self, net: Model, logs: Logs) -> None:
        from rich import console, progress

        self._latest = {"epoch": logs["epoch"] + 1, "step": logs["step"]}
        self._epochs = logs["epochs"]
        self._prefix = "" if logs["layer"] is None else f"layer {logs['layer']}  "
        listener = self

        class Bar(progress.Progress):
            def get_renderables(self) -> Any:
                # Read here, at rich's own pace, so that a step only has to leave its logs.
                for task in self.task_ids:
                    latest = listener._latest
                    self.update(task, completed=latest["step"], description=listener._line(latest))
                return super().get_renderables()

        self._bar = Bar(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True, highlight=False, markup=False),
            transient=True,
            # Prints are moved above the bar, on standard error: wrong for those bound for a file.
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            refresh_per_second=5,
        )
        self._bar.add_task("", total=logs["steps"])
        self._bar.start()

    def _line(self, logs: Logs) -> str:
        shown = [f"{name} {value:.4f}" for name, value in logs.items() if name.endswith(_SHOWN)]
        return printable("  ".join([f"{self._prefix}epoch {logs['epoch']}/{self._epochs}", *shown]))

    def on_step(self, net: Model, logs: Logs) -> None:
        self._latest = logs

    def on_epoch(self, net: Model, logs: Logs) -> None:
        self._bar.console.print(self._line(logs), emoji=False, soft_wrap=True)

    def on_end(self, net: Model, logs: Logs) -> None:
        self._bar.stop()
