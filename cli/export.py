"""`nnrt export`"""

from typing import Any

import click

import nnrt

from . import options
from .output import show_export


@click.command(
    epilog=options.examples(
        "nnrt export results.nnp model.onnx",
        "nnrt export results.nnp model.c",
        "nnrt export results.nnp model.nnb -s settings.yaml",
        "nnrt export results.nnp small.nnp --fold",
        "nnrt export bert.onnx bert.nnp --size sequence_length=128",
        "nnrt export net.nntxt model.nnp -p weights.h5",
    )
)
@options.model
@click.argument("out")
@options.parameters
@options.count(
    "-b",
    "--batch-size",
    help="Fix the batch size of OUT at N. Default: an .onnx takes any batch size, and a .c or an "
    ".nnb takes 1, unless the model fixes it. Other formats keep the model's.",
)
@options.executor
@click.option(
    "--network",
    metavar="NAME",
    help="Export the network with this name, rather than an executor's. `nnrt info` lists the "
    "names.",
)
@click.option(
    "--inference-only",
    is_flag=True,
    help="Leave out all that only training needs, such as optimizers, monitors and datasets.",
)
@click.option(
    "--fold",
    is_flag=True,
    help="Merge each batch normalization into the weights of the layer before it, where that is "
    "possible. This implies --inference-only.",
)
@options.format_versions
@click.option(
    "-s",
    "--settings",
    metavar="FILE",
    help="Take the fixed-point type of each variable of an .nnb from this YAML file. To get a file "
    "to edit, first export to an OUT that ends in .yaml.",
)
@options.variable_type(
    "default_type",
    help="Give this type to the variables of an .nnb that no settings file names: FLOAT32, FIXED16 "
    "or FIXED8. Default: FLOAT32.",
)
@click.option(
    "--verify/--no-verify",
    default=True,
    help="Choose whether to run an exported .onnx or .c file and compare its results with the "
    "model's. That needs onnxruntime or a C compiler. Default: --verify.",
)
@options.labels
@options.recipe
@options.sizes
@options.as_json
def export(as_json: bool, **flags: Any) -> None:
    """Write MODEL to the file OUT, in the format that OUT's extension names.

    Use .onnx for other runtimes, .c for C source, and .nnb for nnabla-c-runtime on small devices.
    The formats .nnp, .nntxt, .prototxt and .protobuf hold the whole model, and .h5, .npz and
    .safetensors hold only its parameters.

    The names from --labels and the settings for pictures and sounds are saved in OUT, if its format
    has room for them.
    """
    show_export(nnrt.export(**flags), as_json)
