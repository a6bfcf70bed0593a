"""`nnabla_cli decode_param` and `encode_param`"""

from pathlib import Path

import click

import nnrt

from .. import options
from ..output import counted, show_result


@click.command("decode_param", epilog="Example: nnrt decode_param -p results.nnp -o weights")
@click.option("-p", "--param", required=True, metavar="FILE", help="A model or parameter file.")
@options.outdir(required=True, type=Path, help="Gets the files.")
@options.overwrite
@options.as_json
def decode_param(param: str, out: Path, overwrite: bool, as_json: bool) -> None:
    """Write a text file for each parameter: its shape, and then one value a line."""
    _show(nnrt.nnabla_cli.decode_param(param, out, overwrite), out, as_json)


@click.command("encode_param", epilog="Example: nnrt encode_param -i weights -p weights.h5")
@click.option("-i", "--indir", required=True, type=Path, metavar="DIR", help="Has the text files.")
@click.option(
    "-p", "--param", required=True, type=Path, metavar="FILE", help="Ends in .h5 or .protobuf."
)
@options.as_json
def encode_param(indir: Path, param: Path, as_json: bool) -> None:
    """Make a parameter file from the text files of decode_param."""
    _show(nnrt.nnabla_cli.encode_param(indir, param), param, as_json)


def _show(names: list[str], path: Path, as_json: bool) -> None:
    line = f"Wrote {counted(len(names), 'parameter')} to {path}"
    show_result({"path": path, "parameters": names}, as_json, line)
