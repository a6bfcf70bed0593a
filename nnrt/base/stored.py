"""Arrays that stay in their file until someone needs them."""

import io
import math
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nnrt.base.arrays import CACHE_LINE, Array, DType, Shape, aligned_zeros
from nnrt.base.errors import located, require

CAN_READ_IN_PLACE = hasattr(os, "preadv")  # which threads and forked processes can share
BLOCK = 2**17  # elements that are read at a time, few enough to stay in the processor's cache
_FLOAT32: DType = np.dtype(np.float32)
TYPES_IN_PLACE = (_FLOAT32, np.dtype(np.int8), np.dtype(np.uint8))


class HeldFile:
    """A file as it was when opened. It may be deleted or replaced, but not written to.

    From `checksums` on, the file has bytes that change with all others, as a ZIP's directory does.
    """

    def __init__(self, file: io.BufferedReader, checksums: int | None = None) -> None:
        self._name, self._descriptor = file.name, os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._status = status = os.fstat(self._descriptor)
        self.size, self._checksums = status.st_size, checksums
        self._seal = self._outward_signs()
        times = status.st_mtime_ns, status.st_ctime_ns
        self.identity = status.st_dev, status.st_ino, self.size, *times

    def read_into(self, target: memoryview, offset: int) -> None:
        if sys.platform == "win32":
            raise NotImplementedError("callers ask CAN_READ_IN_PLACE first")
        with located(self._name):
            while target and (count := os.preadv(self._descriptor, [target], offset)):
                target, offset = target[count:], offset + count
            require(
                not target and self._is_unchanged(),
                "the file has been overwritten since it was loaded; load it again",
            )

    def _is_unchanged(self) -> bool:
        """A copy can bring back the time of writing. It cannot hide that the file has changed."""
        old, new = self._status, os.fstat(self._descriptor)
        if (new.st_size, new.st_mtime_ns) != (old.st_size, old.st_mtime_ns):
            return False
        if new.st_ctime_ns != old.st_ctime_ns:
            signs = self._outward_signs()
            # With no checksums, only a new or a lost name explains the change.
            if (signs == self._seal) == (self._checksums is None):
                return False
            self._status, self._seal = new, signs
        return True

    def _outward_signs(self) -> object:
        if sys.platform == "win32":
            raise NotImplementedError("callers ask CAN_READ_IN_PLACE first")
        if self._checksums is not None:
            return os.pread(self._descriptor, self.size - self._checksums, self._checksums)
        status = os.fstat(self._descriptor)
        try:
            return status.st_nlink, os.path.samestat(status, os.stat(self._name))  # noqa: PTH116
        except OSError:
            return status.st_nlink, False


class Span(io.RawIOBase):
    """A part of a held file, as a file."""

    def __init__(self, file: HeldFile, start: int, size: int) -> None:
        require(start + size <= file.size, "the file is truncated")
        self.file, self.start, self.size, self._position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(0, self.size - self._position)]
        self.file.read_into(target, self.start + self._position)
        self._position += len(target)
        return len(target)


class Extent(NamedTuple):
    """Where a file has values, in row-major order. Bytes are read as float32 too.

    With `axes`, they have `own_shape` there, and are transposed before they take `shape`.
    """

    file: HeldFile
    offset: int
    shape: Shape
    own_shape: Shape = ()
    axes: tuple[int, ...] = ()
    dtype: DType = _FLOAT32

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def arranged(self, axes: tuple[int, ...], shape: Shape) -> "Extent":
        """As `transpose(axes).reshape(shape)`, for values that are not transposed yet."""
        assert not self.axes
        moved = [axis for axis in axes if self.shape[axis] > 1]
        if moved == sorted(moved):
            return self._replace(shape=shape)
        return self._replace(shape=shape, own_shape=self.shape, axes=axes)

    def blocks(self, length: int = BLOCK) -> Iterator[Array]:
        """The values in the file's order. Each block overwrites the one before."""
        buffer = np.empty(min(length, self.size), self.dtype)
        for start in range(0, self.size, length):
            block = buffer[: self.size - start]
            self.file.read_into(block.view(np.uint8).data, self.offset + start * block.itemsize)
            yield block

    def read_into(self, target: Array) -> None:
        if not self.axes and self.dtype == target.dtype:
            self.file.read_into(target.reshape(-1).view(np.uint8).data, self.offset)
            return
        if not self.axes:
            for index, block in enumerate(self.blocks()):
                target.reshape(-1)[index * BLOCK : (index + 1) * BLOCK] = block
            return
        turned = target.reshape([self.own_shape[axis] for axis in self.axes])
        own = turned.transpose(np.argsort(self.axes))
        # With fewer rows, a block would fill only a part of each cache line that it writes to.
        rows = max(CACHE_LINE // own.itemsize, BLOCK // own[0].size)
        for index, block in enumerate(self.blocks(rows * own[0].size)):
            own[index * rows : (index + 1) * rows] = block.reshape(-1, *own.shape[1:])


class Stored:
    """An array whose address never changes once it has one."""

    def __init__(self, values: Array | Extent) -> None:
        self._values = values
        self.shape: Shape = values.shape
        self._first = values

    @property
    def identity(self) -> int:
        """The same for all holders of one array."""
        return id(self._first)

    @property
    def array(self) -> Array:
        if isinstance(self._values, Extent):
            # Of threads that race, the first wins. A lock could stay held in a forked child.
            read: Array = vars(self).setdefault("_read", self.copy())
            self._values = read
        return self._values

    @property
    def is_resident(self) -> bool:
        return not isinstance(self._values, Extent)

    @property
    def extent(self) -> Extent | None:
        """Where the values are, unless they are resident."""
        return values if isinstance(values := self._values, Extent) else None

    def blocks(self) -> Iterator[Array]:
        """All values, in any order, without making them resident."""
        if isinstance(values := self._values, Extent):
            return values.blocks()
        flat = values.reshape(-1)
        return (flat[start : start + BLOCK] for start in range(0, flat.size, BLOCK))

    def copy(self) -> Array:
        self.copy_to(copy := aligned_zeros(self.shape))
        return copy

    def copy_to(self, target: Array) -> None:
        """Fill a row-major array of this shape, without making the values resident."""
        if isinstance(values := self._values, Extent):
            values.read_into(target)
        else:
            target[...] = values

    def __getstate__(self) -> dict[str, Any]:
        array = self.array if self.is_resident else self.copy()
        return vars(self) | {"_values": array, "_first": array}
