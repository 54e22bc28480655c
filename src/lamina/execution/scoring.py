"""Losses and metrics over any amount of data, a batch at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lamina.classes import EncodedLabels
from lamina.data.batch import Batch
from lamina.errors import DataError
from lamina.evaluation import Classification, Evaluation, MultiLabel, Regression, Segmentation
from lamina.execution.checks import located_at
from lamina.execution.chunking import feeds
from lamina.execution.outputs import unwrap_single
from lamina.execution.running import compute
from lamina.execution.tasks import Score, Task
from lamina.network.network import Network
from lamina.network.offsets import offsets_of


def scores(
    network: Network, task: Task, batch: Batch, batch_size: int | None = None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each chunk's number of examples, and the task's outputs on it."""
    found = False
    for rows, feed in feeds(network, task, batch, batch_size):
        if len(rows):
            with located_at(rows):
                outputs = compute(network, task, feed)
            found = True
            yield len(rows), outputs
    if not found:
        raise DataError("The data holds no examples.")


def mean_loss(network: Network, task: Task, batch: Batch) -> float:
    rows, losses = zip(*((n, out["loss"]) for n, out in scores(network, task, batch)), strict=True)
    return _combined(network, rows, losses)


def _combined(network: Network, rows: Any, losses: Any) -> float:
    if network.blueprint.options.reduction == "sum":
        return sum(map(float, losses))
    return float(sum(n * float(loss) for n, loss in zip(rows, losses, strict=True)) / sum(rows))


def evaluate(network: Network, batch: Batch, batch_size: int | None = None) -> Any:
    """An evaluation of each output that has a loss."""
    return evaluations(network, scores(network, Score(detailed=True), batch, batch_size))


def evaluations(network: Network, scored: Iterable[tuple[int, dict[str, Any]]]) -> Any:
    """The same, from the detailed `scores`, wherever they were computed."""
    heads = network.blueprint.heads
    found = {name: _evaluation(network, name) for name in heads}
    rows, losses = [], {name: list[float]() for name in heads}
    for count, outputs in scored:
        rows.append(count)
        for name, evaluation in found.items():
            losses[name].append(outputs[f"loss:{name}"])
            labels, y = outputs.get(f"labels:{name}"), outputs[f"y:{name}"]
            # Some losses, such as a mixture's, have labels that cannot be compared with the output.
            if labels is not None and labels.shape == y.shape:
                present = _spread(outputs.get(f"present:{name}"), y)
                if (lost := outputs.get(f"rounding:{name}")) is not None:
                    labels = labels.astype(np.float64) + lost
                if (offset := offsets_of(network.blueprint).outputs.get(name)) is not None:
                    offset = network.blueprint.shapes[name].to_inside(offset)
                    labels, y = labels + offset, y + offset
                evaluation.add(labels.view(EncodedLabels), y, present)
    for name, evaluation in found.items():
        evaluation.loss = _combined(network, rows, losses[name])
    return unwrap_single(found)


def _spread(present: Any, y: Any) -> Any:
    if present is None or present.ndim == y.ndim:
        return present
    return np.broadcast_to(present.T, y.shape[:-1][::-1]).T


def _evaluation(network: Network, name: str) -> Evaluation:
    blueprint = network.blueprint
    schema = network.schema if len(blueprint.heads) == 1 else None
    kind, width = blueprint.heads[name].kind, blueprint.shapes[name][-1]
    if kind == "values":
        return Regression(getattr(schema, "targets", None))
    classes = schema.classes if schema else None
    if classes:  # The network may have outputs to spare.
        classes += tuple(f"output {index}" for index in range(len(classes), max(2, width)))
    if kind == "flags" and width > 1:
        return MultiLabel(classes)
    return (Segmentation if len(blueprint.shapes[name]) > 2 else Classification)(classes)
