"""Joining the processes that a launcher has started, and leaving them."""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from nnrt.base import RELEASE
from nnrt.base.errors import NnrtError, import_extra, require, require_one_of
from nnrt.training.communicator import ALONE, Communicator

if TYPE_CHECKING:
    from mpi4py import MPI

    from nnrt.parallel.communicator import Split

# What the launchers of MPICH and its relatives, and of Open MPI, tell each process.
_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
# srun sets this for each task. SLURM_NTASKS would not do, as a batch script has it too.
_SLURM_COUNT = "SLURM_STEP_NUM_TASKS"
_PLACES = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID", "PMI_RANK")
_SECONDS_OF_SILENCE, _MOST_SECONDS = "30", 10**6


@contextmanager
def processes(
    mpi: bool = True,
    *,
    split: "Split" = "data",
    sync_batch_norm: bool = False,
    report: Callable[[str], None] = logging.error,
) -> Iterator[Communicator]:
    """Join the processes of an mpiexec, for `train` or `infer`. A program can do this once.

    Only the first process's output is shown. Whatever the block raises, but for `SystemExit`, is
    passed to `report` in one process, and ends them all with status 1. With `mpi=False` this one
    works alone, unless a launcher started several, which is refused.
    """
    require_one_of(("data", "classes", "space"), split=split)
    count = launched_count()
    if not mpi and count <= 1:
        yield ALONE
        return
    apart = "" if _from_launcher(_COUNTS) else f", or unset {_SLURM_COUNT} if each has its own work"
    unasked = NnrtError(
        f"this is one of {count} processes that a launcher started, and it was not given "
        f"`mpi=True`; add `mpi=True` to make them work together{apart}"
    )
    with ExitStack() as stack:
        try:  # those that lack `mpi` join too, so that all can end with one message
            communicator = stack.enter_context(_joined(split, sync_batch_norm, report))
        except NnrtError as error:
            if _from_launcher(_PLACES):  # the first on each machine speaks for it
                raise SystemExit(1) from error
            raise (error if mpi else unasked) from None
        if not mpi:
            raise unasked
        communicator.require_same("release of nnrt", RELEASE)
        communicator.require_same("`split`", split)
        communicator.require_same("`sync_batch_norm`", sync_batch_norm)
        yield communicator


def launched_count() -> int:
    """The processes that a launcher speaks of, or 0."""
    is_terminal = "SLURM_PTY_PORT" in os.environ  # the shell of `srun --pty` runs commands alone
    return _from_launcher(_COUNTS if is_terminal else (*_COUNTS, _SLURM_COUNT))


def join_world() -> "MPI.Intracomm":
    _start_mpi(2 * _patience())
    from mpi4py import MPI

    world, library = MPI.COMM_WORLD, MPI.get_vendor()[0]
    launched, tasks = _from_launcher(_COUNTS), _from_launcher((_SLURM_COUNT,))
    require(
        world.size > 1 or launched or tasks <= 1,
        f"srun started {tasks} tasks, but {library} joins none of them; "
        "give srun the option --mpi=pmi2 for MPICH, or --mpi=pmix for Open MPI",
    )
    require(
        world.size > 1 or launched <= 1,
        f"mpiexec started {launched} processes, but {library} joins none of them; "
        "use the mpiexec of the MPI library that mpi4py loads",
    )
    return world


def _from_launcher(names: tuple[str, ...]) -> int:
    return next((int(text) for n in names if (text := os.environ.get(n, "")).isdecimal()), 0)


@contextmanager
def _joined(
    split: "Split", sync_batch_norm: bool, report: Callable[[str], None]
) -> Iterator[Communicator]:
    world, patience = join_world(), _patience()
    from mpi4py import MPI

    from nnrt.parallel.communicator import MpiCommunicator
    from nnrt.parallel.group import MpiGroup
    from nnrt.parallel.watch import OtherProcessFailed, Watch

    library = MPI.get_vendor()[0]
    if world.size == 1:
        yield ALONE
        return
    require(
        MPI.Query_thread() == MPI.THREAD_MULTIPLE,
        f"this build of {library} lacks MPI_THREAD_MULTIPLE; pip install mpich gives one with it",
    )
    watch, ending = Watch(world, patience, report), None
    try:
        group = MpiGroup(world.Dup(), watch.check)
        with ExitStack() as stack:
            if world.rank:
                nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
                stack.enter_context(redirect_stdout(nowhere))
                stack.enter_context(redirect_stderr(nowhere))
            try:
                yield MpiCommunicator(group, split, sync_batch_norm)
            except SystemExit as error:
                ending = error
        sys.stdout.flush()
        group.barrier()
    except (NnrtError, OtherProcessFailed) as error:
        watch.fail(str(error))
    except MemoryError as error:
        watch.fail(f"out of memory. {error}")
    except KeyboardInterrupt:
        watch.fail("interrupted")
    except BaseException:
        watch.fail(traceback.format_exc().rstrip())
    watch.close()
    MPI.Finalize()
    if ending:
        raise ending


def _patience() -> int:
    text = os.environ.get("NNRT_MPI_TIMEOUT", _SECONDS_OF_SILENCE)
    require(
        text.isdecimal() and 0 < int(text) <= _MOST_SECONDS,
        f"NNRT_MPI_TIMEOUT: expected whole seconds from 1 to {_MOST_SECONDS}, found {text!r}",
    )
    return int(text)


def _start_mpi(seconds: int) -> None:
    """MPI waits for ever for a process that has ended before joining. Only a signal ends that."""
    alarm = getattr(signal, "alarm", lambda seconds: 0)
    alarm(seconds)
    try:
        import_extra("mpi4py.MPI", "mpi")
    except RuntimeError as error:
        raise NnrtError(
            "mpi4py finds no MPI library; install the system's, or run pip install mpich"
        ) from error
    finally:
        alarm(0)
