"""The members of ZIP archives and the datasets of HDF5 files, unpacked within the limits."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from nnrt.base.errors import expecting, located, require
from nnrt.base.limits import check_growth, check_memory

_FOLDER_SETTINGS = (".DS_Store", "Thumbs.db", "desktop.ini")
_SIGNS_OF_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError


@contextmanager
def opened_archive(file: BinaryIO) -> Iterator[zipfile.ZipFile]:
    with expecting("a ZIP archive", *_SIGNS_OF_DAMAGE), zipfile.ZipFile(file) as archive:
        check_growth(growth(archive))
        yield archive


def growth(archive: zipfile.ZipFile) -> int:
    """The bytes that unpacking adds. Members may overlap, so their packed sizes do not count."""
    return max(0, sum(member.file_size for member in archive.infolist()) - archive.start_dir)


def unpacked_size(dataset: Any) -> int:
    """Of an HDF5 dataset. A chunk is unpacked whole, even if it is larger than the dataset."""
    elements = max(math.prod(dataset.shape or ()), math.prod(dataset.chunks or ()))
    return int(elements * dataset.dtype.itemsize)


def offset_of(dataset: Any) -> int | None:
    """Where an HDF5 dataset lies in one piece. After a user block, HDF5 misplaces empty ones."""
    is_whole = not dataset.chunks and dataset.id.get_storage_size()
    return dataset.id.get_offset() if is_whole else None


def path_of(member: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(member.filename.replace("\\", "/"))  # as some Windows tools write it


def members(archive: zipfile.ZipFile) -> Iterator[zipfile.ZipInfo]:
    """The files, less those that macOS and Windows add."""
    for member in archive.infolist():
        path = path_of(member)
        is_added = path.name.startswith("._") or path.name in _FOLDER_SETTINGS
        if not (member.filename.endswith(("/", "\\")) or is_added):
            with located(member.filename):
                check_memory(member.file_size)
                # zipfile unpacks the other methods with no regard for the stated size.
                require(
                    member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED),
                    "expected it stored or deflated, found another compression; zip it again",
                )
            yield member


def content_of(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Unlike `ZipFile.read`, this unpacks no more than the member's stated size."""
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)


_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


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
