"""Printing. Results go to standard output and everything else to standard error."""

from __future__ import annotations

import ast
import dataclasses
import json
import math
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import nnrt

_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]+))?`")


def printable(text: object) -> str:
    """Names come from files, so their control characters must not reach a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def with_flags(message: object) -> str:
    """The library names its arguments, as in `classes=3`. Here they become the command's flags."""
    return _ARGUMENT.sub(_as_flag, str(message))


def _as_flag(match: re.Match[str]) -> str:
    name, text = match.groups()
    flags = click.get_current_context().meta.get("flags", {})
    flag = flags.get(name, f"--{name.replace('_', '-')}")
    if text in (None, "True"):
        return str(flag)
    if text == "False":
        return f"--no-{flag[2:]}"
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(text)
        pairs = value.items() if isinstance(value, dict) else ()
        text = shlex.quote("".join(f"{key}={x}" for key, x in pairs) or str(value))
        if os.name == "nt" and text.startswith("'"):  # cmd.exe knows only double quotes
            text = f'"{shlex.split(text)[0]}"'
    return f"{flag} {text}"


def lines_of(error: object) -> str:
    return "\n".join(map(printable, with_flags(error).split("\n")))


def is_terminal() -> bool:
    """Whether standard error can redraw its lines."""
    return sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def show(line: str = "") -> None:
    # A pipe on Windows, for one, cannot take every name. Standard error escapes by itself.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    click.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def note(*lines: str) -> None:
    for line in lines:
        click.echo(printable(with_flags(line)), err=True)


def show_json(result: object) -> None:
    click.echo(json.dumps(_plain(result), indent=1))


def show_result(result: object, as_json: bool, *lines: str) -> None:
    """`lines` say the same to a person."""
    if as_json:
        show_json(result)
    else:
        for line in lines:
            show(line)


def _plain(item: Any) -> object:
    """JSON has no NaN or infinity; they become null."""
    if hasattr(item, "_asdict") or dataclasses.is_dataclass(item):
        item = item._asdict() if isinstance(item, tuple) else vars(item)  # type: ignore[attr-defined]
    elif hasattr(item, "tolist"):
        item = item.tolist()
    if isinstance(item, dict):
        return {
            str(key): list(map(with_flags, value)) if key == "notes" else _plain(value)
            for key, value in item.items()
        }
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    if isinstance(item, Path):
        return str(item)
    return None if isinstance(item, float) and not math.isfinite(item) else item


def show_table(rows: Sequence[Sequence[str]], numeric_from: int, indent: str = "  ") -> None:
    """Columns from `numeric_from` on are aligned at the right."""
    from rich.cells import cell_len, set_cell_size

    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if i >= numeric_from else set_cell_size(cell, width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        show((indent + "  ".join(cells)).rstrip())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show_export(report: nnrt.results.Report, as_json: bool) -> None:
    note(*report.notes)
    if as_json:
        show_json(vars(report) | {"files": file_sizes(report)})
    else:
        show_report(report)


def file_sizes(report: nnrt.results.Report) -> dict[str, int]:
    return {name: Path(name).stat().st_size for name in report.files}


def show_report(report: nnrt.results.Report) -> None:
    for name, size in file_sizes(report).items():
        show(f"Wrote {name}, {counted(size, 'byte')}")
    for role, shapes in (("input", report.inputs), ("output", report.outputs)):
        for name, axes in shapes.items():
            show(f"  {role} {name}: ({', '.join(map(str, axes))})")
    for name, detail in report.details.items():
        figure = f"{detail:,}" if isinstance(detail, int) else detail
        show(f"  {name.replace('_', ' ')}: {figure}")
    if check := report.verification:
        show(f"  verified in {check.consumer}: the largest difference is {check.difference:.1e}")
