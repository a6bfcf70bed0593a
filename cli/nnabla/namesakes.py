"""`nnabla_cli infer` and `profile`, which give the model with `-c`."""

from pathlib import Path
from typing import Any

import click

import nnrt

from .. import options
from ..output import note, show_json, show_result

_TABLE = "profile.csv"

_config = click.option(
    "-c", "--config", required=True, metavar="MODEL", help="Read the model from this file."
)


@click.command(epilog=options.examples("nnrt infer -c results.nnp -o result input.bin"))
@click.argument("files", nargs=-1, required=True, type=Path, metavar="FILE...")
@_config
@options.parameters
@click.option(
    "-o",
    "--output",
    "prefix",
    metavar="PREFIX",
    help="Write the results of the batch's rows to PREFIX_0.bin, PREFIX_1.bin and so on. Without "
    "this flag, no file is written.",
)
@click.option(
    "-b",
    "--batch_size",
    type=int,
    metavar="N",
    help="Say how many samples each file holds. -1 means the batch size in the model file. "
    "Default: 1.",
)
@click.option(
    "-t",
    "--data_type",
    type=click.Choice(["float32", "uint8", "int32"]),
    help="Read the files as numbers of this type. Default: int32 or uint8 if a file's path has "
    "that word in it, and otherwise float32.",
)
@options.context
@options.threads
@options.seed
@options.as_json
def infer(as_json: bool, **chosen: Any) -> None:
    """Run a model on files of raw numbers, as `nnabla_cli infer` does.

    Every executor runs, and you give one FILE for each of their inputs, in order. With -o, each row
    of the batch gets a file that holds all of its outputs as float32.
    """
    result = nnrt.nnabla_cli.infer(**chosen)
    if as_json:
        show_json(result)


@click.command(epilog=options.examples("nnrt profile -c net.nntxt -o timings"))
@_config
@options.outdir(required=True, type=Path, help=f"Write {_TABLE} into this folder.")
@options.overwrite
@options.threads
@options.as_json
def profile(config: str, out: Path, as_json: bool, **chosen: Any) -> None:
    """Time the kernels of a model, and write a table as `nnabla_cli profile` does.

    It times a training step of each optimizer or, if the model has none, a run of each executor. It
    uses the cpu context and random data.
    """
    columns = nnrt.nnabla_cli.profile(config, out, **chosen)
    note("Profile Completed.")
    show_result({"file": out / _TABLE, "milliseconds": columns}, as_json, f"Wrote {out / _TABLE}")
