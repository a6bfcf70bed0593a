"""Writing files so that a failure leaves the old content in place."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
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
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            _replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
        if durable:
            _sync_folder(target.parent)


def _replace(draft: Path, target: Path) -> None:
    for seconds in _PAUSES:
        try:
            draft.replace(target)
            return
        except PermissionError:
            time.sleep(seconds)
    draft.replace(target)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
