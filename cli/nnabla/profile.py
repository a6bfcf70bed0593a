"""`nnabla_cli profile`"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .. import options
from ..output import note, show, show_json
from ..profile import measured
from . import flags

if TYPE_CHECKING:
    from nnrt.runtime.model_data import ModelData
    from nnrt.tasks.profile import Profile

_TABLE = "profile.csv"


@click.command(epilog="Example: nnrt profile -c net.nntxt -o timings")
@flags.config
@click.option("-o", "--outdir", required=True, type=Path, metavar="DIR", help=f"Gets {_TABLE}.")
@options.overwrite
@options.threads
@options.as_json
def profile(config: str, outdir: Path, overwrite: bool, threads: int | None, as_json: bool) -> None:
    """Time the kernels of each optimizer, or else of each executor, into nnabla_cli's table."""
    from nnrt.base.folders import staged
    from nnrt.base.guard import Guard
    from nnrt.data.csv_writing import csv_writer
    from nnrt.exchange.reading import read

    columns = {title: _milliseconds(each) for title, each in _profiles(read([config]), threads)}
    guard = Guard([config], overwrite)
    with staged(outdir, "profile", guard) as draft, csv_writer(draft / _TABLE) as write:
        write(["time in ms", *columns], ())
        for row in dict.fromkeys(row for times in columns.values() for row in times):
            write([row], (f"{t[row]:f}" if row in t else "" for t in columns.values()))
    note("Profile Completed.")
    if as_json:
        show_json({"file": str(outdir / _TABLE), "milliseconds": columns})
    else:
        show(f"Wrote {outdir / _TABLE}")


def _profiles(contents: ModelData, threads: int | None) -> Iterator[tuple[str, Profile]]:
    from nnrt.runtime.jobs import describe_executor

    description = contents.description
    optimizers = description.optimizers
    for name, optimizer in optimizers.items():
        description.optimizers = {name: optimizer}
        title = f"optimizer '{name}' with network '{optimizer.network}'"
        yield title, measured(contents, threads, train=True)
    executors: list[str | None] = [*description.executors]
    for key in () if optimizers else executors or [None]:
        job = describe_executor(contents, key, None)
        title = f"executor '{job.name}' with network '{job.network}'"
        yield title, measured(contents, threads, executor_name=key)


def _milliseconds(profile: Profile) -> dict[str, float]:
    times = {"all": 1e3 * profile.seconds}
    for number, step in enumerate(profile.steps):
        functions = " + ".join(origin.name for origin in step.functions) or "-"
        times[f"kernel {number} ({functions} : {step.kind})"] = 1e3 * step.seconds
    return times
