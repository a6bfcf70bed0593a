"""Finding the files in a folder, and saying which of them are not read."""

import os
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

from nnrt.base.errors import NnrtWarning, listing, located
from nnrt.data.images import IMAGE_EXTENSIONS

_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")


def is_shown(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def files_below(folder: Path, apart_from: Path | None = None) -> list[Path]:
    """By name, and without hidden ones. Links to folders are followed, unless they lead back."""
    left_out = {apart_from.resolve()} if apart_from else set()
    found, pending = [], [(folder, {folder.resolve()})]
    while pending:
        parent, above = pending.pop()
        with located(parent), os.scandir(parent) as entries:
            for entry in (entry for entry in entries if is_shown(entry.name)):
                path = parent / entry.name
                if not entry.is_dir():
                    found.append(path)
                elif (real := path.resolve()) not in above | left_out:
                    pending.append((path, above | {real}))
    return sorted(found, key=lambda path: path.parts)  # paths themselves ignore case on Windows


def is_picture(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_EXTENSIONS)


def tell_of_unread(folder: Path, every: Sequence[Path], read: Collection[Path]) -> None:
    taken = set(read)
    if unread := [path.relative_to(folder) for path in every if path not in taken]:
        kinds = listing(dict.fromkeys(path.suffix.lower() or path.name for path in unread))
        warnings.warn(
            f"{folder}: {len(unread):,} of its {len(every):,} files are left out ({kinds}), "
            f"such as {listing(unread, most=3)}",
            NnrtWarning,
            stacklevel=2,
        )
