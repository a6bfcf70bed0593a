"""Writing files so that a failure leaves the old content in place."""

import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnrt.base.errors import located

PathLike = str | os.PathLike[str]

# Windows refuses to replace a file while anyone has it open, as virus scanners and pollers do.
_PAUSES = (0.01, 0.1, 0.4, 1.5) if os.name == "nt" else ()


@contextmanager
def atomic_write(path: PathLike, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only if the block finishes."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".nnrt-{os.urandom(6).hex()}.tmp")
    with located(f"cannot write {os.fspath(path)}"):
        try:
            with draft.open("x+b") as file:
                yield file
            put_in_place(draft, target, durable)
        finally:
            draft.unlink(missing_ok=True)


def put_in_place(draft: Path, target: Path, durable: bool = True) -> None:
    """The one way that a finished file replaces another. If `durable`, it outlasts a power cut."""
    if durable:
        _sync(draft, os.O_RDWR)
    if target.is_file():
        shutil.copymode(target, draft)
    for seconds in _PAUSES:
        with suppress(PermissionError):
            draft.replace(target)
            break
        time.sleep(seconds)
    else:
        draft.replace(target)
    if durable and os.name == "posix":
        _sync(target.parent, os.O_RDONLY)


def checksum(path: PathLike) -> str:
    """Enough to tell that a file has changed."""
    size = total = 0
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib is slow for many files
        while block := file.read(2**18):
            size, total = size + len(block), zlib.crc32(block, total)
    return f"{size}:{total:08x}"


def seen_from(folder: Path, place: Path) -> str:
    """`place` as a model in `folder` names it, with no folder's name that the user did not type."""
    if not place.is_absolute():
        real = place.parent.resolve() / place.name
        with suppress(ValueError):  # on another drive
            relative = Path(os.path.relpath(real, folder.resolve()))
            if {*relative.parts} <= {"..", *place.parts}:
                return relative.as_posix()
    return place.as_posix()


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
