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


@click.command(
    epilog=options.examples(
        "nnrt explain model.nnp cat.jpg -o why.png",
        "nnrt explain model.nnp cat.jpg -o why_2.png --class 2",
    )
)
@options.model
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("-o", "--out", metavar="OUT.png", help="Draw the explanation into this PNG file.")
@click.option(
    "--method",
    type=click.Choice(["grad-cam", "smoothgrad", "integrated-gradients"]),
    help="Choose the method. grad-cam shows the regions that speak for the class, smoothgrad shows "
    "the numbers to which its score is most sensitive, and integrated-gradients shows how "
    "much each number raised or lowered that score. Default: grad-cam for a picture in a "
    "convolutional network, and otherwise integrated-gradients.",
)
@click.option(
    "--class",
    "class_",
    metavar="NAME|N",
    help="Explain the class with this name or number. If the model predicts amounts, give the "
    "position of one, from 0. Default: the class that the model chose, or the first amount.",
)
@click.option(
    "--layer",
    metavar="NAME",
    help="Apply grad-cam to the function or variable with this name. Default: the last map of "
    "features that follows from a convolution.",
)
@options.count(
    "--samples", help="Make smoothgrad average over N noisy copies of the input. Default: 48."
)
@click.option(
    "--noise",
    type=float,
    metavar="X",
    help="Set the standard deviation of smoothgrad's noise, as a share of the input's range. "
    "Default: 0.15.",
)
@options.count(
    "--steps",
    help="Make integrated-gradients take N steps from the baseline to the input. Default: as many "
    "as it needs, up to 512.",
)
@click.option(
    "--baseline",
    type=_number_or_file,
    metavar="FILE|X",
    help="Give integrated-gradients the sample to compare the input with, as a file or as one "
    "number for all of its values. Default: a black picture, the mean that the network "
    "subtracts, or zeros.",
)
@options.count(
    "--row",
    least=0,
    help="Explain sample N of a file that holds several, counted from 0. Default: the first.",
)
@click.option(
    "--wrt",
    metavar="NAME",
    help="Show the influence of the input with this name, if the model has several. Default: the "
    "first that holds floats.",
)
@click.option(
    "--output",
    metavar="NAME",
    help="Explain the output with this name, if the model has several. Default: the first that has "
    "classes, or else the first.",
)
@click.option(
    "--features",
    metavar="FILE|A,B,...",
    help="Name the columns of a row, or the channels of a series. Give a text file with one name "
    "on each line, or a list such as speed,load.",
)
@options.labels
@options.parameters
@options.count(
    "-b",
    "--batch-size",
    help="Compute N gradients at a time. A smaller number needs less memory. Default: 16.",
)
@options.executor
@click.option(
    "--network",
    metavar="NAME",
    help="Explain the network with this name, rather than an executor's. `nnrt info` lists the "
    "names.",
)
@options.recipe
@options.csv_style
@options.running
@options.as_json
def explain(model: str, inputs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Show which parts of one sample decided the result of MODEL.

    INPUT is a picture, a series or the row of a table, and is read as `nnrt infer` reads it. If the
    model has several inputs, give each as NAME=FILE. You must give -o for a picture of the
    explanation, or --json for its numbers.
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
