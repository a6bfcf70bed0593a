"""Finding the files that a dataset's cells name, and the damage that is cheap to see."""

import functools
import io
import math
import os
import stat
import unicodedata
from pathlib import Path

from nnrt.base.errors import NnrtError, located, long_path_hint, require
from nnrt.data.arrays import NUMPY_EXTENSIONS, TEXT_EXTENSIONS
from nnrt.data.images import IMAGE_EXTENSIONS, decode, opened

NUMBER_EXTENSIONS = (*NUMPY_EXTENSIONS, *TEXT_EXTENSIONS, ".wav")
FILE_EXTENSIONS = (*IMAGE_EXTENSIONS, *NUMBER_EXTENSIONS)
_ALWAYS_INSPECTED = 256  # images; opening them all would hold up the start of a run
_END = 12  # bytes
_ENDINGS = {b"\x89PNG": b"IEND\xaeB`\x82", b"\xff\xd8\xff": b"\xff\xd9"}


class CellFiles:
    """Paths are strings here: pathlib is too slow for every row."""

    def __init__(self, folder: Path, encoding: str) -> None:
        self._folder, self._encoding = os.path.join(folder, ""), encoding  # noqa: PTH118
        self._inspected, self._smallest_sound = 0, math.inf
        self._entries = functools.lru_cache(maxsize=1024)(_entries)

    def resolved(self, cell: str) -> str:
        path = cell.replace("\\", "/")
        return path if os.path.isabs(path) else self._folder + path  # noqa: PTH117

    def found(self, cell: str) -> str | None:
        """The path of the cell's file, if there is one."""
        _, path, size = self._on_disk(cell)
        return None if size is None else path

    def _on_disk(self, cell: str) -> tuple[str, str, int | None]:
        """The cell as its file is spelled, that file's path, and its size if it exists."""
        if (size := _size_of(path := self.resolved(cell))) is None:
            cell = self._respelled(cell)
            size = _size_of(path := self.resolved(cell))
        return cell, path, size

    def checked(self, cell: str) -> str:
        """The cell as its file is spelled on the disk."""
        if "://" in cell:
            raise NnrtError(f"expected a local file, found {cell!r}; nothing is downloaded")
        spelled, path, size = self._on_disk(cell)
        if size is None:
            raise NnrtError(self._absence(cell))
        cell = spelled
        # A download that failed or broke off is usually smaller than any whole image.
        if size < self._smallest_sound or self._inspected < _ALWAYS_INSPECTED:
            with located(cell):
                require(size, "the file is empty")
                if path.lower().endswith(IMAGE_EXTENSIONS):
                    self._inspected += 1
                    _inspect(path, size)
                    self._smallest_sound = min(self._smallest_sound, size)
        return cell

    def _absence(self, cell: str) -> str:
        message = f"there is no file {cell!r} (looked for {Path(self.resolved(cell))})"
        message += long_path_hint(self.resolved(cell))
        if cell.isascii() or self._encoding.startswith("utf"):
            return message
        return f"{message}; the CSV was read as {self._encoding}, which `encoding` can change"

    def _respelled(self, cell: str) -> str:
        """Windows and macOS ignore letter case, and macOS also how an accent is written."""
        parts: list[str] = []
        for part in cell.replace("\\", "/").split("/"):
            alike = self._entries(self.resolved("/".join([*parts, ""]))).get(_folded(part), [])
            parts.append(alike[0] if len(alike) == 1 else part)
        return "/".join(parts)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _entries(folder: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    try:
        for name in os.listdir(folder):  # noqa: PTH208
            found.setdefault(_folded(name), []).append(name)
    except (OSError, ValueError):
        return {}
    return found


def _size_of(path: str) -> int | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _inspect(path: str, size: int) -> None:
    """A PNG or JPEG that begins and ends as it should passes. Any other must at least open."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        start = file.read(_END)
        file.seek(max(0, size - _END))
        end = file.read(_END)
        endings = [last for first, last in _ENDINGS.items() if start.startswith(first)]
        if endings and end.endswith(endings[0]):
            return
        file.seek(0)
        if endings:
            decode(io.BytesIO(file.readall()))
        elif not path.lower().endswith(".dcm"):
            with opened(file):
                pass
