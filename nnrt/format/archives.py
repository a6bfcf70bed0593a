"""ZIP archives, as `.nnp` and `.npz` files are."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import BinaryIO

from nnrt.base.errors import NnrtError, located
from nnrt.base.limits import check_memory

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


@contextmanager
def opened_archive(file: BinaryIO) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise NnrtError(
            f"expected a ZIP archive, found a truncated file or another kind of data ({error})"
        ) from error


def members(archive: zipfile.ZipFile) -> Iterator[zipfile.ZipInfo]:
    """The files, less those that macOS adds."""
    for member in archive.infolist():
        if not (member.is_dir() or PurePosixPath(member.filename).name.startswith("._")):
            with located(member.filename):
                check_memory(member.file_size)
            yield member


def data_offset(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    archive.open(member).close()  # which checks the header
    assert archive.fp
    archive.fp.seek(member.header_offset)
    lengths: tuple[int, int] = _LOCAL_HEADER.unpack(archive.fp.read(_LOCAL_HEADER.size))
    return member.header_offset + _LOCAL_HEADER.size + sum(lengths)


def verify(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Check a member's CRC without holding it in memory."""
    with archive.open(member) as stream:
        while stream.read(2**20):
            pass


def undated(name: str) -> zipfile.ZipInfo:
    """So that equal models give equal files."""
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o644 << 16
    return member
