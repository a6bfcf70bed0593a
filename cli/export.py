"""`nnrt export`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from . import options
from .reports import show_export

if TYPE_CHECKING:
    from nnrt.data.recipe import Recipe

_EXAMPLES = """\b
Examples:
nnrt export results.nnp model.onnx
nnrt export results.nnp model.c
nnrt export results.nnp model.nnb -s settings.yaml
nnrt export results.nnp small.nnp --fold
nnrt export bert.onnx bert.nnp --size sequence_length=128
nnrt export net.nntxt model.nnp -p weights.h5"""


@click.command(epilog=_EXAMPLES)
@options.model
@click.argument("out")
@options.parameters
@click.option(
    "-b",
    "--batch-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Default: any in ONNX, 1 in C and NNB, else the file's.",
)
@click.option("--executor", metavar="NAME", help="Default: the file's first.")
@click.option("--network", metavar="NAME", help="Export a network that has no executor.")
@click.option("--inference-only", is_flag=True, help="Drop all that only training needs.")
@click.option(
    "--fold",
    is_flag=True,
    help="Fold batch normalization into the layer before it. Implies --inference-only.",
)
@click.option("--opset", type=int, metavar="N", help="ONNX's operator set, from 13. Default: 20.")
@click.option("--api", "api_level", type=int, metavar="N", help="NNB's API level. Default: 39.")
@click.option("--nnb-version", type=int, metavar="N", help="2 or 3. Default: 2.")
@click.option(
    "-s",
    "--settings",
    metavar="FILE",
    help="NNB's fixed-point settings. Export to a .yaml file for one to edit.",
)
@click.option(
    "-T",
    "--default-variable-type",
    "default_type",
    metavar="TYPE",
    help="In NNB: FLOAT32, FIXED16 or FIXED8. Default: FLOAT32.",
)
@click.option(
    "--verify/--no-verify", default=True, help="Run the result and compare. Default: verify."
)
@options.labels
@options.recipe
@options.sizes
@options.as_json
def export(
    model: str,
    out: str,
    parameter_files: tuple[str, ...],
    labels: str | None,
    recipe: Recipe,
    sizes: dict[str, int],
    as_json: bool,
    **chosen: Any,
) -> None:
    """Write a model in another format. The extension of OUT picks it.

    --labels and the options for pictures and sounds are saved in OUT.
    """
    from nnrt.base.guard import Guard
    from nnrt.data.class_names import read_labels
    from nnrt.data.text import ANY_STYLE
    from nnrt.exchange.export import export as write
    from nnrt.exchange.export import trained_with
    from nnrt.exchange.jobs import Options
    from nnrt.exchange.reading import read

    paths = [model, *parameter_files]
    contents = trained_with(read(paths, sizes), recipe, read_labels(labels, ANY_STYLE))
    guard = Guard([*paths, *filter(None, [labels])])
    show_export(write(contents, out, Options(guard=guard, **chosen)), as_json)
