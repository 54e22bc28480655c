"""A blueprint with its numbers: parameters, gradients and the updater's state."""

import math
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from lamina import backends
from lamina.backends.base import copy_of, zeros
from lamina.backends.resident import share
from lamina.data.schema import Schema
from lamina.errors import ConfigError, ShapeError
from lamina.layers.topology import Node
from lamina.network.blueprint import Blueprint
from lamina.network.locks import fork_safe_lock
from lamina.network.progress import Progress
from lamina.network.slots import Slot, leading

RowGradients = dict[Slot, tuple[np.ndarray, np.ndarray]]
"""For some tables, the indices that a step looked up, and a row of the gradient for each."""


class Network:
    """The state behind a public `Graph`. It runs nothing: `lamina.execution` does.

    Args:
        params: A flat vector to live in, as it is. By default, a new one is initialised.
        shared: Whether others go on using the `params` that are given.

    Attributes:
        kept_params: `params`, as plans take them: on a device or packed. So too `kept_work`.
        pretraining: The progress of each layer that has been pretrained, by name.
        attachments: Files that came in the model's archive, by name, to go back out with it.
        run: Gives what `fit` needs to resume its latest run, to be saved with the model.
        lock: Held while training.
        filled_by: The trainer whose gradients `work` holds; it is zero elsewhere.
        row_gradients: Gradients that are newer than `kept_work`, until `work` is next read.
        notified: What the user has been told about frozen layers, as (subject, layer's name).
        derived: What has been built from the blueprint to run it: its compiler and trainers.
            Nothing in it may refer strongly to the network, which must be freed once dropped.
    """

    def __init__(self, blueprint: Blueprint, params: Any = None, shared: bool = True) -> None:
        self.dtype, slots = np.dtype(blueprint.options.dtype), blueprint.slots
        self.backend = backends.create(blueprint.options.backend, blueprint.options.settings())
        if params is None:
            params, shared = zeros(blueprint.size, self.dtype), False
            for slot in slots:
                slot.view(params)[...] = slot.first_values(blueprint.seed)
        offsets = [slot.offset for slot in leading(slots)]
        self.kept_params = self.backend.keep(_checked_vector(params, blueprint), offsets)
        if shared:
            share(params, self.kept_params, self)
        self.kept_work, self.loss = self.new_work(blueprint), zeros(1, self.dtype)
        self.progress = Progress.fresh(slots, self.backend)
        self.pretraining: dict[str, Progress] = {}
        self.schema: Schema | None = None
        self.metadata: dict[str, Any] = {}
        self.attachments: dict[str, bytes] = {}
        self.run: Callable[[], dict[str, Any]] | None = None
        self.lock = fork_safe_lock(wait=True)
        self.notified: set[tuple[str, str]] = set()
        self.filled_by: object = None
        self.row_gradients: RowGradients = {}
        self._lent: Callable[[], np.ndarray | None] = lambda: None
        self.samples_drawn = 0
        self.adopt(blueprint)

    @property
    def params(self) -> Any:
        return np.asarray(self.kept_params)

    @property
    def work(self) -> Any:
        """The gradients, then the pending changes of the statistics."""
        if self.row_gradients:
            self.spread_rows()
        return np.asarray(self.kept_work)

    @property
    def gradients(self) -> Any:
        work = self.work
        if work is self.kept_work:
            # Every view of an array over a memoryview holds that array, so it shows if any lives.
            if (lent := self._lent()) is None:
                lent = np.frombuffer(work.data, self.dtype)
                self._lent = weakref.ref(lent)
            work = lent
        return work[: self.blueprint.size]

    def keep_rows(self, gradients: RowGradients) -> None:
        """Take a step's gradients of tables. Views of `gradients` that users hold must follow."""
        self.row_gradients = gradients
        if gradients and self._lent() is not None:
            self.spread_rows()

    def spread_rows(self) -> None:
        """Write `row_gradients` into `kept_work`."""
        with self.lock:
            for slot, (indices, rows) in self.row_gradients.items():
                table, used = slot.view(self.kept_work), rows.any(axis=1)
                table[...] = 0
                table[np.clip(indices[used], 0, len(table) - 1)] = rows[used]
            self.row_gradients = {}

    def new_work(self, blueprint: Blueprint) -> Any:
        """Zeros in the layout of `work`, as plans take them."""
        cuts = [cut for slot in leading(blueprint.slots) for cut in (slot.offset, slot.place)]
        return self.backend.keep(zeros(blueprint.extent, self.dtype), cuts)

    def adopt(self, blueprint: Blueprint) -> None:
        """Take a blueprint that has the same parameters, and forget every trace and plan."""
        self.blueprint = blueprint
        self.derived: dict[Hashable, Any] = {}

    def set_normalizer(self, normalizer: Any) -> None:
        options = self.blueprint.options.with_fields(normalizer=normalizer)
        with self.lock:
            self.adopt(self.blueprint.changed(options=options))

    def pretraining_of(self, node: Node) -> Progress:
        if node.name not in self.pretraining:
            slots = self.blueprint.slots_of(node)
            self.pretraining[node.name] = Progress.fresh(slots, self.backend)
        return self.pretraining[node.name]

    def penalty(self, slots: Iterable[Slot]) -> float:
        counters = self.progress.iteration, self.progress.epoch
        return math.fsum(slot.penalty(self.params, *counters) for slot in slots)

    def key(self, step: int, first_row: int = 0, seed: int | None = None) -> Any:
        """The buffer that decides the random draws."""
        seed = self.blueprint.seed if seed is None else seed
        return np.array([word % 2**32 for word in (seed, seed >> 32, step, first_row)], np.uint32)

    def __getstate__(self) -> dict[str, Any]:
        names = ("blueprint", "params", "work", "progress", "pretraining", "schema", "metadata")
        return {name: getattr(self, name) for name in (*names, "attachments")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Copies, since joblib hands large arrays to its workers as read-only memory maps.
        params = copy_of(state.pop("params"))
        state.pop("fixed", None)  # Of version 1.
        Network.__init__(self, state.pop("blueprint"), params, shared=False)
        self.work[:] = state.pop("work")
        self.progress.copy_from(state.pop("progress"))
        for name, saved in state.pop("pretraining").items():
            self.pretraining_of(self.blueprint.by_name[name]).copy_from(saved)
        vars(self).update(state)


def check_length(vector: Any, size: int, title: str) -> None:
    if np.ndim(vector) != 1 or len(vector) != size:
        found = f"{len(vector)} values" if np.ndim(vector) == 1 else f"shape {np.shape(vector)}"
        raise ShapeError(f"{title} must be a flat vector of {size} values, but this has {found}.")


def _checked_vector(params: Any, blueprint: Blueprint) -> Any:
    check_length(params, blueprint.size, "params")
    dtype = blueprint.options.dtype
    if not (isinstance(params, np.ndarray) and params.dtype == dtype and params.flags.carray):
        raise ConfigError(
            f"To be shared, params must be a writable, contiguous NumPy array of {dtype}. "
            "To copy values in, build the network and then assign net.params = values."
        )
    return params
