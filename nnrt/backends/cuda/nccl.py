"""Collectives between GPUs. They are put on streams, so a step stays one CUDA graph."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from nnrt.backends.cuda import libraries
from nnrt.backends.cuda.calls import Call
from nnrt.backends.cuda.device import Action, Block, Device
from nnrt.base.errors import NnrtError
from nnrt.compiler.memory import Buffer, View, row_major, strides_of
from nnrt.graph.collectives import (
    AllGather,
    AllReduce,
    Begin,
    Exchange,
    Finish,
    InTurn,
    ReduceScatter,
    Turn,
)
from nnrt.graph.core import Graph, Node
from nnrt.graph.views import contiguous

Sums = dict[Buffer, tuple[Block, Any]]  # by ticket: where the sum is, and the event of its end


def densify_messages(graph: Graph) -> Graph:
    """NCCL knows no strides."""
    if not any(isinstance(node.op, Turn) for node in graph.nodes):
        return graph
    new = {value: value for value in graph.inputs}
    for node in graph.nodes:
        operands = [new[value] for value in node.inputs]
        if isinstance(node.op, Turn):
            x = operands[1]
            axes = zip(x.shape, strides_of(x), row_major(x.shape), strict=True)
            operands[1] = x if all(n == 1 or a == b for n, a, b in axes) else contiguous(x)
        new.update(zip(node.outputs, node.copy(operands), strict=True))
    return Graph(graph.inputs, (new[value] for value in graph.outputs))


class Nccl:
    """One process's end of a communicator. Making it waits for all the others."""

    def __init__(self, device: Device, size: int, rank: int, name: bytes) -> None:
        self._device, self._nccl = device, libraries.cupy_nccl()
        with device, self._refusing():
            self._comm = self._nccl.NcclCommunicator(size, name, rank)
            self._side = device.side_stream()

    def action(self, call: Call, addresses: Sequence[int], sums: Sums) -> Action:
        """Tokens and tickets only order the steps, so they are left unwritten."""
        (_, x, _, y), (_, source, _, target) = call.views, addresses
        assert isinstance(call.work, Node)
        device, op = self._device, call.work.op
        if isinstance(op, Finish):
            block, done = sums[x.buffer]
            return self._in_order(
                partial(device.wait_for, done), partial(device.copy, target, block.ptr, _bytes(y))
            )
        if isinstance(op, Begin):
            # The arena may give the input's place to something else while the sum goes on.
            block, ready, done = device.allocate(_bytes(x)), device.event(), device.event()
            sums[y.buffer] = block, done
            return self._in_order(
                partial(device.copy, block.ptr, source, _bytes(x)),
                partial(device.mark, ready),
                partial(self._side.wait_event, ready),
                self._reduction("sum", x, block.ptr, block.ptr, self._side.ptr),
                partial(done.record, self._side),
            )
        assert isinstance(op, InTurn)
        calls = list(self._calls(op, x, source, target))
        return self._in_order(self._nccl.groupStart, *calls, self._nccl.groupEnd)

    def _calls(self, turn: InTurn, x: View, source: int, target: int) -> Iterator[Action]:
        comm, stream, byte = self._comm, self._device.stream_handle, self._nccl.NCCL_UINT8
        row = _bytes(x) // x.shape[0] if x.shape else 0
        match turn.op:
            case AllReduce(kind=kind):
                yield self._reduction(kind, x, source, target, stream)
            case AllGather(rows=rows) if len(set(rows)) == 1:
                yield partial(comm.allGather, source, target, _bytes(x), byte, stream)
            case AllGather(rows=rows):
                for root, at, size in _pieces(list(enumerate(rows)), target, row):
                    yield partial(comm.broadcast, source, at, size, byte, root, stream)
            case ReduceScatter(rows=rows):
                assert len(set(rows)) == 1, "all processes have batches of one size"
                how = _cells(x) // len(rows), self._type(x), self._nccl.NCCL_SUM
                yield partial(comm.reduceScatter, source, target, *how, stream)
            case Exchange(sends=sends, receives=receives):
                for other, at, size in _pieces(sends, source, row):
                    yield partial(comm.send, at, size, byte, other, stream)
                for other, at, size in _pieces(receives, target, row):
                    yield partial(comm.recv, at, size, byte, other, stream)

    def _reduction(self, kind: str, x: View, source: int, target: int, stream: int) -> Action:
        how = _cells(x), self._type(x), getattr(self._nccl, f"NCCL_{kind.upper()}")
        return partial(self._comm.allReduce, source, target, *how, stream)

    def _type(self, x: View) -> int:
        return int(getattr(self._nccl, f"NCCL_{x.buffer.dtype.name.upper()}"))

    def _in_order(self, *calls: Callable[[], object]) -> Action:
        def action() -> None:
            with self._refusing():
                for call in calls:
                    call()

        return action

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except self._nccl.NcclError as error:
            raise NnrtError(
                f"NCCL failed: {error}. NCCL_DEBUG=WARN shows why, and NNRT_NCCL=0 does without it"
            ) from error


def _cells(x: View) -> int:
    return math.prod(x.shape)


def _bytes(x: View) -> int:
    return _cells(x) * x.buffer.dtype.itemsize


def _pieces(
    transfers: Sequence[tuple[int, int]], address: int, row: int
) -> Iterator[tuple[int, int, int]]:
    """The process, the address and the bytes of each run of rows."""
    for other, rows in transfers:
        yield other, address, rows * row
        address += rows * row
