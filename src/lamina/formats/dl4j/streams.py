"""The big-endian values and short strings that Java's data streams are made of."""

import struct
from typing import Any

from lamina.errors import FormatError

JAVA_SERIALISED = b"\xac\xed\x00\x05"


class Stream:
    """Reads bytes in order. No declared length is believed before the bytes are seen to exist."""

    def __init__(self, data: bytes, place: str) -> None:
        self.data, self.place, self.position = memoryview(data), place, 0

    @property
    def left(self) -> int:
        """The number of bytes not yet read."""
        return len(self.data) - self.position

    def take(self, count: int, what: str) -> memoryview:
        """The next `count` bytes, which hold `what`."""
        if not 0 <= count <= self.left:
            raise FormatError(
                f"{self.place} is truncated or damaged: {what} should take {count:,} bytes, but "
                f"{self.left:,} are left. Save or copy the file again."
            )
        self.position += count
        return self.data[self.position - count : self.position]

    def number(self, code: str, what: str) -> Any:
        """The next value, of the type that `code` has in `struct`."""
        return struct.unpack(f">{code}", self.take(struct.calcsize(f">{code}"), what))[0]

    def text(self, what: str) -> str:
        """The next string."""
        return str(self.take(self.number("H", what), what), "utf-8", "replace")


def text(value: str) -> bytes:
    """An ASCII string as `Stream.text` reads it."""
    return struct.pack(">H", len(value)) + value.encode("ascii")
