"""Write the files that follow from the functions and the commands. `make generated` runs this."""

import collections.abc
import inspect
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, get_args, get_origin

from command_reference import command_reference

from nnrt.builder.signatures import always_several, builder_signature, result_annotation
from nnrt.format.function_names import snake_case
from nnrt.functions import FUNCTIONS
from nnrt.functions.defaults import Derived
from nnrt.graph.core import Value

ROOT = Path(__file__).parents[1]
KINDS = sorted(kind for kind, function in FUNCTIONS.items() if function.built_in)

STUB_HEAD = """\
# Generated from the function registry by `make generated`. Do not edit.
from collections.abc import Sequence
from typing import Any, Literal, overload

from nnrt.builder.variables import Variable
"""
PAGE_HEAD = f"""\
# Functions

A function is one step of a network, such as a convolution or an activation. This page lists all
{len(KINDS)} functions of nnabla 1.39, and nnrt runs each of them on every context.
[Compatibility](compatibility.md) says where a result differs from nnabla's.

In each table, the first column is the name that a model file uses for the function. The second
shows how to call it from Python, in the module `nnrt.builder.functions` of the
[builder](builder.md). The inputs come first, and the names after a lone `*` are settings that you
give by keyword. A default in angle brackets is worked out from the rest of the call.

**The defaults apply only in Python.** If a model file leaves a setting out, that setting is zero or
empty.

<!-- `make generated` writes this page from the definitions in nnrt/functions/. Do not edit it. -->
"""


def generated_files() -> dict[Path, str]:
    return {
        ROOT / "nnrt/builder/functions.pyi": _stub(),
        ROOT / "docs/functions.md": _page(),
        ROOT / "docs/commands.md": command_reference(),
    }


def _stub() -> str:
    source = STUB_HEAD + "".join(_declarations(kind) for kind in KINDS)
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "functions.pyi"]
    return subprocess.check_output(command, input=source, cwd=ROOT, encoding="utf-8")


def _declarations(kind: str) -> str:
    function, name = FUNCTIONS[kind], snake_case(kind)
    body = f'\n    """{_summary(kind)}"""\n'
    text = _parameters(kind, typed=True)
    if function.traits.extra_outputs:
        forms = (("Literal[False] = False", "Variable"), ("Literal[True]", "tuple[Variable, ...]"))
        start = text.removesuffix("bool = False")
        return "".join(f"@overload\ndef {name}({start}{flag}) -> {y}:{body}" for flag, y in forms)
    flagged = any(p.name.startswith("output_") and p.annotation is bool for p in function.arguments)
    by_flags = flagged or Value in get_args(result_annotation(kind))
    result = "tuple[Variable, ...]" if always_several(kind) else "Any" if by_flags else "Variable"
    return f"def {name}({text}) -> {result}:{body}"


def _parameters(kind: str, typed: bool) -> str:
    parts, starred = [], False
    for p in builder_signature(kind).parameters.values():
        if p.kind == p.KEYWORD_ONLY and not starred:
            parts.append("*")
        starred |= p.kind in (p.KEYWORD_ONLY, p.VAR_POSITIONAL)
        text = "*" * (p.kind == p.VAR_POSITIONAL) + p.name
        text += f": {_type(p.annotation)}" if typed else ""
        if p.default is not p.empty:
            derived = isinstance(p.default, Derived)
            default = (
                repr(p.default) if not derived else "..." if typed else f"<{p.default.meaning}>"
            )
            text += f" = {default}" if typed else f"={default}"
        parts.append(text)
    return ", ".join(parts)


def _type(annotation: Any) -> str:
    if annotation in (Value, Value | None):
        return "Variable" if annotation is Value else "Variable | None"
    if get_origin(annotation) in (tuple, collections.abc.Sequence):
        return f"Sequence[{get_args(annotation)[0].__name__}]"
    return str(annotation.__name__)


def _summary(kind: str) -> str:
    text = inspect.getdoc(FUNCTIONS[kind].definition)
    if not text:
        sys.exit(f"{kind} needs a docstring")
    return " ".join(text.split("\n\n")[0].split())


def _page() -> str:
    families = defaultdict(list)
    for kind in KINDS:
        families[FUNCTIONS[kind].definition.__module__.rpartition(".")[2]].append(kind)
    lines = [PAGE_HEAD]
    for family, kinds in sorted(families.items()):
        lines += [
            f"## {family.replace('_', ' ').capitalize()}\n",
            "| type | call | computes |",
            "| --- | --- | --- |",
        ]
        for kind in kinds:
            summary = _summary(kind).replace("|", "\\|")
            lines.append(
                f"| `{kind}` | `{snake_case(kind)}({_parameters(kind, typed=False)})` | {summary} |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content, encoding="utf-8")
