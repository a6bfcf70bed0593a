"""Writing several files that belong together, into a folder that may hold other people's.

A job with many files has a hidden folder there, for its draft and for a record of what it wrote.
"""

import json
import os
import shutil
import sys
import tempfile
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from nnrt.base.errors import NnrtError, NnrtWarning, located, require
from nnrt.base.files import atomic_write, checksum, put_in_place
from nnrt.base.guard import Guard
from nnrt.base.held import HeldError, next_version, once_free, require_free

HIDDEN = ".nnrt"
_RECORD, _UNFINISHED = "files.json", "unfinished.json"
_LOCK = ".nnrt.lock"

_Record = Mapping[str, Collection[object]]  # by relative path, the checksums that a file may have


@contextmanager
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
        # Before the work, look at the lists and reports, which are what people leave open.
        require_free(folder / x for x in _read(home) if "/" not in x and _is_in(folder, x))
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
    try:
        require_free(folder / name for name in present if name in ours or name in new)
    except HeldError as error:
        _write(home / _RECORD, known)  # so that they count as ours once they have been moved
        put_in_place(draft, kept := next_version(folder / "results"), durable=False)
        raise HeldError(f"{error}. The new files are saved in {kept}") from error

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
        with suppress(OSError, ValueError, TypeError, RecursionError):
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
    with located(folder / name):
        once_free((folder / name).unlink)
    with suppress(OSError):  # only empty folders go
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
            with located(f"cannot write {target}"):
                put_in_place(source, target, durable=False)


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
        _unlock(descriptor, folder, made)


def _remove_empty(folders: list[Path]) -> None:
    with suppress(OSError):  # not empty
        for path in folders:
            path.rmdir()


if sys.platform == "win32":
    import msvcrt

    def _lock(folder: Path, if_taken: str) -> int:
        """Windows cannot lock a folder. The file outlasts a power cut, but its lock does not."""
        descriptor = os.open(folder / _LOCK, os.O_CREAT | os.O_RDWR)
        try:
            os.lseek(descriptor, 2**30, os.SEEK_SET)  # where no program that copies it will read
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError as error:
            os.close(descriptor)
            raise NnrtError(if_taken) from error
        return descriptor

    def _unlock(descriptor: int, folder: Path, made: list[Path]) -> None:
        os.close(descriptor)
        with suppress(OSError):  # the next run has it open already
            (folder / _LOCK).unlink()
        _remove_empty(made)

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

    def _unlock(descriptor: int, folder: Path, made: list[Path]) -> None:
        _remove_empty(made)
        os.close(descriptor)


class Staging:
    """Write `main` and any file `beside` it, then `commit`. Until then, nothing else changes."""

    def __init__(self, path: Path, guard: Guard) -> None:
        self._guard = guard
        self._path, self._target = path, Path(os.path.realpath(path))
        self._companions: list[Path] = []
        self._replaceable: list[Path] = []

    def __enter__(self) -> Self:
        with located(f"cannot write {self._path}"):
            self._drafts = tempfile.TemporaryDirectory(prefix=".nnrt-", dir=self._target.parent)
        self.main = Path(self._drafts.name, self._target.name)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._drafts.cleanup()
        if isinstance(error, OSError):
            raise NnrtError(f"cannot write {self._path}: {error.strerror or error}") from error

    def beside(self, name: str, is_ours: Callable[[Path], bool]) -> Path:
        """`is_ours` tells whether a file of that name came with an earlier `main`."""
        self._companions.append(self.main.with_name(name))
        if (old := self._target.with_name(name)).is_file() and is_ours(old):
            self._replaceable.append(old)
        return self._companions[-1]

    def commit(self) -> list[Path]:
        """Put what was written in place, all or nothing, and return where. `main` goes last."""
        companions = [draft for draft in self._companions if draft.exists()]
        targets = [self._target.with_name(draft.name) for draft in companions]
        self._guard.spare_inputs([self._target, *targets, *self._replaceable])
        folder = self._target.parent if self._path.is_symlink() else self._path.parent
        self._guard.spare_strangers(
            (folder / x.name for x in targets if x.is_file() and x not in self._replaceable),
            "choose another name for the output",
        )
        require_free([self._target, *targets, *self._replaceable])
        with ExitStack() as undo, located(f"cannot write {self._path}"):
            for draft, target in zip(companions, targets, strict=True):
                if target.is_file():
                    shutil.copymode(target, draft)
                    undo.callback(target.replace(f"{draft}.old").replace, target)
                put_in_place(draft, target)
                undo.callback(target.unlink)
            put_in_place(self.main, self._target)
            undo.pop_all()
        for stale in set(self._replaceable).difference(targets):
            stale.unlink()
        return [self._path, *(folder / draft.name for draft in companions)]
