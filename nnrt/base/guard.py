"""Keeping a command from destroying its inputs, and files that are not its own."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.files import PathLike, atomic_write


class Guard:
    """Every writer asks it before replacing or removing a file.

    With `overwrite`, the user has allowed replacing files that nnrt did not write.
    """

    def __init__(self, inputs: Iterable[PathLike] = (), overwrite: bool = False) -> None:
        given = list(inputs)
        self._inputs: list[Callable[[], Iterable[PathLike]]] = [lambda: given]
        self._overwrite = overwrite

    def protect(self, inputs: Callable[[], Iterable[PathLike]]) -> None:
        """Add more inputs. They may be millions, so they are listed only if a file is at stake."""
        self._inputs.append(inputs)

    def spare_inputs(self, outputs: Iterable[PathLike]) -> None:
        at_stake = {identity: path for path in outputs if (identity := _identity(path))}
        for source in (path for listed in self._inputs if at_stake for path in listed()):
            if (identity := _identity(source)) and (output := at_stake.get(identity)):
                same = os.path.normpath(output) == os.path.normpath(source)
                spelled = "" if same else f" (as {os.fspath(source)})"
                raise NnrtError(
                    f"{os.fspath(output)} is an input of this command{spelled}, and would be "
                    "overwritten; choose another place for the output"
                )

    def spare_strangers(self, paths: Iterable[PathLike], cure: str) -> None:
        """`paths` are files in the way, which the user did not name and nnrt did not write."""
        names = [] if self._overwrite else [os.fspath(path) for path in paths]
        require(
            not names,
            f"this would replace {listing(names, most=3)}, which this command did not write or "
            f"which changed since; {cure}",
        )

    def spare_handwritten(self, path: Path, is_ours: Callable[[Path], bool]) -> None:
        """For a named output of a kind that people also write, such as C."""
        with located(path):
            is_strange = path.is_file() and path.stat().st_size and not is_ours(path)
        self.spare_strangers([path] if is_strange else [], "remove it, or choose another name")

    def writing(self, path: PathLike, durable: bool = True) -> AbstractContextManager[BinaryIO]:
        """As `atomic_write`, for a file that the user has named."""
        self.spare_inputs([path])
        return atomic_write(path, durable)


def _identity(path: PathLike) -> tuple[int, int | str] | None:
    """The same through every link and spelling. None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    # Some network and cloud drives on Windows give every file the number 0.
    return status.st_dev, status.st_ino or os.path.normcase(os.path.realpath(path))
