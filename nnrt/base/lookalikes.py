"""Files that people get in place of the one that they wanted."""

import re

from nnrt.base.errors import require

HEAD = 512  # the bytes that are enough to tell
CONSOLE_PROJECT = (
    "this is a project file of Neural Network Console, which opens only as the first file, "
    "unpacked, and with a name that ends in .sdcproj"
)
_KNOWN = {  # each has its first bytes apart, so that an ordinary file compiles no pattern
    (b"version ", rb"https://git-lfs\."): (
        "this is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
    ),
    (b"<", rb"(\?xml[^>]*>\s*<)?(!--|!doctype html|(html|head|body|meta|script)[\s>])"): (
        "this is a saved web page, not the file itself; download it with the page's "
        "Raw or Download link"
    ),
    (b"[", rb"Engine\]\s+SDeepEngineType="): CONSOLE_PROJECT,
}


def refuse_lookalike(content: bytes, expects_project: bool = False) -> None:
    head = content[:HEAD].removeprefix(b"\xef\xbb\xbf").lstrip()
    for (start, rest), message in _KNOWN.items():
        if head.startswith(start) and re.match(rest, head[len(start) :], re.IGNORECASE):
            require(expects_project and message == CONSOLE_PROJECT, message)
