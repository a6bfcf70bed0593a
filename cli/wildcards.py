"""What a POSIX shell does to arguments, and a Windows one leaves to the program.

click's own way reads `x[1].npy` as a pattern, `$` and `%` as variables, and does not sort.
"""

import glob
import os
from collections.abc import Sequence

_TAKE_PATTERNS = ("--freeze",)  # of names in the model. Quotes do not reach a Windows program.


def expanded(arguments: Sequence[str]) -> list[str]:
    """Only `*` and `?` are wildcards, as no name of a file has them."""
    found = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if before in _TAKE_PATTERNS:
            found.append(argument)
            continue
        if argument[:2] in ("~", "~/", "~\\"):
            argument = os.path.expanduser(argument)  # noqa: PTH111
        pattern = argument.replace("[", "[[]")
        matches = glob.glob(pattern, recursive=True) if {*argument} & {*"*?"} else []  # noqa: PTH207
        found += sorted(matches) or [argument]
    return found
