"""A short way into Pillow's decoder for plain PNG files.

Training on small pictures waits for this. One of 28x28 takes a third of the time of `decode`.
"""

import struct
import zlib

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_HEADER = struct.Struct(">IIBB3sI")  # width, height, depth, colour type, three methods, checksum
_CHUNK = struct.Struct(">I4s")
_MODES = {0: "L", 2: "RGB", 4: "LA", 6: "RGBA"}
_MOST_PIXELS = 2**16


def read_plain_png(content: bytes, most_pixels: int = _MOST_PIXELS) -> Array | None:
    """(channels, height, width) of a small, whole, 8-bit PNG. None for any other file."""
    position = len(_START) + _HEADER.size
    if not content.startswith(_START) or len(content) < position:
        return None
    width, height, depth, colour, methods, checksum = _HEADER.unpack_from(content, len(_START))
    plain = depth == 8 and colour in _MODES and methods == bytes(3)
    intact = checksum == zlib.crc32(content[len(_START) - 4 : position - 4])
    if not (plain and intact and 0 < width * height <= min(_MOST_PIXELS, most_pixels)):
        return None
    parts = []
    while position + _CHUNK.size <= len(content):
        length, kind = _CHUNK.unpack_from(content, position)
        position += _CHUNK.size
        if kind == b"eXIf":  # which may turn the picture
            return None
        if kind == b"IDAT":
            parts.append(content[position : position + length])
        position += length + 4
    mode = _MODES[colour]
    try:
        image = Image.frombytes(mode, (width, height), b"".join(parts), "zip", mode)
    except (ValueError, OSError):
        return None
    return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1).transpose(2, 0, 1)
