"""The big-endian values and short strings that Java's data streams are made of."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lamina.errors import FormatError

JAVA_SERIALISED = b"\xac\xed\x00\x05"


class DataInput:
    """Reads a file of a known size in order, so that no declared length is taken on trust.

    Attributes:
        remaining: The number of bytes not yet read.
    """

    def __init__(self, file: IO[bytes], size: int, place: str) -> None:
        self._file, self.remaining, self.place = file, size, place

    def read(self, count: int, what: str) -> bytes:
        """The next `count` bytes, which hold `what`."""
        if not 0 <= count <= self.remaining or len(data := self._file.read(count)) < count:
            raise FormatError(
                f"{self.place} is truncated or damaged: {what} should take {count:,} bytes, but "
                f"{self.remaining:,} are left. Save or copy the file again."
            )
        self.remaining -= count
        return data

    def number(self, code: str, what: str) -> Any:
        """The next value, of the type that `code` has in `struct`."""
        return struct.unpack(f">{code}", self.read(struct.calcsize(f">{code}"), what))[0]

    def text(self, what: str) -> str:
        """The next string."""
        return str(self.read(self.number("H", what), what), "utf-8", "replace")


@contextmanager
def open_input(path: Path) -> Iterator[DataInput]:
    """The stream of a whole file."""
    with path.open("rb") as file:
        yield DataInput(file, path.stat().st_size, str(path))


def text(value: str) -> bytes:
    """An ASCII string as `DataInput.text` reads it."""
    return struct.pack(">H", len(value)) + value.encode("ascii")
