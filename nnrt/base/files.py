"""Writing files so that a failure leaves the old content in place."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nnrt.base.errors import located
from nnrt.base.held import HeldError, next_version, once_free

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike, durable: bool = True, waits: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only if the block finishes.

    If another program holds `path`, a `durable` file is kept beside it, as the `HeldError` says.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".nnrt-{os.urandom(6).hex()}.tmp")
    with located(f"cannot write {os.fspath(path)}"):
        try:
            with draft.open("x+b") as file:
                yield file
            try:
                put_in_place(draft, target, durable, waits)
            except HeldError as error:
                if not durable:
                    raise
                put_in_place(draft, kept := next_version(target))
                raise HeldError(f"{error}; the new file is saved as {kept}") from error
        finally:
            draft.unlink(missing_ok=True)


def put_in_place(draft: Path, target: Path, durable: bool = True, waits: bool = True) -> None:
    """The one way that a finished file replaces another. If `durable`, it outlasts a power cut."""
    if durable:
        _sync(draft, os.O_RDWR)
    if target.is_file() and os.name == "posix":  # Windows could not remove a read-only draft
        shutil.copymode(target, draft)
    once_free(lambda: draft.replace(target), waits)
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
