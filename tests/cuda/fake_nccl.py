"""A stand-in for `cupy.cuda.nccl`, which sends by MPI when a stream gets to the call.

`test_nccl_on_stand_in.py` compares its signatures and constants with CuPy's.
"""

# ruff: noqa: N802, N803

import sys

import fake_cupy
import numpy as np

NCCL_UINT8, NCCL_INT32, NCCL_FLOAT32 = 1, 2, 7
NCCL_SUM, NCCL_MAX, NCCL_MIN = 0, 2, 3
_TYPES = {NCCL_UINT8: np.uint8, NCCL_INT32: np.int32, NCCL_FLOAT32: np.float32}

available = True
_group = None  # the calls since `groupStart`, with their streams


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return np.random.default_rng().bytes(128)


def groupStart():
    global _group
    _group = []


def groupEnd():
    """Sends and receives complete only together."""
    global _group
    calls, _group = _group, None
    (stream,) = {stream for stream, _ in calls}

    def work():
        for request in [start() for _, start in calls]:
            request.Wait()

    fake_cupy.enqueue(stream, work)


def _array(address, count, datatype):
    return fake_cupy.device_array(address, (count,), (1,), _TYPES[datatype])


class NcclCommunicator:
    def __init__(self, ndev, commId, rank, config=None):
        self._mpi = mpi = sys.modules["mpi4py.MPI"]
        self._comm = mpi.COMM_WORLD.Dup()
        ids, devices = zip(*self._comm.allgather((commId, fake_cupy.current())), strict=True)
        assert (ndev, rank) == (self._comm.size, self._comm.rank) and len(set(ids)) == 1
        assert len(set(devices)) == ndev, "NCCL refuses two ranks on one GPU"
        self._operations = {NCCL_SUM: mpi.SUM, NCCL_MAX: mpi.MAX, NCCL_MIN: mpi.MIN}

    def _put(self, name, stream, start):
        fake_cupy.counts[name] += 1
        if _group is None:
            assert name not in ("send", "recv"), "outside a group, two sends wait for each other"
            fake_cupy.enqueue(stream, lambda: start().Wait())
        else:
            _group.append((stream, start))

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        x, y = _array(sendbuf, count, datatype), _array(recvbuf, count, datatype)
        x = self._mpi.IN_PLACE if sendbuf == recvbuf else x
        self._put("allReduce", stream, lambda: self._comm.Iallreduce(x, y, self._operations[op]))

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        x, y = _array(sendbuf, count, datatype), _array(recvbuf, count * self._comm.size, datatype)
        self._put("allGather", stream, lambda: self._comm.Iallgather(x, y))

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        x = _array(sendbuf, recvcount * self._comm.size, datatype)
        y, how = _array(recvbuf, recvcount, datatype), self._operations[op]
        self._put("reduceScatter", stream, lambda: self._comm.Ireduce_scatter_block(x, y, how))

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        def start():
            y = _array(recvbuff, count, datatype)
            if root == self._comm.rank:
                y[...] = _array(sendbuff, count, datatype)
            return self._comm.Ibcast(y, root)

        self._put("broadcast", stream, start)

    def send(self, sendbuf, count, datatype, peer, stream):
        self._put("send", stream, lambda: self._comm.Isend(_array(sendbuf, count, datatype), peer))

    def recv(self, recvbuf, count, datatype, peer, stream):
        self._put("recv", stream, lambda: self._comm.Irecv(_array(recvbuf, count, datatype), peer))
