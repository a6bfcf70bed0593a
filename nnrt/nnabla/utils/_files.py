"""Arguments that may be a path or an open file."""

import os
from pathlib import Path
from typing import BinaryIO

from nnrt.base.files import PathLike, atomic_write
from nnrt.nnabla.errors import UsageError

File = PathLike | BinaryIO


def name_of(file: File) -> str:
    """Empty for a file in memory."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", "")
    return os.fspath(name) if isinstance(name, str | os.PathLike) else ""


def extension_of(file: File) -> str:
    return os.path.splitext(name_of(file))[1].lower()  # noqa: PTH122 - pathlib is slow per sample


def content_of(file: File) -> bytes:
    if isinstance(file, str | os.PathLike):
        return Path(file).read_bytes()
    require_binary(file)
    if file.seekable():
        file.seek(0)
    return file.read()


def require_binary(file: BinaryIO) -> None:
    if not (hasattr(file, "read") and isinstance(file.read(0), bytes)):
        raise UsageError(
            f"expected a path or a file that is open in binary mode, found {type(file).__name__}"
        )


def write(file: File, content: bytes) -> None:
    if isinstance(file, str | os.PathLike):
        with atomic_write(file, durable=False) as opened:
            opened.write(content)
    else:
        file.write(content)


def local_path(uri: PathLike) -> Path:
    if "://" in os.fspath(uri):
        raise UsageError(f"expected a local path, found {uri!r}; download the data first")
    return Path(uri)
