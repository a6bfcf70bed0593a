"""`nnabla_cli infer` and `profile`, which give the model with `-c`."""

from pathlib import Path
from typing import Any

import click

import nnrt

from .. import options
from ..output import note, show_json, show_result

_TABLE = "profile.csv"

_config = click.option("-c", "--config", required=True, metavar="MODEL", help="The model file.")


@click.command(epilog="Example: nnrt infer -c results.nnp -o result input.bin")
@click.argument("files", nargs=-1, required=True, type=Path, metavar="FILE...")
@_config
@options.parameters
@click.option("-o", "--output", "prefix", metavar="PREFIX", help="Write PREFIX_<row>.bin.")
@click.option("-b", "--batch_size", type=int, metavar="N", help="-1 is the file's. Default: 1.")
@click.option(
    "-t",
    "--data_type",
    type=click.Choice(["float32", "uint8", "int32"]),
    help="Default: int32 or uint8 for a path with that word in it, else float32.",
)
@options.context
@options.threads
@options.seed
@options.as_json
def infer(as_json: bool, **chosen: Any) -> None:
    """Run every executor on raw files, one for each input, as nnabla_cli does.

    Each row of the batch gets a file that holds all of its outputs as float32.
    """
    result = nnrt.nnabla_cli.infer(**chosen)
    if as_json:
        show_json(result)


@click.command(epilog="Example: nnrt profile -c net.nntxt -o timings")
@_config
@options.outdir(required=True, type=Path, help=f"Gets {_TABLE}.")
@options.overwrite
@options.threads
@options.as_json
def profile(config: str, out: Path, as_json: bool, **chosen: Any) -> None:
    """Time the kernels of each optimizer, or else of each executor, into nnabla_cli's table."""
    columns = nnrt.nnabla_cli.profile(config, out, **chosen)
    note("Profile Completed.")
    show_result({"file": out / _TABLE, "milliseconds": columns}, as_json, f"Wrote {out / _TABLE}")
