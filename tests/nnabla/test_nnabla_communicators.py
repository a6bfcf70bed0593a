import sys
from pathlib import Path

import pytest
from parallel.launching import finish, needs_mpi, start

import nnrt.nnabla as nn
from nnrt import NnrtError
from nnrt.nnabla.communicators import MultiProcessCommunicator
from nnrt.nnabla.utils.communicator_util import create_communicator

PROGRAM = Path(__file__).with_name("two_processes.py")


@pytest.mark.slow
@needs_mpi
def test_two_processes_work_together():
    output = finish(job := start("-n", 2, sys.executable, PROGRAM))
    assert (job.returncode, output.count("agrees")) == (0, 2), output


@needs_mpi
def test_an_error_in_one_process_ends_all():
    output = finish(job := start("-n", 2, sys.executable, PROGRAM, "fail"), 60)
    assert job.returncode != 0
    assert "the second gives up" in output


def test_one_process_needs_no_mpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    comm = MultiProcessCommunicator(nn.get_current_context())
    with pytest.raises(NnrtError, match="`init` first"):
        comm.barrier()
    comm.init()
    x, y = nn.NdArray.from_numpy_array([1.0, 2.0]), nn.NdArray(2)
    comm.all_reduce(x, division=True)
    comm.all_gather(x, [y])
    assert (comm.rank, comm.size, y.data.tolist(), create_communicator()) == (0, 1, [1, 2], None)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda comm, x: comm.bcast(x.data, 1), "rank from 0 to 0"),
        (lambda comm, x: comm.all_reduce(x.data, group="node"), "no group 'node'"),
        (lambda comm, x: comm.all_reduce([x]), "takes NdArrays"),
        (lambda comm, x: comm.all_gather(x.data, [x.data] * 2), "one for each process"),
        (lambda comm, x: comm.new_group(("pair", [0, 0])), "different ranks"),
    ],
)
def test_misuse_is_refused(misuse, message):
    (comm := MultiProcessCommunicator()).init()
    with pytest.raises(NnrtError, match=message):
        misuse(comm, nn.Variable((2,)))
