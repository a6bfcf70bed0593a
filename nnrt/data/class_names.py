"""Class names, kept in a member of the `.nnp` archive that nnabla passes over."""

import json
from collections.abc import Mapping, Sequence

_MEMBER = "class_names.json"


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
