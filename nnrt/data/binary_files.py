"""Telling a file that is no text from text in an unknown encoding."""

import codecs
import re

from nnrt.base.errors import NnrtError
from nnrt.base.lookalikes import HEAD

_NUMPY_CURE = "`nnrt infer` and `nnrt quantize` take such a file as a model's inputs"
_KINDS = {  # by their first bytes. The first that fits counts
    rb"\x93NUMPY": f"a NumPy .npy file; {_NUMPY_CURE}",
    rb"PK\x03\x04.{26}[^\0]*\.npy": f"a NumPy .npz file; {_NUMPY_CURE}",
    rb"PK\x03\x04.{26}(\[Content_Types]|_rels/|docProps/|xl/|mimetype)|\xd0\xcf\x11\xe0": (
        "a spreadsheet or another office document; save it as CSV"
    ),
    rb"PK\x03\x04|PK\x05\x06": "a ZIP archive; if it holds the file, unpack it first",
    rb"\x1f\x8b\x08|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd": "a compressed file; unpack it first",
    rb"\x89HDF": "an HDF5 file",
    rb"PAR1\x15": "a Parquet file; save it as CSV",
    rb"\x89PNG|\xff\xd8\xff": "an image",
}
_CONTROLS = re.compile(r"[\0-\x08\x0e-\x19]")  # the others separate cells or switch scripts
_MOST_CONTROLS = 1 / 20  # of the characters. Random bytes have 1/12, and text a few strays


def refuse_binary(content: bytes, encoding: str | None, delimiter: str | None) -> None:
    """`encoding` and `delimiter` are those that the user has given, if any."""
    head = content[:HEAD]
    # Text nearly always ends here, and so compiles no more patterns.
    if head.isascii() and not _CONTROLS.search(head.decode()):
        return
    for signature, kind in _KINDS.items():
        if re.match(signature, head, re.DOTALL):
            raise NnrtError(f"expected text, such as a CSV, found {kind}")
    controls = [x for x in _CONTROLS.findall(head.decode("latin-1")) if x != delimiter]
    if len(controls) > max(3, _MOST_CONTROLS * len(head)) and not _is_wide_text(head, encoding):
        raise NnrtError("expected text, such as a CSV, found a binary file")


def _is_wide_text(head: bytes, encoding: str | None) -> bool:
    """Text of two or four bytes a character has many that would be controls alone."""
    for name in filter(None, (encoding, "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")):
        try:
            text = codecs.getincrementaldecoder(name)().decode(head)
        except UnicodeError:
            continue
        if not _CONTROLS.search(text):
            return True
    return False
