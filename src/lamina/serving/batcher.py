"""The queue before the model. What arrives while one batch runs makes up the next."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lamina.serving.limits import MAX_QUEUED_BYTES, RequestError
from lamina.serving.metrics import Metrics
from lamina.serving.runner import MAX_ROWS, Job, Runner


class Batcher:
    """It has no timer: a request that finds the model idle runs at once."""

    def __init__(self, runner: Runner, metrics: Metrics) -> None:
        self._runner, self._metrics = runner, metrics
        self._thread = ThreadPoolExecutor(1, "lamina-predict")
        self._waiting: deque[tuple[Job, asyncio.Future[None]]] = deque()
        self._bytes = 0
        self._draining: asyncio.Task[None] | None = None

    async def outputs(self, job: Job) -> list[dict[str, np.ndarray]]:
        """Each example's outputs by name."""
        self._runner.check_output_size(job)
        size = sum(x.nbytes for example in job.examples for x in example.values())
        if self._bytes and self._bytes + size > MAX_QUEUED_BYTES:
            raise RequestError(None, "The queue is full. Try again shortly.", 429)
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((job, done))
        self._bytes += size
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())
        try:
            await done
        finally:
            self._bytes -= size
        if job.error:
            raise job.error
        return [job.outputs[at] for at in range(len(job.examples))]

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            taken, examples = {}, 0
            while self._waiting and examples < MAX_ROWS:
                job, done = self._waiting.popleft()
                taken[job] = done
                examples += len(job.examples)
            self._metrics.batch_size.observe(examples)
            running = loop.run_in_executor(self._thread, self._runner.run, list(taken))
            await asyncio.wait([running])
            for done in taken.values():
                if not done.cancelled():
                    error = running.exception()
                    done.set_exception(error) if error else done.set_result(None)
        self._draining = None

    def close(self) -> None:
        self._thread.shutdown()
