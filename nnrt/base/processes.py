"""Starting Python again, for work that is better done in a process of its own."""

import subprocess
import sys
from pathlib import Path

NO_WINDOW: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def own_python() -> str | None:
    """None in a frozen program or a server that embeds Python, whose executable is another."""
    return sys.executable if Path(sys.executable or "").name.lower().startswith("python") else None
