"""Finding the fields of protobuf text that the schema lacks, which protobuf skips unnamed."""

import difflib
import itertools
import re
from collections.abc import Mapping
from typing import Any

from nnrt.base.errors import listing, require
from nnrt.base.limits import NESTING

_MOST_COMPARED = 100

_TOKEN = re.compile(
    r"""
    "(?:[^"\\\n]|\\.)*+"?  |  '(?:[^'\\\n]|\\.)*+'?  |  \#.*
    | (?P<word>\w++) (?P<is_name>(?=\s*+[:{<]))?
    | (?P<open>[{<])  |  (?P<close>[}>])
    """,
    re.VERBOSE,
)


def unknown_fields(text: str, descriptor: Any) -> dict[str, Any]:
    """Each as `Message.field`, with its message's descriptor.

    Only these can nest without end, so the depth is checked here.
    """
    found: dict[str, Any] = {}
    most = NESTING.most
    # A message's type is None inside an unknown field.
    outer, inner = [descriptor], None
    for token in _TOKEN.finditer(text):
        if token["is_name"] is not None:
            field = outer[-1] and outer[-1].fields_by_name.get(token["word"])
            inner = field and field.message_type
            if outer[-1] and not field:
                found[f"{outer[-1].name}.{token['word'][:100]}"] = outer[-1]
        elif token["open"]:
            if len(outer) > most:
                raise NESTING.refusal("the text nests")
            outer.append(inner)
        elif token["close"] and len(outer) > 1:
            inner = outer.pop()  # which the next item of a list has too
    return found


def refuse_misspelt(unknown: Mapping[str, Any]) -> None:
    """The field that was meant would count as zero, and so would change results."""
    for name, message in itertools.islice(unknown.items(), _MOST_COMPARED):
        field, known = name.partition(".")[2], list(message.fields_by_name)
        near = difflib.get_close_matches(field.lower(), known, n=1, cutoff=0.8)
        # The arguments of functions, solvers and schedules.
        require(
            not (near or (message.name.endswith("Parameter") and message.name != "Parameter")),
            f"{message.name} has no field {field!r}; "
            + (f"did you mean {near[0]!r}?" if near else f"its fields are {listing(known, 20)}"),
        )
