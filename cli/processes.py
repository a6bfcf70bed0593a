"""`--mpi`, for the commands that can run in several processes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from nnrt import NnrtError, __version__

from .output import printable

if TYPE_CHECKING:
    from nnrt.parallel.communicator import Split
    from nnrt.training.communicator import Communicator

# What the launchers of MPICH and its relatives, and of Open MPI, tell each process.
_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_PLACES = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID", "PMI_RANK")


@contextmanager
def communicator_for(
    mpi: bool, split: Split, sync_batch_norm: bool = False
) -> Iterator[Communicator]:
    """Processes that lack `--mpi` join the others too, so that all can end, with one message."""
    from nnrt.training.communicator import ALONE

    count, errors = _from_launcher(_COUNTS), sys.stderr
    if not mpi and count <= 1:
        yield ALONE
        return
    from nnrt.parallel.launch import joined

    unasked = NnrtError(
        f"this is one of {count} processes that a launcher started, and it was not given --mpi; "
        "add --mpi to make them work together"
    )

    def report(cause: str) -> None:
        click.echo("Error: " + "\n".join(map(printable, cause.split("\n"))), errors)

    with ExitStack() as stack:
        try:
            communicator = stack.enter_context(joined(split, sync_batch_norm, count, report))
        except NnrtError as error:
            if _from_launcher(_PLACES):  # the first on each machine speaks for it
                raise SystemExit(1) from error
            raise (error if mpi else unasked) from None
        if not mpi:
            raise unasked
        communicator.require_same("release of nnrt", __version__)
        communicator.require_same("command", click.get_current_context().info_name)
        yield communicator


def _from_launcher(names: tuple[str, ...]) -> int:
    return next((int(text) for n in names if (text := os.environ.get(n, "")).isdecimal()), 0)
