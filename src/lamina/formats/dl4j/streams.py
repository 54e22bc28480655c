"""The big-endian values and short strings that Java's data streams are made of."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lamina.errors import FormatError

JAVA_SERIALISED = b"\xac\xed\x00\x05"


class Stream:
    """Reads a file of a known size in order, so that no declared length is taken on trust.

    Attributes:
        left: The number of bytes not yet read.
    """

    def __init__(self, file: IO[bytes], size: int, place: str) -> None:
        self._file, self.left, self.place = file, size, place

    def take(self, count: int, what: str) -> bytes:
        """The next `count` bytes, which hold `what`."""
        if not 0 <= count <= self.left or len(data := self._file.read(count)) < count:
            raise FormatError(
                f"{self.place} is truncated or damaged: {what} should take {count:,} bytes, but "
                f"{self.left:,} are left. Save or copy the file again."
            )
        self.left -= count
        return data

    def number(self, code: str, what: str) -> Any:
        """The next value, of the type that `code` has in `struct`."""
        return struct.unpack(f">{code}", self.take(struct.calcsize(f">{code}"), what))[0]

    def text(self, what: str) -> str:
        """The next string."""
        return str(self.take(self.number("H", what), what), "utf-8", "replace")


@contextmanager
def streamed(path: Path) -> Iterator[Stream]:
    """The stream of a whole file."""
    with path.open("rb") as file:
        yield Stream(file, path.stat().st_size, str(path))


def text(value: str) -> bytes:
    """An ASCII string as `Stream.text` reads it."""
    return struct.pack(">H", len(value)) + value.encode("ascii")
