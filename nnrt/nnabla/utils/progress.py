"""Reports of progress, for a callback and for a file that another program polls."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from nnrt.base.files import PathLike, atomic_write
from nnrt.base.held import HeldError
from nnrt.nnabla.errors import missing_names

Callback = Callable[[str | None, float], object]

state_file_name: PathLike = ""
state_callback: Callback | None = None
_written_at = -math.inf


def configure_progress(file_name: PathLike | None, cb: Callback | None = None) -> None:
    """None leaves a setting as it is."""
    global state_file_name, state_callback
    state_file_name = state_file_name if file_name is None else file_name
    state_callback = cb or state_callback
    progress(None)


def progress(state: str | None, progress: float = 0.0) -> None:
    """The file changes at most once a second, except that a `state` of None empties it at once."""
    global _written_at
    if state_file_name and (state is None or time.monotonic() > _written_at + 1):
        _written_at = time.monotonic()
        with suppress(HeldError), atomic_write(state_file_name, durable=False, waits=False) as file:
            file.write(b"" if state is None else f"{state} ({progress:.2%})".encode())
    if state_callback:
        state_callback(state, progress)


__getattr__ = missing_names(__name__)
