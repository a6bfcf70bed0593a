"""A stand-in for the part of `cupy.cuda` that nnrt calls, on host memory.

It is strict where a GPU is: work waits until the stream is synchronized, new memory holds NaNs,
only live device addresses are accepted, and a capture allows no copy, wait or allocation.
`test_bindings.py` compares every signature here with CuPy's.
"""

import bisect
import ctypes
import mmap
import threading
import weakref
from collections import Counter
from types import SimpleNamespace

import host_kernels
import numpy as np

from nnrt.base.arrays import CACHE_LINE, round_up

ELEMENT_BYTES = {"double": 8, "long": 8, "float": 4, "int": 4, "short": 2}
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
MODULE_BYTES = 2**20  # that must be free, outside any pool
CAPTURE_INVALIDATED = 901


def random_time(kind):
    """So that every option and engine gets chosen now and then."""
    return machine.random.uniform(1, 2)


machine = SimpleNamespace(
    devices=1,
    status=0,
    bytes=2**33,
    architectures=(80, 90),
    versions={"CuPy": 13, "NVRTC": 13, "cuBLAS": 13, "cuDNN": 13},  # of CUDA
    contexts=set(),  # the devices on which one has been opened
    capturing=False,
    spoilt=False,  # whether the capture has met a call that cannot be captured
    clock=0,  # in milliseconds
    time_of=random_time,  # a "kernel", or a "plain" or "fused" call of a library
    random=np.random.default_rng(0),
    relu_passes_nan=False,
    fence=None,  # or the "start" or "end" of new memory, past which any access ends the process
    is_capturable=lambda engine: True,
)
thread = threading.local()
counts = Counter()
_streams, _starts, _sizes, _pinned = {}, [], {}, weakref.WeakValueDictionary()
_pools, _unbuilt, _libc = weakref.WeakSet(), [], ctypes.CDLL(None)


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        RuntimeError.__init__(self, f"status {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    __init__ = CUDARuntimeError.__init__


class NVRTCError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


def require_device_memory(address, size=1):
    at = bisect.bisect(_starts, address) - 1
    inside = at >= 0 and address + size <= _starts[at] + _sizes[_starts[at]]
    assert inside, "not inside live device memory"


def device_array(address, shape, strides, dtype):
    """`strides` count elements."""
    size = np.dtype(dtype).itemsize
    reach = size * (1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)))
    require_device_memory(address, reach)
    memory = (ctypes.c_char * reach).from_address(address)
    return np.ndarray(shape, dtype, memory, 0, [step * size for step in strides])


def current():
    """The device of this thread's context."""
    return getattr(thread, "device", None)


def set_device(device):
    """Since CUDA 12, this opens a context."""
    machine.contexts.add(device)
    thread.device = device


def enqueue(handle, work, kind=None):
    stream = _streams[handle]
    assert current() == stream.device, "the stream's device is not the current one"
    stream.queue.append(work)
    if kind:
        stream.queue.append(
            lambda: setattr(machine, "clock", machine.clock + machine.time_of(kind))
        )


class Device:
    compute_capability = "90"

    def __init__(self, device=None):
        self.id, self._before, self.pci_bus_id = device, [], f"0000:0{device}:00.0"

    def __enter__(self):
        self._before.append(current() or 0)
        set_device(self.id)

    def __exit__(self, *args):
        set_device(self._before.pop())


class Stream:
    def __init__(self, null=False, non_blocking=False):
        assert non_blocking
        # Above 32 bits, so that a handle that has been cut short is not found.
        self.ptr, self.device, self.queue = 2**40 + len(_streams), current(), []
        self.fork = None  # the stream that this one has branched off from
        _streams[self.ptr] = self

    def synchronize(self):
        assert not machine.capturing, "waiting during a capture"
        queue, self.queue = self.queue, []
        for work in queue:
            work()

    def wait_event(self, event):
        """A second stream's work runs as late as it may: where the first waits for it."""
        other = event.stream
        if other.fork is not self:
            assert event.place == len(other.queue), "the event is stale"
            self.fork = other
            self.queue.append(None)  # work that came before this would not wait
            return
        counts["joins"] += 1
        end = other.queue.index(event) if event in other.queue else -1
        assert end < 0 or other.queue[0] is None, "work that does not wait for its input"
        self.queue += [work for work in other.queue[: end + 1] if callable(work)]
        del other.queue[: end + 1]

    def begin_capture(self, mode=None):
        assert not machine.capturing
        counts["captures"] += 1
        machine.capturing, self._waiting, self.queue = True, self.queue, []

    def end_capture(self):
        assert machine.capturing
        assert not any(s.queue for s in _streams.values() if s.fork is self), "an unjoined stream"
        graph, machine.capturing, self.queue = Graph(self.queue), False, self._waiting
        if machine.spoilt:
            machine.spoilt = False
            raise CUDARuntimeError(CAPTURE_INVALIDATED)
        return graph


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._is_clock = not disable_timing

    def record(self, stream=None):
        if self._is_clock:
            assert not machine.capturing
            self.time = None
            stream.queue.append(lambda: setattr(self, "time", machine.clock))
        self.stream, self.place = stream, len(stream.queue)
        if stream.fork:
            stream.queue.append(self)


def get_elapsed_time(start_event, end_event):
    return end_event.time - start_event.time


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self, stream=None):
        counts["graph launches"] += 1
        for work in self._work:
            enqueue(stream.ptr, work)


