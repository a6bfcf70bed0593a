"""`nnrt draw`"""

from typing import Any

import click

import nnrt

from . import options
from .output import counted, show_result


@click.command(epilog=options.examples("nnrt draw model.nnp -o model.svg"))
@options.model
@click.option(
    "-o",
    "--out",
    required=True,
    metavar="FILE",
    help="Write the drawing to this file. Its name ends in .svg, .png or .pdf for a picture, or in "
    ".dot or .gv for Graphviz's text.",
)
@options.batch_size
@options.executor
@click.option(
    "--network",
    metavar="NAME",
    help="Draw the whole network with this name, such as the one for training, rather than an "
    "executor's. `nnrt info` lists the names.",
)
@options.sizes
@options.as_json
def draw(model: str, as_json: bool, **flags: Any) -> None:
    """Draw the network of MODEL as boxes and arrows.

    Each box is a function, with the shapes of its weights and outputs. A loop is drawn once, in a
    frame. If you open an .svg in a browser, pointing at a box shows the function's arguments.
    """
    file, network, functions = drawing = nnrt.draw(model, **flags)
    line = f"Wrote {file}: network '{network}', {counted(functions, 'function')}"
    show_result(drawing, as_json, line)
