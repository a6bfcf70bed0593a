"""Finding the fields of protobuf text that the schema lacks, which protobuf skips unnamed."""

import re
from typing import Any

from nnrt.base.limits import NESTING

_TOKEN = re.compile(
    r"""
    "(?:[^"\\\n]|\\.)*+"?  |  '(?:[^'\\\n]|\\.)*+'?  |  \#.*
    | (?P<word>\w++) (?P<is_name>(?=\s*+[:{<]))?
    | (?P<open>[{<])  |  (?P<close>[}>])
    """,
    re.VERBOSE,
)


def unknown_fields(text: str, descriptor: Any) -> list[str]:
    """Each as `Message.field`. Only these can nest without end, so the depth is checked here."""
    found: dict[str, None] = {}
    most = NESTING.most
    # A message's type is None inside an unknown field.
    outer, inner = [descriptor], None
    for token in _TOKEN.finditer(text):
        if token["is_name"] is not None:
            field = outer[-1] and outer[-1].fields_by_name.get(token["word"])
            inner = field and field.message_type
            if outer[-1] and not field:
                found[f"{outer[-1].name}.{token['word'][:100]}"] = None
        elif token["open"]:
            if len(outer) > most:
                raise NESTING.refusal("the text nests")
            outer.append(inner)
        elif token["close"] and len(outer) > 1:
            inner = outer.pop()  # which the next item of a list has too
    return list(found)
