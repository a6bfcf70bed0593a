"""Arguments and options that several commands share."""

import click

from nnrt.base.limits import MAX_THREADS

model = click.argument("model")
parameters = click.option(
    "-p",
    "--param",
    "parameter_files",
    multiple=True,
    metavar="FILE",
    help="More parameters, from .h5, .protobuf or .nnp. Later files win.",
)
batch_size = click.option(
    "-b", "--batch-size", type=click.IntRange(min=1), metavar="N", help="Default: the file's."
)
context = click.option(
    "--ctx",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="cpu, cuda[:N], cudnn[:N], numpy or auto.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float32", "tf32", "half"]),
    help="Of products and convolutions; tf32 and half use a GPU's tensor cores. "
    "Default: float32, or half on a GPU if the file says so.",
)
threads = click.option(
    "--threads", type=click.IntRange(1, MAX_THREADS), metavar="N", help="Default: all cores."
)
seed = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="N",
    help="Seeds every random choice.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
