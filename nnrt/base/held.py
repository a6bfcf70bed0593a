"""Files that another program holds open, which Windows lets nobody replace or remove.

A new version that cannot take its place waits beside it: `log.txt` gets `log.newer-1.txt`.
"""

import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from nnrt.base.errors import NnrtError

CAN_BE_HELD = os.name == "nt"
_PAUSES = (0.01, 0.1, 0.4, 1.5)  # virus scanners and pollers let go within these
_NEWER = re.compile(r"(.*)\.newer-([0-9]+)(\.[^.]*)?")


class HeldError(NnrtError):
    """Another program holds a file that is to be replaced or removed."""


def once_free(change: Callable[[], object], waits: bool = True) -> None:
    """Call `change`, which replaces or removes a file, as soon as the system allows it."""
    for seconds in (*(_PAUSES if waits else ()), None):
        try:
            change()
            return
        except PermissionError as error:
            if not CAN_BE_HELD:
                raise
            if seconds is None:
                raise HeldError("another program has it open, or it is read-only") from error
            time.sleep(seconds)


def require_free(paths: Iterable[Path]) -> None:
    """Refuse before anything has changed. Giving a file its own name again is the harmless test."""
    for path in paths if CAN_BE_HELD else ():
        try:
            with suppress(FileNotFoundError):
                once_free(lambda: path.replace(path))  # noqa: B023 - called at once
        except HeldError as error:
            raise HeldError(f"another program has {path} open; close it there") from error


def remove_if_free(path: Path) -> bool:
    """Whether the file is gone now."""
    with suppress(HeldError):
        once_free(lambda: path.unlink(missing_ok=True), waits=False)
        return True
    return False


def version_of(path: Path) -> tuple[str, int]:
    """The name that the file is waiting for, and its number. Other files have the number 0."""
    match = _NEWER.fullmatch(path.name)
    return (match[1] + (match[3] or ""), int(match[2])) if match else (path.name, 0)


def waiting_for(path: Path) -> list[Path]:
    """The newer versions of a file, with the newest last."""
    found = (x for x in path.parent.iterdir() if x != path and version_of(x)[0] == path.name)
    return sorted(found, key=version_of)


def next_version(path: Path) -> Path:
    number = 1 + max((version_of(x)[1] for x in waiting_for(path)), default=0)
    return path.with_stem(f"{path.stem}.newer-{number}")


def settle(path: Path) -> Path:
    """Put the newest version in place if that can be done now, and return where it is."""
    *older, newest = waiting_for(path) or [path]
    # An older version that stayed behind would be taken for the newest.
    if newest != path and all([*map(remove_if_free, older)]):
        with suppress(HeldError):
            once_free(lambda: newest.replace(path), waits=False)
            return path
    return newest
