"""Telling this nnrt's code from any other's, in whatever form it is installed."""

import functools
import hashlib
import os
import sys
import zipimport
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nnrt.base import RELEASE


def is_frozen() -> bool:
    """Whether a tool such as PyInstaller has made one application of Python and its modules."""
    return bool(getattr(sys, "frozen", False))


@functools.cache
def code_stamp() -> bytes:
    """Changes whenever the code does. Where that cannot be read, each process has its own."""
    with suppress(OSError):
        if files := sorted(map(repr, _files())):
            return repr((RELEASE, files)).encode()
    return os.urandom(16)


def _files() -> Iterator[tuple[str, object]]:
    if isinstance(loader := __spec__.loader, zipimport.zipimporter):
        import zipfile

        with zipfile.ZipFile(loader.archive) as archive:
            yield from ((x.filename, x.CRC) for x in archive.infolist() if "nnrt/" in x.filename)
        return
    if (package := Path(__file__).parents[1]).is_dir():
        yield from _modules_in(str(package))
    if is_frozen():  # modules that are in no folder are in the executable
        yield "", _digest(sys.executable)


def _modules_in(folder: str) -> Iterator[tuple[str, object]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):  # by size and time, as Python does for its bytecode
            yield entry.name, ((status := entry.stat()).st_size, int(status.st_mtime))
        elif entry.name.endswith(".pyc"):  # these may be unpacked anew at each start
            yield entry.name, _digest(entry.path)
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _modules_in(entry.path)


def _digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
