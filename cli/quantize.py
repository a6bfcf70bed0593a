"""`nnrt quantize`"""

from __future__ import annotations

from typing import Any

import click

import nnrt

from . import options
from .output import file_sizes, note, show, show_json, show_report, show_table


@click.command(
    epilog=options.examples("nnrt quantize results.nnp small.onnx -d train.csv --test test.csv")
)
@options.model
@click.argument("out")
@options.dataset(
    help="Calibrate on these data, which need no labels. Give a CSV, a cache folder, a folder of "
    "pictures, or an .npz with an array for each input."
)
@click.option(
    "--test",
    metavar="DATA",
    help="Compare the quantized model with the original on these data. They need labels for the "
    "accuracy to be shown. Default: all of --dataset.",
)
@click.option(
    "--recorder",
    type=click.Choice(["abs-max", "min-max", "moving-average"]),
    default="min-max",
    show_default=True,
    help="Choose how the range of each layer's values is measured. min-max takes the least and the "
    "greatest value, abs-max makes the range symmetric about 0, and moving-average averages "
    "over the batches, which clips rare outliers.",
)
@options.count(
    "--samples", default=1024, help="Calibrate on at most N samples, which are chosen at random."
)
@click.option(
    "--qat",
    is_flag=True,
    help="Write an .nnp for quantization-aware training, which can win back lost accuracy. Train "
    "it with `nnrt train`, and then quantize the result.",
)
@options.variable_type(
    "fixed_type",
    type=click.Choice(["FIXED8", "FIXED16"], case_sensitive=False),
    help="Write an .nnb in this fixed-point type, FIXED8 or FIXED16. Default: FIXED8.",
)
@options.parameters
@options.executor
@click.option(
    "--network",
    metavar="NAME",
    help="Quantize the network with this name, rather than an executor's. `nnrt info` lists the "
    "names.",
)
@options.count(
    "-b",
    "--batch-size",
    help="Run N samples at a time. This does not set the batch size of OUT. Default: the batch "
    "size in the model file.",
)
@options.format_versions
@click.option(
    "--verify/--no-verify",
    default=True,
    help="Choose whether to run an .onnx in ONNX Runtime, if that is installed, and compare its "
    "results with nnrt's. Default: --verify.",
)
@options.sizes
@options.recipe
@options.csv_style
@options.context
@options.threads
@options.seed
@options.as_json
def quantize(as_json: bool, **flags: Any) -> None:
    """Make MODEL smaller by storing its weights as 8-bit integers.

    The model first runs on sample data, to find the range of each layer's values. This is called
    calibration. The quantized model is then written to OUT, which ends in .nnp, .onnx or .nnb, and
    its size and answers are compared with the original's.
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
