"""Printing. Results go to standard output and everything else to standard error."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from nnrt.base.errors import printable as printable

if TYPE_CHECKING:
    from nnrt.data.sample_reader import Journal

_MOST_CHANGES = 4


def show(line: str = "") -> None:
    # A pipe on Windows, for one, cannot take every name. Standard error escapes by itself.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    click.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def note(line: str) -> None:
    click.echo(printable(line), err=True)


def show_json(result: object) -> None:
    click.echo(json.dumps(_finite(result), indent=1))


def _finite(item: object) -> object:
    """JSON has no NaN or infinity; they become null."""
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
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


def recipe_notes(met: Journal, pictures: str = "Images") -> list[str]:
    lines = [f"{pictures}: {recipe.for_pictures()}" for recipe in met.pictures.values()]
    lines += [f"Sounds: {recipe.for_sounds()}" for recipe in met.sounds.values()]
    return list(dict.fromkeys(lines))


def reading_notes(met: Journal, pictures: str = "Images") -> list[str]:
    """How the inputs were prepared, and how many pictures were changed in each common way."""
    lines = [f"{count:,} {change}" for change, count in met.changes.most_common(_MOST_CHANGES)]
    more = ["and others likewise"] * (len(met.changes) > _MOST_CHANGES)
    return [*recipe_notes(met, pictures), *lines, *more]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
