"""Finding the data of a large file's initializers, so that protobuf need not copy them."""

import io
import os
from collections.abc import Callable
from pathlib import Path

from nnrt.base.stored import CAN_READ_IN_PLACE, HeldFile, Span
from nnrt.format import files

LEAST_BYTES = 4096  # of a tensor that stays in its file
MOST_FIELDS = 2**20  # after which protobuf is the quicker way through
MOST_HELD = 64  # files of external data. Each takes a descriptor, and macOS allows 256

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
# The tags of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = (number << 3 | _BYTES for number in (7, 5, 9))


def hold(file: io.BufferedReader) -> HeldFile | None:
    """None if the file is better read at once."""
    is_large = os.fstat(file.fileno()).st_size >= files.IN_PLACE_FROM
    return HeldFile(file) if CAN_READ_IN_PLACE and is_large and file.seekable() else None


def read_without_payloads(path: Path) -> tuple[bytes, dict[int, Span]]:
    """A model's message, and the `raw_data` that were cut from it, by the initializer's index."""
    with path.open("rb") as file:
        if held := hold(file):
            cutter = _Cutter(file, held)
            try:
                return cutter.model(), cutter.payloads
            except _UnusualError:
                file.seek(0)
        return file.read(), {}


class _UnusualError(Exception):
    """Only protobuf can tell whether the file is sound, so it gets all of it."""


class _Cutter:
    """It follows only tags and lengths. Whatever it does not cut reaches protobuf as it was."""

    def __init__(self, file: io.BufferedReader, held: HeldFile) -> None:
        self._file, self._held = file, held
        self._fields = self._initializers = 0
        self.payloads: dict[int, Span] = {}

    def model(self) -> bytes:
        # Protobuf merges the graphs of a file that has several, so their initializers count on.
        return self._edited(0, self._held.size, _GRAPH, self._graph)

    def _graph(self, start: int, end: int) -> bytes:
        return self._edited(start, end, _INITIALIZER, self._initializer)

    def _initializer(self, start: int, end: int) -> bytes:
        content = self._edited(start, end, _RAW_DATA, self._raw_data)
        self._initializers += 1
        return content

    def _raw_data(self, start: int, end: int) -> bytes:
        self.payloads.pop(self._initializers, None)  # of several, the last one counts
        if end - start < LEAST_BYTES:
            return self._read(start, end)
        self.payloads[self._initializers] = Span(self._held, start, end - start)
        return b""

    def _edited(self, start: int, end: int, tag: int, edit: Callable[[int, int], bytes]) -> bytes:
        """A message, with new contents for the fields that have `tag`."""
        parts, copied = [], start
        while start < end:
            found, inside, after = self._field(start, end)
            if found == tag:
                content = edit(inside, after)
                parts += [self._read(copied, start), _encoded(tag), _encoded(len(content)), content]
                copied = after
            start = after
        return b"".join([*parts, self._read(copied, end)])

    def _field(self, start: int, end: int) -> tuple[int, int, int]:
        """The tag of the field at `start`, and where its content starts and ends."""
        self._fields += 1
        self._file.seek(start)
        head = self._file.read(15)
        tag, used = _decoded(head, 0, 31)
        if tag & 7 == _BYTES:
            size, used = _decoded(head, used, 31)
        elif tag & 7 == _VARINT:
            size = _decoded(head, used, 64)[1] - used
        elif tag & 7 in (_FIXED32, _FIXED64):
            size = 4 if tag & 7 == _FIXED32 else 8
        else:
            raise _UnusualError
        if start + used + size > end or self._fields > MOST_FIELDS:
            raise _UnusualError
        return tag, start + used, start + used + size

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


def _decoded(head: bytes, start: int, bits: int) -> tuple[int, int]:
    """The varint at `start`, and where it ends."""
    number = 0
    for index, byte in enumerate(head[start : start + bits // 7 + 1]):
        number |= (byte & 127) << 7 * index
        if byte < 128 and not number >> bits:
            return number, start + index + 1
    raise _UnusualError


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)
