"""Keeping a second run out of a folder. The system lets go when the process ends, in any way."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nnrt.base.errors import NnrtError, NnrtWarning, located, require


@contextmanager
def claimed(folder: Path, if_taken: str) -> Iterator[None]:
    """Make `folder` and hold it. What was made is removed again if it stays empty."""
    with located(folder):
        require(
            folder.is_dir() or not folder.exists(),
            "expected a folder for the results, found a file",
        )
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = _lock(folder, if_taken)
    try:
        yield
    finally:
        with suppress(OSError):  # not empty
            for path in made:
                path.rmdir()
        os.close(descriptor)


if sys.platform == "win32":

    def _lock(folder: Path, if_taken: str) -> int:
        """Windows cannot lock a folder, but deletes a temporary file when its process ends."""
        try:
            return os.open(folder / ".nnrt.lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError as error:
            raise NnrtError(if_taken) from error

else:
    import fcntl

    def _lock(folder: Path, if_taken: str) -> int:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            os.close(descriptor)
            raise NnrtError(if_taken) from error
        except OSError as error:
            warnings.warn(
                f"{folder} cannot be locked ({error.strerror}), so start no other run in it",
                NnrtWarning,
                stacklevel=1,
            )
        return descriptor
