"""Bytes as text."""

from charset_normalizer import CharsetMatches, from_bytes

from nnrt.base.errors import require

_ENCODINGS = ["utf_8", "utf_16", "cp932", "cp1252"]


def readings(content: bytes) -> CharsetMatches:
    """The ways to read `content`, the likeliest first. There is at least one."""
    # Judged by its statistics, valid UTF-8 with a few non-ASCII names is often taken for another
    # encoding. With no sample to judge, what counts is only that all of it decodes.
    matches = from_bytes(content, steps=1, chunk_size=1, cp_isolation=_ENCODINGS)
    require(matches, "expected text in UTF-8, UTF-16, Shift-JIS or Windows-1252")
    return matches
