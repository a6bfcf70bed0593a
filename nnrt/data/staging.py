"""Writing many files so that a failure leaves the output folder as it was."""

import contextlib
import csv
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from nnrt.base.errors import located, require
from nnrt.data.text import inert


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files move into `folder` only if the block finishes."""
    with located(f"cannot write to {folder}"):
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".nnrt-", dir=folder))
    try:
        yield draft
        with located(f"cannot write to {folder}"):
            _require_room(draft, folder)
            _move(draft, folder)
    except OSError as error:
        with located(f"cannot write to {folder}"):
            raise error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with contextlib.suppress(OSError):  # only empty ones go
            for path in made:
                path.rmdir()


def _require_room(draft: Path, folder: Path) -> None:
    for source in draft.iterdir():
        target = folder / source.name
        if not source.is_dir():
            require(not target.is_dir(), f"expected {target} to be a file, found a folder")
        elif target.exists() or target.is_symlink():
            is_folder = target.is_dir() and not target.is_symlink()
            require(is_folder, f"expected {target} to be a folder, found a file or a link")
            _require_room(source, target)


def _move(draft: Path, folder: Path) -> None:
    # Folders first, so that a list never names files that are not there yet.
    for source in sorted(draft.iterdir(), key=Path.is_file):
        target = folder / source.name
        if source.is_dir() and target.exists():
            _move(source, target)
        else:
            source.replace(target)


@contextlib.contextmanager
def csv_writer(path: Path) -> Iterator[Callable[[Iterable[str], Iterable[str]], None]]:
    """Yield a function that writes one row: cells of text, then cells that we made ourselves."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        # A lone carriage return would not be quoted, and would start a row in a spreadsheet.
        yield lambda texts, own: writer.writerow(
            [*(inert(text.replace("\r\n", "\n").replace("\r", "\n")) for text in texts), *own]
        )
