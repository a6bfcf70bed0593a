"""`nnabla_cli infer`"""

from pathlib import Path

import click

from .. import options
from ..output import show_json
from . import flags


@click.command(epilog="Example: nnrt infer -c results.nnp -o result input.bin")
@click.argument("files", nargs=-1, required=True, type=Path, metavar="FILE...")
@flags.config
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
def infer(
    files: tuple[Path, ...],
    config: str,
    parameter_files: tuple[str, ...],
    prefix: str | None,
    batch_size: int | None,
    data_type: str | None,
    ctx: str,
    threads: int | None,
    seed: int,
    as_json: bool,
) -> None:
    """Run every executor on raw files, one for each input, as nnabla_cli does.

    Each row of the batch gets a file that holds all of its outputs as float32.
    """
    from nnrt.base.guard import Guard
    from nnrt.exchange.reading import read
    from nnrt.runtime.contexts import open_context
    from nnrt.tasks.raw_files import run_raw_files, write_rows

    contents = read([config, *parameter_files])
    context = open_context(ctx, threads, description=contents.description)
    rows = run_raw_files(contents, context, files, data_type, batch_size, seed)
    guard = Guard([config, *parameter_files, *files])
    names = [] if prefix is None else write_rows(rows, prefix, guard)
    if as_json:
        show_json({"context": context.name, "files": names, "rows": rows.tolist()})
