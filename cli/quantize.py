"""`nnrt quantize`"""

from __future__ import annotations

from typing import Any

import click

import nnrt

from . import options
from .output import file_sizes, note, show, show_json, show_report, show_table


@click.command(epilog="Example: nnrt quantize results.nnp small.onnx -d train.csv --test test.csv")
@options.model
@click.argument("out")
@options.dataset(help="To calibrate on: a CSV, a cache, a folder of images or an .npz of inputs.")
@click.option("--test", metavar="DATA", help="To compare on. Default: all of -d.")
@click.option(
    "--recorder",
    type=click.Choice(["abs-max", "min-max", "moving-average"]),
    default="min-max",
    show_default=True,
    help="How the ranges of activations are measured.",
)
@options.count(
    "--samples", default=1024, help="Calibrate on at most this many rows, chosen at random."
)
@click.option(
    "--qat", is_flag=True, help="Write an .nnp for nnrt train. Then quantize what that writes."
)
@options.variable_type(
    "fixed_type",
    type=click.Choice(["FIXED8", "FIXED16"], case_sensitive=False),
    help="In NNB: FIXED8 or FIXED16. Default: FIXED8.",
)
@options.parameters
@options.executor
@click.option("--network", metavar="NAME", help="Quantize a network that has no executor.")
@options.count(
    "-b", "--batch-size", help="Rows to run at once; it does not reach OUT. Default: the file's."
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
def quantize(as_json: bool, **flags: Any) -> None:
    """Calibrate MODEL on data, and write it in 8 bits as .nnp, .onnx or .nnb.

    It reports size and accuracy, before and after.
    """
    result = nnrt.quantize(**flags)
    report, before = result.report, result.bytes_before
    after = sum((sizes := file_sizes(report)).values())
    note(*result.notes)
    if as_json:
        fields = {name: x for name, x in result._asdict().items() if name != "report"}
        written = {name: getattr(report, name) for name in ("format", "details", "verification")}
        show_json(written | {"files": sizes, "bytes_after": after} | fields)
        return
    show_report(report)
    rows = [row for score in result.outputs for row in _rows(score)]
    if before:
        rows.insert(0, ["bytes", f"{before:,}", f"{after:,}", f"{after / before - 1:+.1%}"])
    show()
    show_table([["", "float", "quantized", "change"], *rows], numeric_from=1)


def _rows(score: nnrt.results.Score) -> list[list[str]]:
    rows, before, after = [], score.accuracy_before, score.accuracy_after
    if before is not None and after is not None:
        change = f"{100 * (after - before):+.2f} points"
        rows.append([f"{score.output}: accuracy", f"{before:.2%}", f"{after:.2%}", change])
    if score.agreement is not None:
        rows.append([f"{score.output}: same class", "", f"{score.agreement:.2%}", ""])
    return [*rows, [f"{score.output}: relative error", "", f"{score.relative_error:.2%}", ""]]
