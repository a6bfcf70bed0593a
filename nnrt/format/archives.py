"""The members of a ZIP archive, as they lie in its file."""

import struct
import zipfile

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
