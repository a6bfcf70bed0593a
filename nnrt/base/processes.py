"""Starting Python again, for work that is better done in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path

from nnrt.base.installation import is_frozen

NO_WINDOW: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)
_INTERPRETER = re.compile(r"python[\d.]*[dtw]?(\.exe)?", re.IGNORECASE)


def own_python() -> str | None:
    """None in a frozen program or a server that embeds Python, whose executable is another."""
    is_python = not is_frozen() and _INTERPRETER.fullmatch(Path(sys.executable or "").name)
    return sys.executable if is_python else None
