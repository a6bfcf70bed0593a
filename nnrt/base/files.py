"""Writing files so that a failure leaves the old content in place."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nnrt.base.errors import located

PathLike = str | os.PathLike[str]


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
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        if durable:
            _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
