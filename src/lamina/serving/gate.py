"""What every request passes first: who may ask, in what form, and how much at once."""

import asyncio
import base64
import hashlib
import hmac
import re
import time
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lamina.serving.limits import CLIENT_SECONDS, MAX_QUEUED_BYTES, Limits, RequestError
from lamina.serving.metrics import Metrics

# What proxies log for a client that left before its answer.
CLIENT_LEFT = 499

_HEADERS = {401: {"WWW-Authenticate": 'Basic realm="lamina"'}, 429: {"Retry-After": "1"}}


@dataclass(frozen=True)
class Access:
    """Who may ask.

    Attributes:
        api_key: What each request must carry, but for /health.
        hosts: The names that a request may call the server by, or None for any. A web page can
            point its own name at this machine, but the browser then sends that name.
    """

    api_key: str | None = None
    hosts: Collection[str] | None = None


def error_response(error: RequestError) -> Response:
    return Response(error.as_json(), error.status, _HEADERS.get(error.status), "application/json")


class Gate:
    """ASGI middleware. It leaves a POST's body in `scope["body"]`."""

    def __init__(
        self, app: ASGIApp, paths: Collection[str], access: Access, limits: Limits, metrics: Metrics
    ) -> None:
        self._app, self._paths, self._limits, self._metrics = app, paths, limits, metrics
        self._hosts = access.hosts
        self._key = None if access.api_key is None else _digest(access.api_key.encode())
        self._queued = self._bytes = 0
        metrics.queued.set_function(lambda: self._queued)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status = time.perf_counter(), 500

        async def send_in_time(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            try:
                async with asyncio.timeout(CLIENT_SECONDS):
                    await send(message)
            except TimeoutError:
                raise ClientDisconnect from None

        try:
            headers = Headers(scope=scope)
            self._check_access(scope["path"], headers)
            if scope["method"] == "POST":
                await self._post(scope, headers, receive, send_in_time)
            else:
                await self._app(scope, receive, send_in_time)
        except RequestError as error:
            await error_response(error)(scope, receive, send_in_time)
        except ClientDisconnect:
            status = CLIENT_LEFT
        finally:
            path = scope["path"] if scope["path"] in self._paths else "other"
            self._metrics.requests.labels(path, status).inc()
            self._metrics.seconds.labels(path).observe(time.perf_counter() - start)

    def _check_access(self, path: str, headers: Headers) -> None:
        host = re.sub(r":\d*$", "", headers.get("host", "")).lower()
        if self._hosts is not None and host not in self._hosts:
            problem = "Without an API key, this server answers only to the names of loopback."
            raise RequestError("Host", problem, 403)
        if self._key is not None and path != "/health":
            offered = _offered_key(headers.get("authorization", ""))
            if not hmac.compare_digest(_digest(offered), self._key):
                raise RequestError("Authorization", "Expected 'Bearer' and the API key.", 401)

    async def _post(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        # A page of another site can send this type only if the server allows it, and it never does.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise RequestError("Content-Type", "Expected application/json.", 415)
        self._check_size(int(headers.get("content-length", 0)))
        if self._queued >= self._limits.queue:
            raise RequestError(None, "The queue is full. Try again shortly.", 429)
        body = scope["body"] = bytearray()
        self._queued += 1
        try:
            await self._read(Request(scope, receive), body)
            await self._app(scope, receive, send)
        finally:
            self._queued -= 1
            self._bytes -= len(body)
            del scope["body"]  # An idle connection keeps its last scope.

    async def _read(self, request: Request, body: bytearray) -> None:
        try:
            async with asyncio.timeout(CLIENT_SECONDS):
                async for chunk in request.stream():
                    self._check_size(len(body) + len(chunk))
                    if self._bytes > len(body) and self._bytes + len(chunk) > MAX_QUEUED_BYTES:
                        raise RequestError(None, "The queue is full. Try again shortly.", 429)
                    body += chunk
                    self._bytes += len(chunk)
        except TimeoutError:
            raise RequestError("body", f"It took over {CLIENT_SECONDS:g} seconds.", 408) from None

    def _check_size(self, size: int) -> None:
        if size > self._limits.body:
            problem = f"It has more than the {self._limits.body:,} bytes of --max-body."
            raise RequestError("body", problem, 413)


def _offered_key(authorization: str) -> bytes:
    """A bearer token, or the password that a browser asks its user for."""
    scheme, _, credentials = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""


def _digest(key: bytes) -> bytes:
    """Digests have one length, so comparing them does not tell the key's."""
    return hashlib.sha256(key).digest()
