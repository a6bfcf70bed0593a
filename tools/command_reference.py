"""docs/commands.md, from the commands themselves."""

import inspect
import re
from collections.abc import Iterable, Mapping
from functools import partial

import click
from nnrt_cli import nnabla, options  # type: ignore[import-not-found]  # the folder `cli`
from nnrt_cli.main import COMMANDS, load_command  # type: ignore[import-not-found]
from nnrt_cli.nnabla.flags import importing  # type: ignore[import-not-found]

HEAD = """\
# Commands

This page describes every command of `nnrt` and all of its flags. `nnrt COMMAND --help` prints the
same for one command, and `python -m nnrt` is another way to start `nnrt`. MODEL stands for a
[model file](files.md), such as an `.nnp` or an `.onnx`. [Concepts](concepts.md) explains the words
network, executor, context and recipe.

A command prints its results to standard output, and its progress, warnings and errors to standard
error. [Troubleshooting](troubleshooting.md) explains the errors and the exit statuses.

<!-- `make generated` writes this page from the help texts in cli/. Do not edit it. -->
"""
SHARED_HEAD = """\
## Shared flags

These flags mean the same in several commands. Each command's section says which of them it takes.
"""
SHARED = {
    "Choosing the model": options.together(
        options.parameters, options.executor, options.batch_size, options.sizes
    ),
    "Running": options.together(options.context, options.precision, options.threads, options.seed),
    "Preparing pictures and sounds": options.recipe,
    "Reading CSV files": options.csv_style,
    "Versions of ONNX and NNB": options.format_versions,
    "Results": options.together(options.labels, options.overwrite, options.as_json),
}
NNABLA_HEAD = """\
## The commands of `nnabla_cli`

`nnabla_cli` is nnabla's own program. The commands below keep its flags and its output files, for
scripts that were written for it. [Coming from nnabla](from-nnabla.md) says what differs.
"""
COMPLETION = """\
## Completion in the shell

To complete commands, flags and paths with the Tab key, add one line to your shell's start-up file.

| shell | line |
| --- | --- |
| bash 4.4 or later | `eval "$(_NNRT_COMPLETE=bash_source nnrt)"` |
| zsh | `eval "$(_NNRT_COMPLETE=zsh_source nnrt)"` |
| fish | `_NNRT_COMPLETE=fish_source nnrt \\| source` |
"""

Rows = dict[str, str]  # the rows of a table of flags, each with its flag's name


def command_reference() -> str:
    index = [f"| [`{name}`](#{name}) | {summary} |" for name, summary in COMMANDS.items()]
    shared = {title: _rows_of(flags) for title, flags in SHARED.items()}
    theirs = {"Reading the model, as in nnabla": _rows_of(importing)}
    section = partial(_section, shared=shared | theirs)
    return "\n".join(
        [
            HEAD,
            _table("command", "what it does", index),
            *(section(f"## `{name}`", load_command(name)) for name in COMMANDS),
            SHARED_HEAD,
            *_groups(shared),
            NNABLA_HEAD,
            *(section(f"### `{name} -c`", load_command(name, ["-c"])) for name in nnabla.NAMESAKES),
            *(section(f"### `{name}`", load_command(name)) for name in nnabla.COMMANDS),
            *_groups(theirs),
            COMPLETION,
        ]
    )


def _table(first: str, second: str, rows: Iterable[str]) -> str:
    return "\n".join([f"| {first} | {second} |", "| --- | --- |", *rows, ""])


def _groups(shared: Mapping[str, Rows]) -> list[str]:
    return [f"### {title}\n\n{_table('flag', 'meaning', rows)}" for title, rows in shared.items()]


def _section(heading: str, command: click.Command, shared: Mapping[str, Rows]) -> str:
    """Not from click's own help, whose wording varies between its releases."""
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    usage = [
        "nnrt",
        command.name,
        *(p.metavar or str(p.name).upper() for p in arguments),
        "[FLAGS]",
    ]
    examples = re.findall(r"nnrt .*", command.epilog or "")
    parts = [
        f"{heading}\n\n`{' '.join(map(str, usage))}`\n",
        inspect.cleandoc(command.help or "") + "\n",
        "\n".join(["```sh", *examples, "```\n"]),
    ]
    rows, links = _rows(command), []
    for title, group in shared.items():
        if names := [f"`{rows.pop(row)}`" for row in group if row in rows]:
            anchor = title.lower().replace(",", "").replace(" ", "-")
            links.append(f"- [{title}](#{anchor}): {', '.join(names)}")
    if rows:
        parts.append(_table("flag", "meaning", rows))
    if links:
        parts.append("\n".join(["It takes these shared flags:\n", *links, ""]))
    return "\n".join(parts)


def _rows_of(flags: options.Decorator) -> Rows:
    return _rows(click.command()(flags(lambda: None)))


def _rows(command: click.Command) -> Rows:
    flags = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    return {
        _row(flag, click.Context(command)): "/".join([flag.opts[-1], *flag.secondary_opts])
        for flag in flags
    }


def _row(flag: click.Option, context: click.Context) -> str:
    value = "" if flag.is_flag else " " + (flag.metavar or flag.make_metavar(context).strip("[]"))
    spellings = ", ".join(f"`{each}`" for each in [*flag.opts, *flag.secondary_opts])
    meaning = [flag.help or "", "This flag is required." * flag.required]
    meaning += [f"Default: {flag.default}."] * bool(flag.show_default)
    cells = (f"{spellings[:-1]}{value}`", " ".join(filter(None, meaning)))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
