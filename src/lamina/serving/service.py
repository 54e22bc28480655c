"""A model, with all that its routes share."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pydantic_core import to_json
from starlette.responses import Response

from lamina.errors import ConfigError
from lamina.model import Graph
from lamina.recipes.anomalies.inputs import AnomalySchema
from lamina.recipes.forecasting.inputs import ForecastSchema
from lamina.serving.batcher import Batcher
from lamina.serving.encoders import TextEncoder, encoder_for
from lamina.serving.limits import Limits, RequestError
from lamina.serving.metrics import Metrics
from lamina.serving.runner import Runner

T = TypeVar("T")

# Bytes read or values written, up to which the work takes less time than handing it to a thread.
_SMALL = 4096
# Parsing takes up to 30 times a body's size, and decoding an image 100 MB or more.
_CODING_THREADS = 2


class Service:
    """It keeps a predictor, and not the network that it was made from."""

    def __init__(self, net: Graph, name: str, limits: Limits, precision: str | None = None) -> None:
        _check_servable(net)
        self.name, self.limits = name, limits
        self.predictor, self.schema = net.predictor(precision), net.schema
        network = self.predictor._network
        self.blueprint, self.metrics = network.blueprint, Metrics()
        self.encoder = encoder_for(self.blueprint, self.schema, limits)
        self._runner = Runner(network, takes_text=isinstance(self.encoder, TextEncoder))
        self.batcher = Batcher(self._runner, self.metrics)
        self.generating = ThreadPoolExecutor(1, "lamina-generate")
        self._coding = ThreadPoolExecutor(_CODING_THREADS, "lamina-code")

    @property
    def is_language_model(self) -> bool:
        return isinstance(self.encoder, TextEncoder) and self.encoder.schema.is_language_model

    def warm_up(self) -> None:
        """Do before the first request what it would wait for. A missing extra shows here."""
        with contextlib.suppress(RequestError):  # The limits may be too tight for the sample.
            self.encoder.encode([self.encoder.sample()], "sample")
        if self.is_language_model:
            self.predictor.generate([0], 1)
        else:
            self._runner.warm_up(self.encoder.arrays)

    async def decoded(self, read: Callable[[bytes], T], body: bytes) -> T:
        """`read(body)`, which keeps other requests waiting only if it is quick."""
        return await self._call(self.encoder.is_slow or len(body) > _SMALL, read, body)

    async def response(self, write: Callable[[], Any], values: int) -> Response:
        """What `write` gives, which has that many numbers, as JSON."""
        content = await self._call(values > _SMALL, lambda: to_json(write()))
        return Response(content, media_type="application/json")

    async def _call(self, is_slow: bool, function: Callable[..., T], *arguments: Any) -> T:
        if not is_slow:
            return function(*arguments)
        return await asyncio.get_running_loop().run_in_executor(self._coding, function, *arguments)

    def close(self) -> None:
        self.batcher.close()
        self.generating.shutdown()
        self._coding.shutdown()


def _check_servable(net: Graph) -> None:
    if isinstance(net.schema, ForecastSchema):
        raise ConfigError(
            "A forecasting model cannot be served: it needs each series' whole history, not "
            "separate examples. Use: lamina forecast DATA --model MODEL"
        )
    if isinstance(net.schema, AnomalySchema):
        raise ConfigError(
            "An anomaly model cannot be served: its scores are put together from a table's rows "
            "after the network has run. Use: lamina anomalies DATA --model MODEL"
        )
