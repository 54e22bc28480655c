"""Where the time of a step or a prediction goes, layer by layer."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lamina.backends.base import Timing, copy_of
from lamina.backends.native import get_instruction_set, get_threads, measured_peak
from lamina.data.batch import Batch
from lamina.engine.ir import Scope
from lamina.errors import DataError
from lamina.evaluation.display import Table
from lamina.execution.batching import single_batch
from lamina.execution.chunking import chunks
from lamina.execution.compiler import BoundCall, compiler_of
from lamina.execution.feed import Feed, feed_of, rows_of
from lamina.execution.inference import PREDICT
from lamina.execution.running import compute
from lamina.execution.tasks import Gradients
from lamina.execution.updates.trainer import trainer_of
from lamina.execution.updates.truncation import pieces
from lamina.inspection.footprint import blank_inputs, blank_targets
from lamina.network.network import Network

# Runs are repeated for this long, within these limits, and each kernel's median is taken.
_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.3, 3, 100
_PASSES = ("forward", "backward", "update")


@dataclass(frozen=True)
class Cost:
    """The work of one layer in one pass.

    Attributes:
        phase: "forward", "backward" or "update".
        gflops: Its rate, in GFLOP/s.
        share_of_peak: That rate over the processor's measured limit.
    """

    layer: str
    phase: str
    seconds: float
    flops: float
    gflops: float
    share_of_peak: float
    kernels: tuple[str, ...]

    @classmethod
    def of(cls, layer: str, phase: str, timings: Sequence[Timing], peak: float) -> "Cost":
        seconds, flops = sum(t.seconds for t in timings), sum(t.flops for t in timings)
        gflops = flops / seconds / 1e9 if seconds else 0.0
        kernels = tuple(dict.fromkeys(t.kernel for t in timings))
        return cls(layer, phase, seconds, flops, gflops, gflops / peak, kernels)


@dataclass(frozen=True, repr=False)
class Profile:
    """What `net.profile` returns. It prints as a table.

    Attributes:
        rows: The forward pass layer by layer, then the backward pass, then the update.
        peak_gflops: What the processor can do at best, with these threads and the network's dtype.
    """

    rows: tuple[Cost, ...]
    total: Cost
    training: bool
    batch_size: int
    peak_gflops: float
    threads: int
    instruction_set: str

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        return asdict(self)

    def _table(self) -> Table:
        rows = [
            [
                cost.layer,
                cost.phase,
                f"{cost.seconds * 1e3:.3f}",
                f"{cost.seconds / (self.total.seconds or 1):.1%}",
                f"{cost.gflops:.1f}",
                f"{cost.share_of_peak:.1%}",
            ]
            for cost in (*self.rows, self.total)
        ]
        title = (
            f"{'Training step' if self.training else 'Prediction'}, batch of {self.batch_size}. "
            f"Peak: {self.peak_gflops:.0f} GFLOP/s with {self.instruction_set}, "
            f"threads: {self.threads}."
        )
        return Table(["layer", "pass", "ms", "of time", "GFLOP/s", "of peak"], rows, title)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def profile(network: Network, batch: Batch) -> Profile:
    """Of a training step if the batch has labels, and otherwise of a prediction."""
    labelled = batch.y is not None or (isinstance(batch.x, Batch) and batch.x.y is not None)
    feed = feed_of(network.blueprint, single_batch(network, batch, labelled), labelled)
    if not rows_of(feed):
        raise DataError("The batch is empty.")
    return _measured(_native_copy(network), Gradients() if labelled else None, feed)


def profile_made_up(
    network: Network, batch_size: int, length: int | None, training: bool
) -> Profile:
    """On a made-up batch, with `length` for every free size."""
    network, task, random = _native_copy(network), None, np.random.default_rng(0)
    batch_size = network.blueprint.batch or (1 if network.blueprint.unbatched else batch_size)
    # Zeros and ones will do as measurements, probabilities and tokens alike.
    feed = {
        field: random.integers(2, size=blank.shape, dtype=np.uint8).astype(network.dtype)
        for field, blank in blank_inputs(network, batch_size, length).items()
    }
    if training:
        task, targets = blank_targets(network, compiler_of(network).call(PREDICT, feed).outputs)
        for field, blank in targets.items():
            feed[field] = np.full(blank.shape, field.role != "classes", network.dtype)
    return _measured(network, task, feed)


def _native_copy(network: Network) -> Network:
    """A copy on the native backend, which may be trained without harm."""
    options = network.blueprint.options.with_fields(backend="native")
    return Network(network.blueprint.changed(options=options), copy_of(network.params))


def _measured(network: Network, task: Gradients | None, feed: Feed) -> Profile:
    first = network.params.copy()
    runs = _prediction(network, feed) if task is None else _step(network, task, feed)
    seen: list[list[Timing]] = []
    deadline = time.perf_counter() + _SECONDS
    while len(seen) < _FEWEST_RUNS or (len(seen) < _MOST_RUNS and time.perf_counter() < deadline):
        if task is not None:
            network.params[:] = first  # So many updates on one batch could diverge.
        seen.append([timing for run in runs for timing in run()])
    medians = np.median([[timing.seconds for timing in run] for run in seen], axis=0).tolist()
    timings = [t._replace(seconds=median) for t, median in zip(seen[0], medians, strict=True)]

    by_scope: dict[Scope, list[Timing]] = defaultdict(list)
    for timing in timings:
        by_scope[timing.scope].append(timing)
    # A register holds half as many float64 numbers.
    peak = measured_peak() * 4 / network.dtype.itemsize
    rows = tuple(
        Cost.of(scope.layer or "checks", scope.phase, by_scope[scope], peak)
        for scope in _in_order(network, list(by_scope))
    )
    total, training = Cost.of("total", "", timings, peak), task is not None
    return Profile(rows, total, training, rows_of(feed), peak, get_threads(), get_instruction_set())


def _in_order(network: Network, scopes: Sequence[Scope]) -> list[Scope]:
    blueprint = network.blueprint
    labels = [
        *(f"input {name!r}" for name in blueprint.inputs),
        *(n.label for n in blueprint.nodes),
    ]
    places = dict(zip(labels, itertools.count()))

    def place(scope: Scope) -> tuple[int, int]:
        index = places.get(scope.layer, len(places))
        return _PASSES.index(scope.phase), -index if scope.phase == "backward" else index

    return sorted(scopes, key=place)


def _prediction(network: Network, feed: Feed) -> list[Callable[[], list[Timing]]]:
    buffers, parts = compiler_of(network).buffers, []
    for part in chunks(network, PREDICT, feed):
        compute(network, PREDICT, part)  # It warms up, and refuses bad data as `predict` does.
        call = compiler_of(network).call(PREDICT, part)
        parts.append(_timer(call, *buffers, *part.values(), *call.new_outputs().values()))
    return parts


def _step(network: Network, task: Gradients, feed: Feed) -> list[Callable[[], list[Timing]]]:
    trainer = trainer_of(network, task)
    trainer.step(feed)  # It warms up, and refuses bad data as `step` does.
    parts = pieces(network.blueprint, feed) if trainer.labelled else [feed]
    return [
        _timer(call, *buffers, *part.values(), *trainer.new_outputs(call).values())
        for part, (call, buffers) in zip(parts, map(trainer.call, parts), strict=True)
    ]


def _timer(call: BoundCall, *buffers: np.ndarray) -> Callable[[], list[Timing]]:
    plan: Any = call.plan
    return lambda: plan.profile(*buffers)
