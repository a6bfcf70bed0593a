"""Bytes to and from a model's description and parameters."""

from typing import NamedTuple


class Encoded(NamedTuple):
    """A description as one file has it: nnabla's message, and nnrt's entry about its networks."""

    message: bytes
    details: bytes = b""
