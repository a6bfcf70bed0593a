"""`nnrt draw`"""

from pathlib import Path

import click

from . import options
from .output import counted, show, show_json


def _picture(ctx: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".svg", ".dot", ".gv"):
        raise click.BadParameter(
            f"expected a name ending in .svg, .dot or .gv, found {path.name!r}. "
            "Graphviz makes other formats from DOT: dot -Tpng net.dot -o net.png"
        )
    return path


@click.command(epilog="Example: nnrt draw model.nnp -o model.svg")
@options.model
@click.option(
    "-o",
    "--out",
    required=True,
    type=Path,
    callback=_picture,
    metavar="FILE",
    help="Ends in .svg, or in .dot or .gv for Graphviz.",
)
@options.batch_size
@click.option("--executor", metavar="NAME", help="Default: the file's first.")
@click.option("--network", metavar="NAME", help="Draw a whole network, such as one for training.")
@options.sizes
@options.as_json
def draw(
    model: str,
    out: Path,
    batch_size: int | None,
    executor: str | None,
    network: str | None,
    sizes: dict[str, int],
    as_json: bool,
) -> None:
    """Draw MODEL's functions, with the shapes of their weights and outputs.

    A loop is drawn once, in a frame. Pointing at a box in a browser shows its arguments.
    """
    from nnrt.base.guard import Guard
    from nnrt.exchange.reading import read_to_run
    from nnrt.tasks.drawing.diagram import diagram_of
    from nnrt.tasks.drawing.dot import as_dot
    from nnrt.tasks.drawing.svg import as_svg

    diagram = diagram_of(read_to_run([model], sizes), executor, network, batch_size)
    text = as_svg(diagram) if out.suffix.lower() == ".svg" else as_dot(diagram)
    with Guard([model]).writing(out) as file:
        file.write(text.encode())
    functions = sum(not box.is_end for box in diagram.boxes)
    if as_json:
        show_json({"file": str(out), "network": diagram.network, "functions": functions})
    else:
        show(f"Wrote {out}: network '{diagram.network}', {counted(functions, 'function')}")
