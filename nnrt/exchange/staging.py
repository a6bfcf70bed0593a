"""Writing a file and its companions out of sight, so that they can be checked before they count."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from nnrt.base.errors import NnrtError, located
from nnrt.base.guard import Guard


class Staging:
    """Write `main` and any file `beside` it, then `commit`. Until then, nothing else changes."""

    def __init__(self, path: Path, guard: Guard) -> None:
        self._guard = guard
        self._path, self._target = path, Path(os.path.realpath(path))
        self._companions: list[Path] = []
        self._replaceable: list[Path] = []
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        with located(f"cannot write {self._path}"):
            folder = tempfile.TemporaryDirectory(prefix=".nnrt-", dir=self._target.parent)
        self.main = Path(self._exits.enter_context(folder), self._target.name)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._exits.close()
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
        for draft in (*companions, self.main):
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if (target := self._target.with_name(draft.name)).is_file():
                shutil.copymode(target, draft)
        with ExitStack() as undo:
            for draft in companions:
                if (target := self._target.with_name(draft.name)).is_file():
                    undo.callback(target.replace(f"{draft}.old").replace, target)
                draft.replace(target)
                undo.callback(target.unlink)
            self.main.replace(self._target)
            undo.pop_all()
        for stale in set(self._replaceable).difference(targets):
            stale.unlink()
        return [self._path, *(folder / draft.name for draft in companions)]
