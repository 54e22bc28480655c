"""Running a task on a network, for one batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lamina.errors import DataError
from lamina.execution.checks import check_values
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Feed
from lamina.execution.tasks import Predict, Task
from lamina.network.network import Network


def compute(
    network: Network,
    task: Task,
    feed: Feed,
    key: np.ndarray | None = None,
    into: Mapping[str, np.ndarray] | None = None,
) -> dict[str, Any]:
    """Run a task that changes nothing, by default with the draws of the next gradient pass.

    `into` has the arrays to write some outputs to.
    """
    compiler, progress = compiler_of(network), network.progress
    call = compiler.call(task, feed)
    if getattr(task, "training", False):
        compiler.scalars.advance(progress.iteration, progress.epoch)
    key = network.key(progress.iteration) if key is None else key
    kept = network.kept_params, network.kept_work, progress.kept_state
    buffers = *kept, compiler.scalars.array, key, network.loss
    outputs = call.new_outputs(into)
    if not call.plan.run(*buffers, *feed.values(), *outputs.values()):
        check_values(network, call, feed, buffers)
        raise DataError("The data changed while in use.")
    if compiler.offsets and isinstance(task, Predict) and task.normalize:
        for name, offset in compiler.offsets.outputs.items():
            outputs[f"y:{name}"] = outputs[f"y:{name}"] + offset * outputs.pop(
                f"unmasked:{name}", 1
            )
    for name, dtype in compiler.blueprint.output_types.items():
        if f"y:{name}" in outputs:
            outputs[f"y:{name}"] = outputs[f"y:{name}"].astype(dtype, copy=False)
    return outputs
