"""A line on standard error while kernels compile or a dataset runs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

import nnrt

from .output import is_terminal

_KERNELS_WORTH_A_PLAIN_LINE = 32
# The older of Windows's consoles prints escape codes as they are.
_REWRITTEN = "\r{0:79}\r{0}" if os.name == "nt" else "\r{0}\x1b[K"


@contextmanager
def showing_progress() -> Iterator[None]:
    line = _Line()
    try:
        with nnrt.listening(line.update):
            yield
    finally:
        line.erase()


class _Line:
    """Rewritten in place on a terminal. Elsewhere it is said once, and only for a long wait."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._is_on_screen = self._was_said = False

    def update(self, what: str, done: int, total: int) -> None:
        if sys.stderr is not self._stream:  # a live display has taken it over
            return
        if is_terminal():
            self._is_on_screen = done < total
            self._rewrite(f"{what}: {done} of {total}" if self._is_on_screen else "")
        elif "Compiling" in what and total >= _KERNELS_WORTH_A_PLAIN_LINE and not self._was_said:
            self._was_said = True
            click.echo(f"{what} ({total}); later runs will find them in the cache", self._stream)

    def erase(self) -> None:
        if self._is_on_screen:
            self._rewrite("")

    def _rewrite(self, text: str) -> None:
        click.echo(_REWRITTEN.format(text), self._stream, nl=False)
