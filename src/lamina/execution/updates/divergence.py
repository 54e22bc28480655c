"""Naming the first thing that was not finite in a step whose guard failed."""

from collections.abc import Sequence

import numpy as np

from lamina.backends.numpy_backend import NumpyBackend
from lamina.engine import ir
from lamina.errors import DivergedError
from lamina.execution.feed import Feed
from lamina.execution.running import compute
from lamina.execution.scalars import Scalars
from lamina.execution.tasks import Gradients, Predict
from lamina.execution.updates.update import UpdateProgram
from lamina.network.network import Network
from lamina.network.progress import Progress
from lamina.network.slots import Slot


def error(iteration: int, cause: str) -> DivergedError:
    return DivergedError(
        f"Training diverged at iteration {iteration}: {cause} is not finite. "
        "This step changed nothing. Lower the learning rate, scale the inputs, or clip the "
        "gradients with gradient_normalization=lm.ClipL2(1.0)."
    )


def in_gradients(
    network: Network, task: Gradients, slots: Sequence[Slot], feed: Feed | None, key: np.ndarray
) -> str | None:
    """An output going forward, the loss, or a gradient going back. None if those are finite."""
    blueprint, work = network.blueprint, network.work
    with np.errstate(all="ignore"):
        squares = {slot: np.square(work[slot.place :][: slot.size]).sum() for slot in slots[::-1]}
        if np.isfinite(sum(squares.values(), network.loss[0])):
            return None
    if feed is not None:
        inputs = {field: array for field, array in feed.items() if field.role in ("x", "mask")}
        outputs = compute(network, Predict(training=True, everything=True), inputs, key)
        for node in blueprint.nodes:
            if not np.isfinite(outputs[f"y:{node.name}"]).all():
                return f"the output of {node.label}"
    if not np.isfinite(network.loss[0]):
        names = list(blueprint.heads) if task.source == "labels" else [task.only or ""]
        return f"the loss of {' and '.join(blueprint.by_name[name].label for name in names)}"
    worst = max(squares, key=lambda slot: np.nan_to_num(squares[slot], nan=np.inf, posinf=np.inf))
    subject = "the batch statistic" if worst.is_statistic else "the squared gradient of"
    return f"{subject} {worst.key!r} in {worst.node.label}"


def in_update(network: Network, progress: Progress, update: UpdateProgram, scalars: Scalars) -> str:
    """A new value or state, found by making the update unguarded, on copies."""
    params, state = network.params.copy(), progress.state.copy()
    names = "params", "state", "gradients", "scalars"
    backend = NumpyBackend(network.blueprint.options.settings())
    plan = backend.plan([ir.Program(update.program.writes)], names, {})
    plan.run(params, state, network.work.copy(), scalars.array)
    for slot in (slot for segment in update.segments for slot in segment):
        own = state[:, slot.offset - progress.start :][:, : slot.size]
        if not (np.isfinite(params[slot.span]).all() and np.isfinite(own).all()):
            return f"the update of {slot.key!r} in {slot.node.label}"
    return "the update"
