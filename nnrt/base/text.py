"""Bytes as text."""

import math

from charset_normalizer import from_bytes

from nnrt.base.errors import require

_ENCODINGS = ["utf_8", "utf_16", "cp932", "cp1252"]


def encodings_of(content: bytes) -> list[str]:
    """Those that read all of `content`, the likeliest first. Valid UTF-8 is only that."""
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    require(matches, "expected text in UTF-8, UTF-16, Shift-JIS or Windows-1252")
    found = [match.encoding for match in matches]
    return ["utf_8"] if "utf_8" in found else found
