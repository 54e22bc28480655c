"""The lines of a text file, which may be compressed."""

import bz2
import codecs
import gzip
import io
import itertools
import logging
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lamina.errors import DataError
from lamina.extras import require

# Short texts in one-byte encodings cannot be told apart, so the library chooses among these only.
UNICODE, WESTERN = ("utf_8", "utf_16", "utf_32"), "cp1252"
SAMPLE_BYTES = 1 << 16

logger = logging.getLogger("lamina")


class TextFile:
    """A file's text, in the encoding that is `given`, or else in the one that it seems to have.

    `trained` is the encoding of a model's training data, and takes the place of Windows-1252.

    Attributes:
        skipped: How many lines at the top are given as blank ones.
    """

    def __init__(self, path: Path, given: str | None = None, trained: str | None = None) -> None:
        self.path, self.skipped = path, 0
        self.encoding = given or self._detect(trained or WESTERN)

    @property
    def legacy_encoding(self) -> str | None:
        """The encoding, unless it is one of Unicode's, which need not be remembered."""
        name = codecs.lookup(self.encoding).name
        return None if name in ("utf-8", "utf-8-sig", "utf-16", "utf-32") else name

    def lines(self) -> Iterator[str]:
        """The lines with their ends, and without a byte-order mark."""
        with self._open() as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:
            try:
                lines = itertools.chain([file.readline().removeprefix("\ufeff")], file)
                yield from ("\n" for _ in itertools.islice(lines, self.skipped))
                yield from lines
            except UnicodeError:
                raise DataError(
                    f"{self.path}, line {self._undecodable_line()}: the text is not "
                    f"{codecs.lookup(self.encoding).name}. Give its encoding with --encoding."
                ) from None

    def _detect(self, legacy: str) -> str:
        matches = require("charset_normalizer", "data").from_bytes(
            self._sample(),
            cp_isolation=[*UNICODE, legacy],
            threshold=10,  # Tables have more signs than prose, and are not to be refused for that.
            preemptive_behaviour=False,
        )
        # The library ranks its matches by how much they look like prose, which says little here.
        best = min(matches, key=lambda match: match.encoding not in UNICODE, default=None)
        if best is None:
            raise DataError(
                f"{self.path} is not text in Unicode or {legacy}. If it is a table, give its "
                "encoding with --encoding."
            )
        if best.encoding not in UNICODE:
            note = "%s is read as %s. If letters look wrong, give --encoding."
            logger.info(note, self.path, best.encoding)
        return str(best.encoding)

    def _sample(self) -> bytes:
        """The first stretch of the file that is not ASCII, ending between two characters."""
        with self._open() as file:
            while (chunk := file.read(SAMPLE_BYTES)) and chunk.isascii():
                pass
            sample = bytearray(chunk)
            while not sample[-4:].isascii() and (more := file.read(4)):
                sample += more
        return bytes(sample)

    def _undecodable_line(self) -> int:
        with self._open() as raw, io.TextIOWrapper(raw, self.encoding, "replace") as file:
            try:
                return next((n for n, line in enumerate(file, 1) if "\ufffd" in line), 1)
            except UnicodeError:  # UTF-16 without its byte-order mark.
                return 1

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self.path.open("rb") as raw:
            try:
                with _decompressed(raw, self.path) as file:
                    yield file
            except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
                raise DataError(f"{self.path} is damaged or incomplete: {error}") from error


def _decompressed(raw: io.BufferedReader, path: Path) -> Any:
    magic = raw.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(raw)
    if magic.startswith(b"BZh") and magic[4:10] == b"1AY&SY":
        return bz2.open(raw)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.open(raw)
    if not magic.startswith(b"PK\x03\x04"):
        return raw
    archive = zipfile.ZipFile(raw)
    files = [
        one
        for one in archive.infolist()
        if not one.is_dir() and not Path(one.filename).name.startswith(".")
    ]
    if len(files) != 1 or files[0].flag_bits & 1:
        raise DataError(f"{path} is a zip of several files, or has a password. Extract the table.")
    return archive.open(files[0])
