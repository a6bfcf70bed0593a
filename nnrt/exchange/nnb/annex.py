"""A last block that says how to use the network. No record refers to it, so no runtime reads it."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from nnrt.base.entries import PORTABLE
from nnrt.base.errors import SIGNS_OF_DAMAGE, NnrtError, require

MARK = b"nnrt"
FORMAT_VERSION = 1


class Annex(NamedTuple):
    inputs: Sequence[str]
    outputs: Sequence[str]
    attachments: Mapping[str, bytes]  # of which the recipe and the names of the classes are kept

    def encoded(self) -> bytes:
        entries = {
            n: x.decode(errors="replace") for n, x in self.attachments.items() if n in PORTABLE
        }
        fields = {"format_version": FORMAT_VERSION, "inputs": self.inputs, "outputs": self.outputs}
        return MARK + json.dumps(fields | entries, separators=(",", ":")).encode()

    @classmethod
    def decoded(cls, block: bytes) -> Self:
        try:
            fields = json.loads(block.removeprefix(MARK).rstrip(b"\0"))
            require(
                fields["format_version"] <= FORMAT_VERSION,
                f"its block of names has format version {fields['format_version']}, and this "
                f"release of nnrt reads up to {FORMAT_VERSION}; upgrade nnrt",
            )
            inputs, outputs = (list(map(str, fields[ends])) for ends in ("inputs", "outputs"))
            return cls(inputs, outputs, {n: fields[n].encode() for n in PORTABLE if n in fields})
        except (*SIGNS_OF_DAMAGE, RecursionError) as error:
            raise NnrtError(f"its block of names is damaged ({error!r})") from error
