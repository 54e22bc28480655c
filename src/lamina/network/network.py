"""A blueprint with numbers: the flat vectors, and running a task on them."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from lamina import backends
from lamina.backends.base import PlanCache
from lamina.backends.numpy_backend import NumpyBackend
from lamina.backends.resident import share
from lamina.data.schema import Schema
from lamina.engine import dims, ir
from lamina.engine.simplify import simplify
from lamina.errors import ConfigError, DataError, ShapeError
from lamina.execution.compiler import PERSISTENT, Call, Compiler
from lamina.execution.feed import Feed
from lamina.execution.tasks import Gradients, Task
from lamina.execution.updates.notices import Notices
from lamina.layers.topology import Node
from lamina.network.blueprint import Blueprint
from lamina.network.progress import Progress, zeros
from lamina.network.slots import Slot, leading

if TYPE_CHECKING:
    from lamina.execution.updates.trainer import Trainer


class Flaw(DataError):
    """A value that a check refused: what it is, its index, and what is needed there."""

    def __str__(self) -> str:
        found, place, expected = self.args
        return f"{found} at {place}, where it needs {expected}. Mend or remove that example."


@contextmanager
def counting_from(row: int) -> Iterator[None]:
    """Have a flaw in a part of the data give its place in the whole."""
    try:
        yield
    except Flaw as flaw:
        flaw.args[1][0] += row
        raise


class Network:
    """What the public `Graph` is a face of.

    Args:
        params: A flat vector to live in, as it is. By default, a new one is initialised.
        fixed: Promises that the parameters never change, so that they can be packed.
        shared: Whether others go on using the `params` that are given.

    Attributes:
        kept_params: `params`, as plans take them: perhaps on a device. So too `kept_work`.
        pretraining: The progress of each layer that has been pretrained, by name.
        run: Gives what `fit` needs to resume its latest run, to be saved with the model.
        lock: Held while training.
        filled_by: The trainer whose gradients `work` holds; it is zero elsewhere.
    """

    def __init__(
        self, blueprint: Blueprint, params: Any = None, fixed: bool = False, shared: bool = True
    ) -> None:
        self.dtype, slots = np.dtype(blueprint.options.dtype), blueprint.slots
        self.backend = backends.create(blueprint.options.backend, blueprint.options.settings())
        if params is None:
            params, shared = zeros(blueprint.size, self.dtype), False
            for slot in slots:
                slot.view(params)[...] = slot.first_values(blueprint.seed)
        offsets = [slot.offset for slot in leading(slots)]
        self.kept_params = self.backend.keep(_lodging(params, blueprint), offsets)
        if shared:
            share(params, self.kept_params, self)
        self.kept_work, self.loss = self.new_work(blueprint), zeros(1, self.dtype)
        self.progress = Progress.fresh(slots, self.backend)
        self.pretraining: dict[str, Progress] = {}
        self.schema: Schema | None = None
        self.metadata: dict[str, Any] = {}
        self.run: Callable[[], dict[str, Any]] | None = None
        self.lock, self.notices, self.fixed = threading.RLock(), Notices(), fixed
        self.filled_by: Trainer | None = None
        self.samples_drawn = 0
        self.adopt(blueprint)

    @property
    def params(self) -> Any:
        return np.asarray(self.kept_params)

    @property
    def work(self) -> Any:
        """The gradients, then the pending changes of the statistics."""
        return np.asarray(self.kept_work)

    @property
    def gradients(self) -> Any:
        return self.work[: self.blueprint.size]

    def new_work(self, blueprint: Blueprint) -> Any:
        """Zeros in the layout of `work`, as plans take them."""
        cuts = [cut for slot in leading(blueprint.slots) for cut in (slot.offset, slot.place)]
        return self.backend.keep(zeros(blueprint.extent, self.dtype), cuts)

    def adopt(self, blueprint: Blueprint) -> None:
        """Take a blueprint that has the same parameters, and forget every trace and plan."""
        self.blueprint = blueprint
        folded = self.params if self.fixed and self.backend.packs else None
        self.compiler = Compiler(blueprint, self.backend, folded)
        self.trainers: dict[Gradients, Trainer] = {}
        self.shortcuts: PlanCache[Any] = PlanCache()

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

    def buffers(self, key: Any, progress: Progress) -> tuple[Any, ...]:
        """The arrays of `PERSISTENT`."""
        scalars = self.compiler.scalars.array
        return self.kept_params, self.kept_work, progress.kept_state, scalars, key, self.loss

    def compute(self, task: Task, feed: Feed, key: Any = None) -> dict[str, Any]:
        """Run a task that changes nothing, by default with the draws of the next gradient pass."""
        call, progress = self.compiler.call(task, feed), self.progress
        if getattr(task, "training", False):
            self.compiler.scalars.advance(progress.iteration, progress.epoch)
        buffers = self.buffers(self.key(progress.iteration) if key is None else key, progress)
        outputs = {name: np.empty(shape, self.dtype) for name, shape in call.outputs.items()}
        if not call.plan.run(*buffers, *feed.values(), *outputs.values()):
            self.blame_data(call, feed, buffers)
        return outputs

    def find_flaw(self, call: Call, feed: Feed, buffers: tuple[Any, ...]) -> DataError | None:
        """After a guard has failed: the first of the call's checks on data that does not hold."""
        names = [*PERSISTENT, *(field.buffer for field in feed), "flaws", "values"]
        backend = NumpyBackend(self.blueprint.options.settings())
        for check in call.traced.checks:
            flaws, values = (
                np.empty(dims.bind_shape(v.shape, call.sizes), self.dtype) for v in check[:2]
            )
            writes = [ir.Write("flaws", 0, check.flaws), ir.Write("values", 0, check.values)]
            plan = backend.plan([simplify(ir.Program(writes))], names, call.sizes)
            plan.run(*map(np.asarray, buffers), *feed.values(), flaws, values)
            if len(bad := np.argwhere(np.isnan(flaws))):
                value = values[tuple(bad[0])]
                found = "NaN" if np.isnan(value) else f"{value:g}"
                more = f" ({len(bad) - 1} more places are wrong too)" if len(bad) > 1 else ""
                return Flaw(f"{check.subject} has {found}", bad[0].tolist(), check.expected + more)
        return None

    def blame_data(self, call: Call, feed: Feed, buffers: tuple[Any, ...]) -> NoReturn:
        raise self.find_flaw(call, feed, buffers) or DataError("The data changed while in use.")

    def __getstate__(self) -> dict[str, Any]:
        names = ("blueprint", "params", "work", "progress", "pretraining", "schema", "metadata")
        return {name: getattr(self, name) for name in names} | {"fixed": self.fixed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Copies, since joblib hands large arrays to its workers as read-only memory maps.
        params = zeros(len(state["params"]), state["params"].dtype)
        params[:] = state.pop("params")
        Network.__init__(self, state.pop("blueprint"), params, state.pop("fixed"), shared=False)
        self.work[:] = state.pop("work")
        self.progress.copy_from(state.pop("progress"))
        for name, saved in state.pop("pretraining").items():
            self.pretraining_of(self.blueprint.by_name[name]).copy_from(saved)
        vars(self).update(state)


def check_length(vector: Any, size: int, title: str) -> None:
    if np.ndim(vector) != 1 or len(vector) != size:
        found = f"{len(vector)} values" if np.ndim(vector) == 1 else f"shape {np.shape(vector)}"
        raise ShapeError(f"{title} must be a flat vector of {size} values, but this has {found}.")


def _lodging(params: Any, blueprint: Blueprint) -> Any:
    check_length(params, blueprint.size, "params")
    dtype = blueprint.options.dtype
    if not (isinstance(params, np.ndarray) and params.dtype == dtype and params.flags.carray):
        raise ConfigError(
            f"To be shared, params must be a writable, contiguous NumPy array of {dtype}. "
            "To copy values in, build the network and then assign net.params = values."
        )
    return params
