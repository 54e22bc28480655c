"""The listening socket, and uvicorn on it."""

import ipaddress
import signal
import socket
from collections.abc import Callable

import uvicorn
from uvicorn.server import HANDLED_SIGNALS

from lamina.errors import ConfigError
from lamina.serving.app import create_app
from lamina.serving.gate import Access
from lamina.serving.limits import MAX_HEADER_BYTES
from lamina.serving.service import Service


def listen(
    host: str, port: int, api_key: str | None, is_open: bool
) -> tuple[socket.socket, Access]:
    """A listening socket, and who may use it. Only if it `is_open` may others ask without a key."""
    if api_key is not None and not (api_key and all("!" <= one <= "~" for one in api_key)):
        raise ConfigError("The API key must be ASCII without spaces, and cannot be empty.")
    if api_key and is_open:
        raise ConfigError("--no-api-key was given, but so was a key. Leave one of them out.")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)
        is_loopback = ipaddress.ip_address(address[0]).is_loopback
        if not (is_loopback or api_key or is_open):
            raise ConfigError(
                f"Other machines may reach {host}. Set LAMINA_API_KEY or --api-key, or give "
                "--no-api-key to let anyone use the model."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error}") from None
    # Connections inherit it. Without it, the body of an answer waits 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    names = {"localhost", "127.0.0.1", "[::1]", host.lower(), str(address[0])}
    return listener, Access(api_key, names if is_loopback and not api_key else None)


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(service: Service, access: Access) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(service, access),
        # httptools is faster, but takes headers of any size, and before the key is checked.
        http="h11",
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    return uvicorn.Server(config)


def run(server: uvicorn.Server, listener: socket.socket, announce: Callable[[], None]) -> None:
    """Until SIGTERM or Ctrl-C, and then until every accepted request has its answer."""

    def stop(*_: object) -> None:
        server.should_exit = True

    # Uvicorn raises the signal again when it has finished, for the handler that it found.
    before = {number: signal.signal(number, stop) for number in HANDLED_SIGNALS}
    try:
        announce()
        server.run([listener])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
