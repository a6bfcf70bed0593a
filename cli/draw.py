"""`nnrt draw`"""

from typing import Any

import click

import nnrt

from . import options
from .output import counted, show_result


@click.command(epilog="Example: nnrt draw model.nnp -o model.svg")
@options.model
@click.option(
    "-o",
    "--out",
    required=True,
    metavar="FILE",
    help="Ends in .svg, .png or .pdf, or in .dot or .gv for Graphviz's text.",
)
@options.batch_size
@options.executor
@click.option("--network", metavar="NAME", help="Draw a whole network, such as one for training.")
@options.sizes
@options.as_json
def draw(model: str, as_json: bool, **flags: Any) -> None:
    """Draw MODEL's functions, with the shapes of their weights and outputs.

    A loop is drawn once, in a frame. Pointing at a box in a browser shows its arguments.
    """
    file, network, functions = drawing = nnrt.draw(model, **flags)
    line = f"Wrote {file}: network '{network}', {counted(functions, 'function')}"
    show_result(drawing, as_json, line)
