"""A line on standard error while kernels compile."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from nnrt.base.progress import listening

_KERNELS_WORTH_A_PLAIN_LINE = 32


@contextmanager
def showing_compilation() -> Iterator[None]:
    line = _Line()
    try:
        with listening(line.update):
            yield
    finally:
        line.erase()


class _Line:
    """Rewritten in place on a terminal. Elsewhere it is said once, and only for a long wait."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._width, self._was_said = 0, False

    def update(self, what: str, done: int, total: int) -> None:
        if sys.stderr is not self._stream:  # a live display has taken it over
            return
        if self._stream.isatty():
            self.erase()
            if done < total:
                text = f"{what}: {done} of {total}"
                self._width = len(text)
                click.echo(f"\r{text}", self._stream, nl=False)
        elif total >= _KERNELS_WORTH_A_PLAIN_LINE and not self._was_said:
            self._was_said = True
            click.echo(f"{what} ({total}); later runs will find them in the cache", self._stream)

    def erase(self) -> None:
        if self._width:
            click.echo(f"\r{' ' * self._width}\r", self._stream, nl=False)
            self._width = 0
