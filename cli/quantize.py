"""`nnrt quantize`"""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options
from .output import counted, note, reading_notes, show, show_json, show_table
from .reports import show_report

if TYPE_CHECKING:
    from nnrt.data.recipe import Recipe
    from nnrt.data.text import CsvStyle
    from nnrt.tasks.quantization.quantize import Outcome
    from nnrt.tasks.quantization.trial import Score


@click.command(epilog="Example: nnrt quantize results.nnp small.onnx -d train.csv --test test.csv")
@options.model
@click.argument("out", type=Path)
@click.option(
    "-d",
    "--dataset",
    "data",
    required=True,
    type=Path,
    metavar="DATA",
    help="To calibrate on: a CSV, a cache folder or a folder of images.",
)
@click.option("--test", type=Path, metavar="DATA", help="To compare on. Default: all of -d.")
@click.option(
    "--recorder",
    type=click.Choice(["abs-max", "min-max", "moving-average"]),
    default="min-max",
    show_default=True,
    help="How the ranges of activations are measured.",
)
@click.option(
    "--samples",
    type=click.IntRange(min=1),
    default=1024,
    show_default=True,
    metavar="N",
    help="Calibrate on at most this many rows, chosen at random.",
)
@click.option(
    "--qat", is_flag=True, help="Write an .nnp for nnrt train. Then quantize what that writes."
)
@click.option(
    "-T",
    "--default-variable-type",
    "fixed_type",
    type=click.Choice(["FIXED8", "FIXED16"], case_sensitive=False),
    metavar="TYPE",
    help="In NNB: FIXED8 or FIXED16. Default: FIXED8.",
)
@options.parameters
@click.option("--executor", metavar="NAME", help="Default: the file's first.")
@click.option("--network", metavar="NAME", help="Quantize a network that has no executor.")
@click.option(
    "-b",
    "--batch-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Rows to run at once; it does not reach OUT. Default: the file's.",
)
@click.option("--opset", type=int, metavar="N", help="As in nnrt export, like the next three.")
@click.option("--api", "api_level", type=int, metavar="N", help="NNB's API level.")
@click.option("--nnb-version", type=int, metavar="N", help="2 or 3.")
@click.option("--verify/--no-verify", default=True, help="Run an ONNX result and compare.")
@options.sizes
@options.recipe
@options.csv_style
@options.context
@options.threads
@options.seed
@options.as_json
def quantize(
    model: str,
    parameter_files: tuple[str, ...],
    sizes: dict[str, int],
    recipe: Recipe,
    style: CsvStyle,
    ctx: str,
    threads: int | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Calibrate MODEL on data, and write it in 8 bits as .nnp, .onnx or .nnb.

    It reports size and accuracy, before and after.
    """
    from nnrt.base.guard import Guard
    from nnrt.exchange.jobs import Options
    from nnrt.exchange.reading import read
    from nnrt.runtime.contexts import open_context
    from nnrt.tasks.quantization.quantize import Quantization, Request, check

    exported = ("executor", "network", "opset", "api_level", "nnb_version", "verify")
    paths = [model, *parameter_files]
    chosen = Options(guard=Guard(paths), **{name: flags.pop(name) for name in exported})
    request = Request(recipe=recipe, style=style, options=chosen, **flags)
    check(request)
    contents = read(paths, sizes)
    context = open_context(ctx, threads, precision="float32", description=contents.description)
    job = Quantization(contents, context, request, _show_progress)
    outcome, source = job.write(), job.test.source

    rows = counted(job.test.rows, "row")
    notes = [f"Compared {rows} on {context.name}"]
    if calibrated := outcome.calibration_rows:
        notes.insert(0, f"Calibrated on {counted(calibrated, 'row')} with {request.recorder}")
    notes += [*reading_notes(source.journal), *outcome.notes]
    for line in notes:
        note(line)
    lengths = {name: Path(name).stat().st_size for name in outcome.report.files}
    if as_json:
        show_json(_as_json(outcome, lengths) | {"rows": job.test.rows, "notes": notes})
    else:
        _show(outcome, lengths)


def _show_progress(stage: str, done: int, total: int) -> None:
    if sys.stderr.isatty():
        line = f"{stage}: {done:,} of {total:,}"
        click.echo(f"\r{line if done < total else ' ' * len(line)}\r", nl=False, err=True)


def _as_json(outcome: Outcome, lengths: dict[str, int]) -> dict[str, Any]:
    report = outcome.report
    return {
        "format": report.format,
        "files": lengths,
        "bytes_before": outcome.float_bytes,
        "bytes_after": sum(lengths.values()),
        "details": dict(report.details),
        "verification": report.verification and asdict(report.verification),
        "calibration_rows": outcome.calibration_rows,
        "outputs": list(map(asdict, outcome.scores)),
    }


def _show(outcome: Outcome, lengths: dict[str, int]) -> None:
    show_report(outcome.report, lengths)
    rows = [row for score in outcome.scores for row in _rows(score)]
    if before := outcome.float_bytes:
        after = sum(lengths.values())
        rows.insert(0, ["bytes", f"{before:,}", f"{after:,}", f"{after / before - 1:+.1%}"])
    show()
    show_table([["", "float", "quantized", "change"], *rows], numeric_from=1)


def _rows(score: Score) -> list[list[str]]:
    rows, before, after = [], score.accuracy_before, score.accuracy_after
    if before is not None and after is not None:
        change = f"{100 * (after - before):+.2f} points"
        rows.append([f"{score.output}: accuracy", f"{before:.2%}", f"{after:.2%}", change])
    if score.agreement is not None:
        rows.append([f"{score.output}: same class", "", f"{score.agreement:.2%}", ""])
    return [*rows, [f"{score.output}: relative error", "", f"{score.relative_error:.2%}", ""]]
