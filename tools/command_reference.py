"""docs/commands.md, from the commands themselves."""

import inspect
import re

import click
from nnrt_cli import nnabla  # type: ignore[import-not-found]  # the folder `cli`
from nnrt_cli.main import COMMANDS, load_command  # type: ignore[import-not-found]

HEAD = """\
# Commands

Generated from the commands by `make generated`. `python -m nnrt` is the same as `nnrt`, and
`nnrt COMMAND --help` prints that command's part of this page.

Results go to standard output, and progress and warnings to standard error. `--json` gives scripts
the result. Only `train` uses colour, only on a terminal, and not if `NO_COLOR` is set.

| exit status | means |
| --- | --- |
| 0 | success |
| 1 | a refusal, with its cause on standard error; or standard output was closed early |
| 2 | wrong usage |
| 130 | Ctrl-C |

For completion of commands, flags and paths, put one line in the shell's start-up file:

| shell | line |
| --- | --- |
| bash 4.4 or later | `eval "$(_NNRT_COMPLETE=bash_source nnrt)"` |
| zsh | `eval "$(_NNRT_COMPLETE=zsh_source nnrt)"` |
| fish | `_NNRT_COMPLETE=fish_source nnrt \\| source` |
"""
NNABLA_HEAD = """\
## The commands of `nnabla_cli`

These keep nnabla's flags and output files. [from-nnabla.md](from-nnabla.md) says what differs.
"""


def command_reference() -> str:
    index = [f"| [`{name}`](#{name}) | {summary} |" for name, summary in COMMANDS.items()]
    parts = [HEAD, _table("command", "does", index)]
    parts += [_section(f"## `{name}`", load_command(name)) for name in COMMANDS]
    parts.append(NNABLA_HEAD)
    parts += [_section(f"### `{name} -c`", load_command(name, ["-c"])) for name in nnabla.NAMESAKES]
    parts += [_section(f"### `{name}`", load_command(name)) for name in nnabla.COMMANDS]
    return "\n".join(parts)


def _table(first: str, second: str, rows: list[str]) -> str:
    return "\n".join([f"| {first} | {second} |", "| --- | --- |", *rows, ""])


def _section(heading: str, command: click.Command) -> str:
    """Not from click's own help, whose wording varies between its releases."""
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    usage = [
        "nnrt",
        command.name,
        *(p.metavar or str(p.name).upper() for p in arguments),
        "[FLAGS]",
    ]
    flags = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    examples = re.findall(r"nnrt .*", command.epilog or "")
    return "\n".join(
        [
            f"{heading}\n\n`{' '.join(map(str, usage))}`\n",
            inspect.cleandoc(command.help or "") + "\n",
            "\n".join(["```sh", *examples, "```\n"]),
            _table("flag", "meaning", [_row(flag, click.Context(command)) for flag in flags]),
        ]
    )


def _row(flag: click.Option, context: click.Context) -> str:
    value = "" if flag.is_flag else " " + (flag.metavar or flag.make_metavar(context).strip("[]"))
    spellings = ", ".join(f"`{each}`" for each in [*flag.opts, *flag.secondary_opts])
    meaning = [flag.help or "", "Required." * flag.required]
    meaning += [f"Default: {flag.default}."] * bool(flag.show_default)
    cells = (f"{spellings[:-1]}{value}`", " ".join(filter(None, meaning)))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
