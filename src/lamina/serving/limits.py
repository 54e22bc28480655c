"""What a request may ask for, and the error that refuses it."""

import json
from dataclasses import dataclass

# Long enough for any natural text, and it bounds the tokenizer's work before tokens are counted.
CHARACTERS_PER_TOKEN = 64
MAX_HEADER_BYTES = 64 << 10
MAX_PIXELS = 25_000_000
# In one answer, unless it is that of a single example of fixed size.
MAX_OUTPUT_VALUES = 1 << 22
# Of all bodies together, and again of the encoded examples. A lone one of either may exceed it.
MAX_QUEUED_BYTES = 256 << 20
# For a body to arrive, and for a client to take a piece of an answer.
CLIENT_SECONDS = 60.0


@dataclass(frozen=True)
class Limits:
    """The limits that `lamina serve` has options for.

    Attributes:
        body: Bytes in a request.
        batch: Examples in a request.
        tokens: Tokens in a text, a prompt or a reply, and steps in a series of free length.
        queue: Requests that are being read, waiting or running.
        truncate: Whether a text with too many tokens loses its end, rather than being refused.
    """

    body: int = 16 << 20
    batch: int = 256
    tokens: int = 4096
    queue: int = 256
    truncate: bool = False


class RequestError(Exception):
    """Becomes an answer with this HTTP status, whose message starts with the field at fault."""

    def __init__(self, field: str | None, problem: str, status: int = 400) -> None:
        self.field, self.status = field and field[:200], status
        super().__init__(f"{self.field}: {problem}" if field else problem)

    def as_json(self) -> bytes:
        """In the form of OpenAI's errors. It is ASCII, since it may quote invalid Unicode."""
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        error = {"message": str(self), "type": kind, "param": self.field, "code": self.status}
        return json.dumps({"error": error}).encode()
