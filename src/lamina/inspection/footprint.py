"""The memory that a network plans for a batch."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lamina.backends.base import WORKSPACES
from lamina.errors import ConfigError
from lamina.evaluation.display import Table
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Feed, Field, described
from lamina.execution.tasks import Gradients, Predict
from lamina.execution.updates.trainer import trainer_of
from lamina.network.network import Network


class MemoryPlan(Mapping[str, int]):
    """The bytes that a plan needs in each workspace.

    Attributes:
        parameter_bytes: What the network holds besides, whatever the batch: its parameters and, in
            training, their gradients and the updater's state.
    """

    def __init__(self, workspaces: Mapping[str, int], parameter_bytes: int) -> None:
        self._workspaces, self.parameter_bytes = dict(workspaces), parameter_bytes

    @property
    def total_bytes(self) -> int:
        """The sum of the workspaces."""
        return sum(self.values())

    def __getitem__(self, kind: str) -> int:
        return self._workspaces[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self._workspaces)

    def __len__(self) -> int:
        return len(self._workspaces)

    def _table(self) -> Table:
        sizes = {**self, "total": self.total_bytes, "parameters, besides": self.parameter_bytes}
        return Table(["workspace", "bytes"], [[kind, f"{n:,}"] for kind, n in sizes.items()])

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def memory(network: Network, batch_size: int, length: int | None, training: bool) -> MemoryPlan:
    """What the native backend would plan. Nothing of that size is allocated."""
    network = on_native(network)
    truncate = network.blueprint.options.truncate
    feed = blank_inputs(
        network, batch_size, min(length, truncate) if training and length and truncate else length
    )
    call, held = compiler_of(network).call(Predict(), feed), [network.params]
    if training:
        task, targets = blank_targets(network, call.outputs)
        trainer, feed = trainer_of(network, task), feed | targets
        call = trainer.step_call(feed)
        held += [network.work, trainer.progress.state]
    planned = dict.fromkeys(WORKSPACES, 0) | call.plan.memory()  # type: ignore[attr-defined]
    shapes = [*(array.shape for array in feed.values()), *call.outputs.values()]
    planned["external"] = sum(map(math.prod, shapes)) * network.dtype.itemsize
    return MemoryPlan(planned, sum(array.nbytes for array in held))


def on_native(network: Network) -> Network:
    """The network itself, or its twin on the native backend, with the same parameters."""
    blueprint = network.blueprint
    if blueprint.options.backend == "native":
        return network
    options = blueprint.options.with_fields(backend="native")
    return Network(blueprint.changed(options=options), network.params, shared=False)


def _blank(network: Network, shape: tuple[Any, ...]) -> Any:
    return np.broadcast_to(network.dtype.type(0), shape)


def blank_inputs(network: Network, batch_size: int, length: int | None) -> Feed:
    """Inputs of zeros that take no memory, with `length` for every free size."""
    feed: Feed = {}
    for name, given in network.blueprint.inputs.items():
        if None in given.shape and length is None:
            raise ConfigError(
                f"{name!r} has a free size, {described(given.shape)}. Give length= too."
            )
        sizes = [length if size is None else size for size in given.shape.outside]
        feed[Field("x", name)] = _blank(network, (batch_size, *sizes))
    return feed


def blank_targets(
    network: Network, outputs: Mapping[str, tuple[int, ...]]
) -> tuple[Gradients, Feed]:
    """How the network would be trained, and zeros for what that takes besides its inputs."""
    blueprint = network.blueprint
    blanks = {name: _blank(network, outputs[f"y:{name}"]) for name in blueprint.outputs}
    if not blueprint.heads:
        if blueprint.pretrainable:
            return Gradients("unsupervised", blueprint.pretrainable[0]), {}
        return Gradients("epsilon"), {Field("epsilon", name): y for name, y in blanks.items()}
    feed: Feed = {}
    for name, (labels, kind) in blueprint.heads.items():
        rows = blueprint.shapes[name].to_inside(blanks[name]).shape[:-1]
        if labels is not None and kind == "classes":
            feed[Field("classes", name)] = _blank(network, rows)
        elif labels is not None:
            feed[Field("y", name)] = _blank(network, labels.arranged((*rows, labels[-1])))
    return Gradients(), feed
