"""NumPy's `.npy` format. Nothing is unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO

import numpy as np

from nnrt.base.arrays import Array, as_numbers
from nnrt.base.errors import NnrtError

# A header is a Python literal, and NumPy lets the errors of Python's parser through.
_DAMAGE = (
    *(SyntaxError, TokenError, RecursionError),
    *(ValueError, TypeError, LookupError, OverflowError, EOFError),
)


@contextmanager
def reading_npy() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise NnrtError(
            "expected a NumPy file of numbers, found a truncated file, objects or other data"
        ) from error


def read_array(file: IO[bytes]) -> Array:
    with reading_npy():
        return as_numbers(np.lib.format.read_array(file, allow_pickle=False), "the array")
