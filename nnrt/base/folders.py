"""Writing a command's many files into a folder that may hold other people's.

Each job has a hidden folder there, for its draft and for a record of the files that it wrote.
"""

import contextlib
import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from nnrt.base.claims import claimed
from nnrt.base.errors import located, require
from nnrt.base.files import atomic_write, checksum
from nnrt.base.guard import Guard

HIDDEN = ".nnrt"
_RECORD, _UNFINISHED = "files.json", "unfinished.json"

_Record = Mapping[str, Collection[object]]  # by relative path, the checksums that a file may have


@contextlib.contextmanager
def staged(
    folder: Path,
    job: str,
    guard: Guard,
    *,
    named: Collection[str] = (),
    shared: Collection[str] = (),
) -> Iterator[Path]:
    """Yield an empty folder whose files replace the job's earlier ones, if the block finishes.

    Files that match a pattern in `named` count as the job's because the user said so, and those
    that match one in `shared` if any job wrote them.
    """
    home = folder / HIDDEN / f"{zlib.crc32(os.fsencode(job)):08x}"
    with located(f"cannot write to {folder}"):
        require(folder.is_dir() or not folder.exists(), "expected a folder, found a file")
    with claimed(home, f"the same command is already writing to {folder}"):
        draft = home / "draft"
        shutil.rmtree(draft, ignore_errors=True)  # what a killed run left
        try:
            draft.mkdir()
            yield draft
            _commit(draft, folder, guard, named, shared)
        except OSError as error:
            with located(f"cannot write to {folder}"):
                raise error
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def is_half_replaced(folder: Path) -> bool:
    """Whether a job was killed while it put its files in place."""
    return any(folder.glob(f"{HIDDEN}/*/{_UNFINISHED}"))


def _commit(
    draft: Path, folder: Path, guard: Guard, named: Collection[str], shared: Collection[str]
) -> None:
    home = draft.parent
    new = {
        path.relative_to(draft).as_posix(): [checksum(path)]
        for path in draft.rglob("*")
        if path.is_file()
    }
    _require_room(draft, folder)
    known = _joined(_read(home), new)
    for other in home.parent.iterdir() if shared else ():
        borrowed = {n: x for n, x in _read(other).items() if any(fnmatchcase(n, p) for p in shared)}
        known = _joined(known, borrowed)
    given = {path.name for pattern in named for path in folder.glob(pattern) if path.is_file()}
    present = [name for name in dict.fromkeys([*known, *given]) if _is_in(folder, name)]
    ours = {name for name in present if name in given or _matches(folder / name, known[name])}
    guard.spare_inputs(folder / name for name in present if name in ours or name in new)
    guard.spare_strangers(
        (folder / name for name in present if name in new and name not in ours),
        "choose another folder, or pass `overwrite=True`",
    )

    # From here on, a kill leaves only files that the next run knows.
    _write(home / _UNFINISHED, known)
    # Lists go first and come last, so that none names files of another run.
    for name in sorted(ours, key=lambda name: "/" in name):
        if "/" not in name or name not in new:
            _remove(folder, name)
    _move(draft, folder)
    _write(home / _RECORD, new)
    (home / _UNFINISHED).unlink()


def _read(home: Path) -> _Record:
    """A damaged record counts as none, which can only make the guard stricter."""
    found: _Record = {}
    for name in (_RECORD, _UNFINISHED):
        with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
            found = _joined(found, json.loads((home / name).read_bytes()))
    return found


def _joined(first: _Record, second: _Record) -> _Record:
    return {
        name: list({*first.get(name, ()), *second.get(name, ())}) for name in {**first, **second}
    }


def _write(path: Path, record: _Record) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(record, sort_keys=True).encode())


def _is_in(folder: Path, name: str) -> bool:
    """A record may have come with someone's archive, so no name may lead out of the folder."""
    path = folder / name
    return os.path.lexists(path) and path.parent.resolve().is_relative_to(folder.resolve())


def _matches(path: Path, checksums: Collection[object]) -> bool:
    return path.is_file() and not path.is_symlink() and checksum(path) in checksums


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink()
    with contextlib.suppress(OSError):  # only empty folders go
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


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
    for source in sorted(draft.iterdir(), key=Path.is_file):
        target = folder / source.name
        if source.is_dir() and target.exists():
            _move(source, target)
        else:
            source.replace(target)
