"""Loading the next batches while the engine works on this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Request = TypeVar("Request")
Loaded = TypeVar("Loaded")

AHEAD = 2


def prefetched(load: Callable[[Request], Loaded], requests: Iterable[Request]) -> Iterator[Loaded]:
    """`map(load, requests)`, computed a few results ahead on other threads."""
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[Future[Loaded]] = deque()
    pool = ThreadPoolExecutor(AHEAD, thread_name_prefix="lamina-prefetch")
    try:
        for request in requests:
            pending.append(pool.submit(load, request))
            if len(pending) > AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
