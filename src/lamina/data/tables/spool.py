"""Arrays that are built block by block, and move to a temporary file when they grow large."""

import os
import sys
import threading
import weakref

import numpy as np

from lamina.data.examples import Stored

LARGEST_IN_MEMORY = 1 << 26

if sys.platform == "win32":
    _seeking = threading.Lock()

    def _read_at(descriptor: int, size: int, offset: int) -> bytes:
        with _seeking:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)
else:
    _read_at = os.pread  # Forked processes share the file's position, so no lock would do.


class Spool(Stored):
    """Rows in memory, or else on disk, from where any of them is read in constant memory."""

    def __init__(self) -> None:
        self._blocks: list[np.ndarray] = []
        self._rows = 0
        self._descriptor: int | None = None

    def append(self, block: np.ndarray | None) -> None:
        """Add rows shaped like the earlier ones."""
        if block is None:
            return
        self._blocks.append(block)
        self._rows += len(block)
        self._row = np.zeros(block.shape[1:], block.dtype)
        if self._descriptor is None and self._rows * self._row.nbytes > LARGEST_IN_MEMORY:
            import tempfile

            temporary = tempfile.TemporaryFile(prefix="lamina-")  # noqa: SIM115
            self._descriptor = temporary.fileno()
            weakref.finalize(self, temporary.close)
        if self._descriptor is not None:
            with open(self._descriptor, "ab", closefd=False) as file:
                file.writelines(one.tobytes() for one in self._blocks)
            self._blocks.clear()

    def finish(self) -> "np.ndarray | Spool | None":
        """The rows: an array if they fit in memory, and `None` if none were added."""
        if self._descriptor is not None:
            return self
        return np.concatenate(self._blocks) if self._blocks else None

    def mapped(self) -> np.ndarray:
        """The rows as one array, which is a memory map if they are on disk."""
        if self._descriptor is None:
            return np.concatenate(self._blocks)
        with open(self._descriptor, "rb", closefd=False) as file:
            return np.memmap(file, self._row.dtype, "r", shape=(self._rows, *self._row.shape))

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        # Plain reads, as the pages of a memory map would count as the process's own.
        descriptor, size = self._descriptor, self._row.nbytes
        assert descriptor is not None
        data = bytearray().join([_read_at(descriptor, size, row * size) for row in rows.tolist()])
        return np.frombuffer(data, self._row.dtype).reshape(len(rows), *self._row.shape)
