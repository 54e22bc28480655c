"""Starting a server, and keeping it busy. The client is minimal: it shares the same cores."""

import asyncio
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from benchmarks.checks import MismatchError
from benchmarks.workers import confined

CONNECTIONS = 32

_REQUEST = (
    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%b"
)


@contextmanager
def server(command: Sequence[str], threads: int) -> Iterator[tuple[int, int]]:
    """The process id and port of a command that prints its address."""
    variables = {"LAMINA_API_KEY": "", "ORT_DISABLE_TELEMETRY": "1"}
    with confined(threads, variables | {"TOKENIZERS_PARALLELISM": "false"}):
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    with process:
        try:
            printed = ""
            while not (address := re.search(r"http://127\.0\.0\.1:(\d+)", printed)):
                if not (line := process.stderr.readline()):
                    raise RuntimeError(f"The server did not start: {printed}")
                printed += line
            yield process.pid, int(address[1])
        finally:
            process.terminate()


def answers(port: int, bodies: Sequence[bytes]) -> list[bytes]:
    """The answer to each body. Each connection sends its next request as soon as it can."""
    found, waiting = [b""] * len(bodies), enumerate(bodies)

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for at, body in waiting:
            writer.write(_REQUEST % (len(body), body))
            head = await reader.readuntil(b"\r\n\r\n")
            found[at] = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise MismatchError(f"Request {at} was refused: {found[at][:200]!r}")
        writer.close()
        await writer.wait_closed()

    async def all_connections() -> None:
        await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))

    asyncio.run(all_connections())
    return found
