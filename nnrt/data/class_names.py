"""Class names: the user's, and those kept in a member of the `.nnp` that nnabla passes over."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from nnrt.base.errors import listing, located, require
from nnrt.base.lookalikes import refuse_lookalike
from nnrt.data.text import CsvStyle, encodings_of, lines_in, warn_of_other_encodings

_MEMBER = "class_names.json"


def read_labels(given: str | None, style: CsvStyle) -> list[str]:
    """`given` is a file with a name on each line, or the names themselves between commas."""
    if given is None:
        return []
    if "," in given and not os.path.exists(given):  # noqa: PTH110 - it may be too long for a path
        return [name.strip() for name in given.split(",")]
    with located(given):
        refuse_lookalike(content := Path(given).read_bytes())
        names = [name for line in lines_in(content, style) if (name := line.strip())]
        require(names, "expected the name of a class on each line, found none")
        warn_of_other_encodings(given, encodings_of(content, style))
    return names


def require_use_for(labels: Collection[str], counts: Collection[int]) -> None:
    """`counts` has the number of classes of each output that has any."""
    require(
        not labels or len(labels) in counts,
        f"--labels has {len(labels)} names ({listing(labels, most=3)}), but the model has "
        f"{' or '.join(map(str, dict.fromkeys(counts))) or 'no'} classes",
    )


def class_names_in(attachments: Mapping[str, bytes], count: int) -> list[str]:
    """The saved names, if there are `count` of them. Damaged ones count as none."""
    try:
        names = json.loads(attachments.get(_MEMBER, b"[]"))
    except (ValueError, RecursionError):
        return []
    return [str(name) for name in names] if isinstance(names, list) and len(names) == count else []


def with_class_names(attachments: Mapping[str, bytes], names: Sequence[str]) -> dict[str, bytes]:
    """No names remove the saved ones."""
    others = {member: content for member, content in attachments.items() if member != _MEMBER}
    return others | ({_MEMBER: json.dumps(list(names)).encode()} if names else {})
