"""Keeping a dataset within a memory budget."""

import contextlib
import tempfile
import threading
import weakref
from typing import IO

import numpy as np

from nnrt.base.arrays import Array, DType
from nnrt.base.errors import located

DEFAULT_MEMORY_BUDGET = 2**30


class Budget:
    """The bytes that all datasets of a run may still keep in memory."""

    def __init__(self, size: int = DEFAULT_MEMORY_BUDGET) -> None:
        self.left = size


class Spool:
    """Bytes that are appended and then read. They move to a temporary file once over budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._memory = bytearray()
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.size = 0

    def append(self, content: bytes) -> None:
        self.size += len(content)
        if self._file is None and len(content) <= self._budget.left:
            self._budget.left -= len(content)
            self._memory += content
            return
        with located(f"cannot write a temporary file in {tempfile.gettempdir()}"):
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 - open as long as the spool
                weakref.finalize(self, _discard, self._file)
                self._file.write(self._memory)
                self._budget.left += len(self._memory)
                self._memory = bytearray()
            self._file.write(content)

    def read(self, start: int, stop: int) -> bytes:
        if self._file is None:
            return bytes(self._memory[start:stop])
        with self._lock, located("a temporary file"):
            self._file.seek(start)
            return self._file.read(stop - start)

    def records(self, rows: Array, width: int, dtype: DType) -> Array:
        """Some rows of the content, seen as a matrix of `width` columns."""
        if self._file is None:
            return np.frombuffer(self._memory, dtype).reshape(-1, width).take(rows, axis=0)
        size = dtype.itemsize * width
        content = bytearray().join(self.read(row * size, (row + 1) * size) for row in rows.tolist())
        return np.frombuffer(content, dtype).reshape(-1, width)


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # on a full disk, closing fails as the writing did
        file.close()
