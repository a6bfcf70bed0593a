"""`nnabla_cli profile`"""

from pathlib import Path
from typing import Any

import click

import nnrt

from .. import options
from ..output import note, show, show_json
from . import flags

_TABLE = "profile.csv"


@click.command(epilog="Example: nnrt profile -c net.nntxt -o timings")
@flags.config
@click.option("-o", "--outdir", required=True, type=Path, metavar="DIR", help=f"Gets {_TABLE}.")
@options.overwrite
@options.threads
@options.as_json
def profile(config: str, outdir: Path, as_json: bool, **chosen: Any) -> None:
    """Time the kernels of each optimizer, or else of each executor, into nnabla_cli's table."""
    columns = nnrt.nnabla_cli.profile(config, outdir, **chosen)
    note("Profile Completed.")
    if as_json:
        show_json({"file": outdir / _TABLE, "milliseconds": columns})
    else:
        show(f"Wrote {outdir / _TABLE}")
