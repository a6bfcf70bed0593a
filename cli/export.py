"""`nnrt export`"""

from typing import Any

import click

import nnrt

from . import options
from .output import show_export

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
@options.count("-b", "--batch-size", help="Default: any in ONNX, 1 in C and NNB, else the file's.")
@options.executor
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
@options.variable_type("default_type", help="In NNB: FLOAT32, FIXED16 or FIXED8. Default: FLOAT32.")
@click.option(
    "--verify/--no-verify", default=True, help="Run the result and compare. Default: verify."
)
@options.labels
@options.recipe
@options.sizes
@options.as_json
def export(as_json: bool, **flags: Any) -> None:
    """Write a model in another format. The extension of OUT picks it.

    --labels and the options for pictures and sounds are saved in OUT.
    """
    show_export(nnrt.export(**flags), as_json)
