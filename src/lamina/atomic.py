"""Writing files so that a crash, a full disk or a mistyped name loses nothing."""

import errno
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/\d+")
_RETRY_SECONDS = (0.01, 0.05, 0.2, 0.5, 1.0) if sys.platform == "win32" else ()


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether the path is a pipe, a device or an open descriptor, and so cannot be replaced."""
    special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return special or bool(_DESCRIPTOR.fullmatch(os.path.abspath(path)))


def same_file(a: str | os.PathLike[str], b: str | os.PathLike[str]) -> bool:
    """Whether two paths name one file, through any links. It need not exist yet."""
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b)
    return os.path.realpath(a) == os.path.realpath(b)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is complete and on the disk.

    A pipe or device is written to directly.
    """
    if is_stream(path):
        with open(path, "ab") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.part")
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with open(draft, "xb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _move(draft, target)
    except OSError as error:
        # An error about another file comes from the caller, who may be reading as they write.
        if error.errno is not None and error.filename in (None, draft, str(draft)):
            error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        if os.path.exists(draft):
            draft.unlink()


def _move(draft: Path, target: Path) -> None:
    """Windows replaces no file that is open, and virus scanners open each new one for a moment."""
    for seconds in _RETRY_SECONDS:
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(seconds)
    try:
        os.replace(draft, target)
    except PermissionError:
        if sys.platform == "win32" and target.is_file():
            raise PermissionError(errno.EACCES, "Close the program that has this open") from None
        raise
