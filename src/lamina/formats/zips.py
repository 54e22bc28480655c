"""Opening a zip that may be damaged, or made to exhaust memory."""

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lamina.errors import FormatError, LaminaError
from lamina.formats import limits

_MAX_DIRECTORY_BYTES = 1 << 20
_DIRECTORY_RECORD = b"PK\1\2"
_ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(EOFError, OSError, OverflowError, RuntimeError, ValueError),
)


class _BoundedFile(io.FileIO):
    """`zipfile` parses the directory, however long, in one piece. This refuses a huge one."""

    listing = True

    def read(self, size: int | None = -1, /) -> bytes:
        if self.listing:
            limits.check_limit(str(self.name), size or 0, _MAX_DIRECTORY_BYTES, "bytes of index")
        # `FileIO` would allocate all that is asked for, even past the end.
        return super().read(min(size or 0, os.fstat(self.fileno()).st_size))


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """The zip, once its directory has been checked against its entries."""
    with _BoundedFile(path) as file:
        with zip_errors(str(path)):
            archive = zipfile.ZipFile(file)
            file.listing = False
            # The directory has no checksum, and damage to it can rename or hide an entry.
            for entry in archive.infolist():
                if _DIRECTORY_RECORD in entry.extra + entry.comment:
                    raise zipfile.BadZipFile(f"the record of {entry.filename!r} covers the next")
                archive.open(entry).close()
        yield archive


@contextmanager
def zip_errors(place: str) -> Iterator[None]:
    """Turn whatever a damaged zip causes into a `FormatError` about `place`."""
    try:
        yield
    except LaminaError:
        raise
    except _ZIP_ERRORS as error:
        raise FormatError(
            f"{place} cannot be unpacked: the zip is truncated or damaged ({error!s:.200}). "
            "Save or copy the file again."
        ) from None
