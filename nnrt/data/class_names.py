"""Class names: the user's, and those kept in a member of the `.nnp` that nnabla passes over."""

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from nnrt.base.entries import CLASS_NAMES
from nnrt.base.errors import listing, located, require
from nnrt.base.lookalikes import refuse_lookalike
from nnrt.data.text import CsvStyle, encodings_of, lines_in, warn_of_other_encodings


class Classes:
    """Finds a class by its name. Other letter case counts only where just one class has it."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        alike = Counter(map(_folded, names))
        self._exact = {name: number for number, name in reversed(list(enumerate(names)))}
        self._alike = {_folded(n): i for i, n in enumerate(names) if alike[_folded(n)] == 1}

    def number_of(self, name: str) -> int | None:
        return self._exact[name] if name in self._exact else self._alike.get(_folded(name))

    def numbers_of(self, names: Sequence[str], cure: str) -> list[int]:
        if list(names) == list(self.names[: len(names)]):
            return list(range(len(names)))
        found = {name: n for name in names if (n := self.number_of(name)) is not None}
        require(
            found.keys() == set(names),
            f"the model's classes are {listing(self.names)}, which leaves out "
            f"{listing(name for name in names if name not in found)}; {cure}",
        )
        return [found[name] for name in names]

    def knows_any(self, names: Sequence[str]) -> bool:
        return any(self.number_of(name) is not None for name in names)


def _folded(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold()
    return name.lstrip("0") or "0" if name.isdecimal() else name


def plain_name(name: str) -> str:
    """A name that survives as a file's name, as a CSV's cell and in a header's list of classes."""
    printable = "".join(c if c.isprintable() else "_" for c in name)
    return re.sub(r"[;\\]", "_", printable).strip().strip(".") or "_"


def distinct(names: Sequence[str]) -> list[str]:
    """Some file systems ignore letter case, so names must differ in more than that."""
    result, taken = [], set[str]()
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in taken:
            candidate = f"{name}_{(number := number + 1)}"
        taken.add(candidate.casefold())
        result.append(candidate)
    return result


def in_order(names: Collection[str]) -> list[str]:
    """As classes are numbered: by value if all names are whole numbers, and else as text."""
    are_numbers = all(re.fullmatch(r"-?\d{1,18}", name) for name in names)
    return sorted(sorted(names), key=int) if are_numbers else sorted(names)


def names_for_outputs(names: Sequence[str], count: int) -> list[str]:
    """What the data's `names` make of `count` outputs that have none.

    Such outputs go by their numbers, so a class that is called "7" is output 7 if there is one.
    Names that are not all such numbers stay in their order, unless two outputs would share one.
    """
    numbered = list(map(str, range(count)))
    numbers = list(map(Classes(numbered).number_of, names))
    by_number = dict(zip(numbers, names, strict=True))
    by_number.pop(None, None)
    if len(by_number) < len(names) and max(filter(None, numbers), default=0) < len(names):
        return [*names, *numbered[len(names) :]]
    others = (name for name, n in zip(names, numbers, strict=True) if by_number.get(n) != name)
    return [by_number.get(n) or next(others, name) for n, name in enumerate(numbered)]


def read_labels(given: str, style: CsvStyle) -> list[str]:
    """`given` is a file with a name on each line, or the names themselves between commas."""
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
        f"`labels` has {len(labels)} names ({listing(labels, most=3)}), but the model has "
        f"{' or '.join(map(str, dict.fromkeys(counts))) or 'no'} classes",
    )


def class_names_in(attachments: Mapping[str, bytes], count: int | None = None) -> list[str]:
    """The saved names, if there are `count` of them. Damaged ones count as none."""
    try:
        names = json.loads(attachments.get(CLASS_NAMES, b"[]"))
    except (ValueError, RecursionError):
        return []
    return list(map(str, names)) if isinstance(names, list) and count in (None, len(names)) else []


def with_class_names(attachments: Mapping[str, bytes], names: Sequence[str]) -> dict[str, bytes]:
    """No names remove the saved ones."""
    others = {member: content for member, content in attachments.items() if member != CLASS_NAMES}
    return others | ({CLASS_NAMES: json.dumps(list(names)).encode()} if names else {})
