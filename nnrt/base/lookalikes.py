"""Files that people get in place of the one that they wanted."""

import re

from nnrt.base.errors import NnrtError

HEAD = 512  # the bytes that are enough to tell
CONSOLE_PROJECT = (
    "this is a project file of Neural Network Console, not a model; "
    "open it in Console, and export it as NNP or take results.nnp from its training"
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


def refuse_lookalike(content: bytes) -> None:
    head = content[:HEAD].removeprefix(b"\xef\xbb\xbf").lstrip()
    for (start, rest), message in _KNOWN.items():
        if head.startswith(start) and re.match(rest, head[len(start) :], re.IGNORECASE):
            raise NnrtError(message)