class Module:
    def load(self, cubin):
        assert not machine.capturing and cubin.endswith(b"\0")
        if mem_get_info()[0] < MODULE_BYTES:
            raise CUDADriverError(2)
        _unbuilt.append(source := cubin[:-1].decode())
        self._source = source

    def get_function(self, name):
        assert f" {name}(" in self._source
        return Function(name)


class Function:
    def __init__(self, name):
        self._name = name

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        assert type(grid) is type(block) is tuple and len(grid) == len(block) == 1
        assert all(type(address) is int for address in args), "expected addresses and sizes"
        counts["kernel launches"] += not machine.capturing

        if _unbuilt:  # one run of g++ for all of a program's modules
            host_kernels.build("".join(_unbuilt))
            _unbuilt.clear()
        kernel = host_kernels.built[self._name]

        def work():
            for address, kind in zip(args, kernel.parameters, strict=True):
                if kind == host_kernels.SIZE:
                    continue
                require_device_memory(address)
                assert address % ELEMENT_BYTES.get(kind.split()[-1].rstrip("*"), 1) == 0
            kernel(*grid, *block, args)

        enqueue(stream.ptr, work, "kernel")


def _between_fences(size):
    page = mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    block[...] = 0xFF
    for fence in (block[:page], block[-page:]):
        assert _libc.mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page), 0) == 0
    return block[page:-page]


class _Memory:
    GUARD = 512

    def __init__(self, size, pool):
        self._pool = pool
        counts["allocations"] += 1
        if machine.fence:
            self._bytes = _between_fences(room := round_up(size, mmap.PAGESIZE))
            self._start = room - round_up(size, CACHE_LINE) if machine.fence == "end" else 0
        else:
            self._bytes = np.full(size + 2 * self.GUARD, 0xFF, np.uint8)
            self._start = -self._bytes.ctypes.data % 256 + 256
        self.ptr, self._size = self._bytes.ctypes.data + self._start, size
        _sizes[self.ptr] = size
        bisect.insort(_starts, self.ptr)

    def __del__(self):
        _starts.remove(self.ptr)
        self._pool.kept += _sizes.pop(self.ptr)
        guards = self._bytes[: self._start], self._bytes[self._start + self._size :]
        counts["overruns"] += any(guard.tobytes().strip(b"\xff") for guard in guards)


class MemoryPool:
    """What has been freed still counts as used, until the pool lets it go."""

    def __init__(self, allocator=None):
        self.kept = 0
        _pools.add(self)

    def malloc(self, size):
        assert not machine.capturing and current() is not None
        if size > mem_get_info()[0]:
            raise OutOfMemoryError
        return _Memory(size, self)

    def free_all_blocks(self, stream=None):
        assert not machine.capturing and current() is not None
        self.kept = 0


def alloc_pinned_memory(size):
    memory = np.full(size, 0xFF, np.uint8)
    _pinned[memory.ctypes.data] = memory
    return memory


def mem_get_info():
    used = sum(_sizes.copy().values()) + sum(pool.kept for pool in _pools)
    return machine.bytes - used, machine.bytes


def memcpy_async(dst, src, size, kind, stream):
    if kind == DEVICE_TO_DEVICE:
        require_device_memory(dst, size)
        require_device_memory(src, size)
        enqueue(stream, lambda: ctypes.memmove(dst, src, size))
        return
    assert not machine.capturing, "a copy to or from the host during a capture"
    device, host = {HOST_TO_DEVICE: (dst, src), DEVICE_TO_HOST: (src, dst)}[kind]
    require_device_memory(device, size)
    memory = "pinned" if host in _pinned else "pageable"
    counts[f"{memory} bytes {'in' if kind == HOST_TO_DEVICE else 'out'}"] += size
    enqueue(stream, lambda: ctypes.memmove(dst, src, size))


def memset_async(ptr, value, size, stream):
    require_device_memory(ptr, size)
    enqueue(stream, lambda: ctypes.memset(ptr, value, size))


def get_device_count():
    if machine.status:
        raise CUDARuntimeError(machine.status)
    return machine.devices


def _compile(prog, options):
    assert "-arch=sm_90" in options
    counts["compiles"] += 1


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=get_device_count,
    getDeviceProperties=lambda device: {"name": b"Stand-in"},
    memGetInfo=mem_get_info,
    setDevice=set_device,
    runtimeGetVersion=lambda: 1000 * machine.versions["CuPy"],
    memsetAsync=memset_async,
    memcpyAsync=memcpy_async,
    memcpyHostToDevice=HOST_TO_DEVICE,
    memcpyDeviceToHost=DEVICE_TO_HOST,
    memcpyDeviceToDevice=DEVICE_TO_DEVICE,
)
driver = SimpleNamespace(
    CUDADriverError=CUDADriverError,
    ctxGetCurrent=lambda: 0 if current() is None else 1 + current(),
    ctxSetCurrent=lambda ctx: setattr(thread, "device", ctx - 1),
)
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
# A program is its source, and so is its "cubin", which `Module.load` builds for the host.
nvrtc = SimpleNamespace(
    NVRTCError=NVRTCError,
    getVersion=lambda: (machine.versions["NVRTC"], "stand-in"),
    getSupportedArchs=lambda: machine.architectures,
    createProgram=lambda src, name, headers, include_names: src,
    compileProgram=_compile,
    getCUBIN=lambda prog: prog.encode(),
    getProgramLog=lambda prog: "",
    destroyProgram=lambda prog: None,
)
