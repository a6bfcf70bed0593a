"""Printing what an export wrote."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from .output import counted, note, show, show_json

if TYPE_CHECKING:
    from nnrt.exchange.jobs import Report


def show_export(report: Report, as_json: bool) -> None:
    lengths = {name: Path(name).stat().st_size for name in report.files}
    for line in report.notes:
        note(line)
    if as_json:
        show_json(asdict(report) | {"files": lengths})
    else:
        show_report(report, lengths)


def show_report(report: Report, sizes: dict[str, int]) -> None:
    for name, size in sizes.items():
        show(f"Wrote {name}, {counted(size, 'byte')}")
    for role, shapes in (("input", report.inputs), ("output", report.outputs)):
        for name, axes in shapes.items():
            show(f"  {role} {name}: ({', '.join(map(str, axes))})")
    for name, detail in report.details.items():
        figure = f"{detail:,}" if isinstance(detail, int) else detail
        show(f"  {name.replace('_', ' ')}: {figure}")
    if check := report.verification:
        show(f"  verified in {check.consumer}: the largest difference is {check.difference:.1e}")
