"""`nnrt explain`"""

from contextlib import suppress
from typing import Any

import click

import nnrt

from . import options
from .output import note, show, show_json, show_table

_MOST_FEATURES = 10


def _number_or_file(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


@click.command(epilog="Example: nnrt explain model.nnp cat.jpg -o why.png")
@options.model
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("-o", "--out", metavar="OUT.png", help="Draw the explanation into this file.")
@click.option(
    "--method",
    type=click.Choice(["grad-cam", "smoothgrad", "integrated-gradients"]),
    help="Default: grad-cam for a picture in a convolutional network, and otherwise "
    "integrated-gradients.",
)
@click.option(
    "--class",
    "class_",
    metavar="NAME|N",
    help="The class to explain, or the position of an amount. Default: the model's answer.",
)
@click.option("--layer", metavar="NAME", help="For grad-cam. Default: the last map of features.")
@options.count("--samples", help="For smoothgrad: the noisy copies of the input. Default: 48.")
@click.option(
    "--noise",
    type=float,
    metavar="X",
    help="For smoothgrad: its deviation, as a share of the input's range. Default: 0.15.",
)
@options.count("--steps", help="For integrated-gradients. Default: as many as it needs, up to 512.")
@click.option(
    "--baseline",
    type=_number_or_file,
    metavar="FILE|X",
    help="For integrated-gradients: the sample to compare with, or one number for all of it. "
    "Default: a black picture, the mean that the network subtracts, or zeros.",
)
@options.count("--row", least=0, help="Of a file with several samples, from 0. Default: the first.")
@click.option("--wrt", metavar="NAME", help="The input to explain by, if there are several.")
@click.option("--output", metavar="NAME", help="The output to explain, if there are several.")
@click.option("--features", metavar="FILE|A,B,...", help="Names for the columns or the channels.")
@options.labels
@options.parameters
@options.count("-b", "--batch-size", help="Gradients to take at a time. Default: 16.")
@options.executor
@click.option("--network", metavar="NAME", help="Explain a network that has no executor.")
@options.recipe
@options.csv_style
@options.running
@options.as_json
def explain(model: str, inputs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Show what in INPUT decided MODEL's result, for a picture, a series or the row of a table.

    INPUT is read as `nnrt infer` reads it. With several inputs, give each as NAME=FILE.
    """
    if not (flags["out"] or as_json):
        raise click.UsageError("give -o OUT.png for a picture, or --json for the numbers")
    result = nnrt.explain(model, inputs, **flags)
    note(*result.notes)
    if as_json:
        show_json(result)
        return
    name = f" ({result.class_name})" if result.class_name else ""
    kind = "class" if result.is_class else "amount"
    show(f"{result.output}, {kind} {result.class_number}{name}: {result.value:.6g}")
    rows = [
        (name, "" if value is None else f"{value:.6g}", f"{attribution:+.4g}")
        for name, value, attribution in result.features[:_MOST_FEATURES]
    ]
    show_table([("feature", "value", "attribution"), *rows] if rows else [], numeric_from=1)
