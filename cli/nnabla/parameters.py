"""`nnabla_cli decode_param` and `encode_param`"""

from pathlib import Path

import click

import nnrt

from .. import options
from ..output import counted, show_result


@click.command(
    "decode_param", epilog=options.examples("nnrt decode_param -p results.nnp -o weights")
)
@click.option(
    "-p",
    "--param",
    required=True,
    metavar="FILE",
    help="Read the parameters from this model or parameter file.",
)
@options.outdir(required=True, type=Path, help="Write the text files into this folder.")
@options.overwrite
@options.as_json
def decode_param(param: str, out: Path, overwrite: bool, as_json: bool) -> None:
    """Write each parameter of a model to a text file of its own.

    The first line of a file is the parameter's shape, and each further line is one value.
    """
    _show(nnrt.nnabla_cli.decode_param(param, out, overwrite), out, as_json)


@click.command(
    "encode_param", epilog=options.examples("nnrt encode_param -i weights -p weights.h5")
)
@click.option(
    "-i",
    "--indir",
    required=True,
    type=Path,
    metavar="DIR",
    help="Read the text files from this folder.",
)
@click.option(
    "-p",
    "--param",
    required=True,
    type=Path,
    metavar="FILE",
    help="Write the parameters to this file, whose name ends in .h5 or .protobuf.",
)
@options.as_json
def encode_param(indir: Path, param: Path, as_json: bool) -> None:
    """Make a parameter file from the text files that `nnrt decode_param` writes."""
    _show(nnrt.nnabla_cli.encode_param(indir, param), param, as_json)


def _show(names: list[str], path: Path, as_json: bool) -> None:
    line = f"Wrote {counted(len(names), 'parameter')} to {path}"
    show_result({"path": path, "parameters": names}, as_json, line)
