"""Training steps that are started before the losses of earlier ones are known.

A device then computes one step while the host prepares and sends the next. A step that fails its
guard commits nothing, and neither does any that was started after it.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lamina.backends.base import Run
from lamina.execution.feed import Feed, rows_of
from lamina.execution.updates.trainer import Trainer

_AHEAD = 2
"""How many steps may be under way while the next is prepared. Each holds a batch in memory."""


class _Started(NamedTuple):
    feed: Feed
    run: Run
    loss: Any


def overlapped(
    trainer: Trainer, feeds: Iterable[Feed], is_watched: Callable[[int], bool]
) -> Iterator[tuple[float, int]]:
    """Make a step on each feed. Gives each one's loss and number of examples, a little late.

    An iteration that `is_watched` is given on time: the network is then as that step left it.
    """
    started: deque[_Started] = deque()
    try:
        for feed in feeds:
            started.append(_start(trainer, feed, started))
            ahead = 0 if is_watched(trainer.progress.iteration + len(started)) else _AHEAD
            while len(started) > ahead:
                yield from _finish_oldest(trainer, started)
    except GeneratorExit:
        raise
    except BaseException:
        # The steps before a batch that cannot be read or run still count, and may fail first.
        while started:
            yield from _finish_oldest(trainer, started)
        raise
    else:
        while started:
            yield from _finish_oldest(trainer, started)
    finally:
        trainer.count(sum(one.run.finish() for one in started))


def _start(trainer: Trainer, feed: Feed, earlier: deque[_Started]) -> _Started:
    with trainer.network.lock:
        call, buffers = trainer.call(feed, ahead=len(earlier))
        # The next step rewrites the scalars and the key, and a reader may reuse its arrays.
        *kept, scalars, key, loss = buffers
        small, feed = (
            [scalars.copy(), key.copy(), loss.copy()],
            {k: v.copy() for k, v in feed.items()},
        )
        outputs = [np.empty(shape, loss.dtype) for shape in call.outputs.values()]
        after = earlier[-1].run if earlier else None
        run = call.plan.start(*kept, *small, *feed.values(), *outputs, after=after)  # type: ignore[attr-defined]
    return _Started(feed, run, small[-1])


def _finish_oldest(trainer: Trainer, started: deque[_Started]) -> Iterator[tuple[float, int]]:
    if started[0].run.finish():
        feed, _, loss = started.popleft()
        trainer.count(1)
        yield loss.item(), rows_of(feed)
        return
    # Made again on its own, the step that failed recovers, or raises an error with the cause.
    undone = [one.feed for one in started]
    started.clear()
    for feed in undone:
        yield trainer.step(feed, in_run=True), rows_of(feed)
