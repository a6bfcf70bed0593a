"""One GPU and its stream. Every call into CuPy is in this file, but for those in `nccl`."""

import gc
import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

import numpy as np

from nnrt.backends.cuda import libraries
from nnrt.base import cache
from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, require

Action = Callable[[], None]

_OUT_OF_MEMORY, _OLD_DRIVER, _NO_DEVICE = 2, 35, 100
_MAKE_ROOM = "use a smaller batch size, or end other programs on this GPU"
# Fused multiply-add would let two kernels round one value differently, and the gradient of a
# maximum finds its place by comparing the two.
_OPTIONS = ("--fmad=false",)
_PRELUDE = """\
static __device__ __forceinline__ float from_half(unsigned short x) {
  float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
static __device__ __forceinline__ unsigned short to_half(float x) {
  unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
"""


class Block(Protocol):
    """Device memory, which is given back once the last reference has gone."""

    ptr: int


def compile_cubin(source: str, architecture: str) -> bytes:
    """Machine code, not PTX, because NVRTC may be newer than the driver. It needs no device."""
    nvrtc = libraries.cupy_cuda().nvrtc
    source, options = _PRELUDE + source, [f"-arch=sm_{architecture}", *_OPTIONS]
    key = hashlib.sha256(repr((source, options, nvrtc.getVersion())).encode()).hexdigest()
    if (cubin := cache.fetch(key)) is None:
        program = nvrtc.createProgram(source, "kernels.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
            cubin = nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the last byte
        except nvrtc.NVRTCError as error:
            log = nvrtc.getProgramLog(program)
            raise NnrtError(f"NVRTC cannot compile for sm_{architecture}: {log}") from error
        finally:
            nvrtc.destroyProgram(program)
        cache.keep(key, cubin)
    return cubin


class Device:
    """Call its methods, and the actions that they return, only inside `active`."""

    def __init__(self, index: int) -> None:
        require(
            libraries.has_driver(),
            "no NVIDIA driver was found; install one (in a container, pass the GPU in), "
            f"and then, {libraries.INSTALL}",
        )
        self._cuda = cuda = libraries.cupy_cuda()
        self.index, self._lock = index, threading.RLock()
        self.count = count = self._count()
        require(index < count, f"there is no device {index}; the devices are 0 to {count - 1}")
        self._device = cuda.Device(index)
        with self._refusing(), self._device:
            self._stream = cuda.Stream(non_blocking=True)
            self._pool = cuda.MemoryPool()
            self._architecture = self._device.compute_capability
            self.name: str = cuda.runtime.getDeviceProperties(index)["name"].decode()
            self.bus: str = self._device.pci_bus_id  # unlike the index, the same in every process
        self.stream_handle: int = self._stream.ptr
        try:
            known = cuda.nvrtc.getSupportedArchs()
        except (RuntimeError, OSError) as error:
            raise NnrtError(f"NVRTC cannot be loaded; {libraries.INSTALL}") from error
        require(
            int(self._architecture) in known,
            f"this CUDA cannot compile for the {self.name} (sm_{self._architecture}); install "
            + ("the cuda12 extra" if int(self._architecture) < min(known) else "a newer CUDA")
            + " in its place",
        )

    def _count(self) -> int:
        runtime = self._cuda.runtime
        try:
            return int(runtime.getDeviceCount())
        except runtime.CUDARuntimeError as error:
            causes = {
                _NO_DEVICE: "the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
                _OLD_DRIVER: "the NVIDIA driver is older than this CuPy needs; "
                f"update the driver, or {libraries.INSTALL}",
            }
            raise NnrtError(causes.get(error.status, f"CUDA cannot start: {error}")) from error

    @contextmanager
    def active(self) -> Iterator[None]:
        """One thread at a time has the stream."""
        with self._lock, self._refusing(), self._device, self._stream:
            yield

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (self._cuda.runtime.CUDARuntimeError, self._cuda.driver.CUDADriverError) as error:
            if error.status == _OUT_OF_MEMORY:
                raise NnrtError(f"GPU {self.index} is out of memory; {_MAKE_ROOM}") from error
            raise NnrtError(f"GPU {self.index} failed: {error}") from error

    def allocate(self, size: int) -> Block:
        """The pool only puts off freeing, which waits for the device, until no capture is on.

        Memory that it kept would be lost to the libraries, modules and graphs, which use no pool.
        """
        self._pool.free_all_blocks()
        try:
            block: Block = self._pool.malloc(max(size, 1))
        except self._cuda.memory.OutOfMemoryError as error:
            free, total = self._cuda.runtime.memGetInfo()
            raise NnrtError(
                f"GPU {self.index} is out of memory: {size / 2**20:,.0f} MiB more are needed, and "
                f"{free / 2**20:,.0f} of {total / 2**20:,.0f} MiB are free; {_MAKE_ROOM}"
            ) from error
        return block

    def pinned(self, size: int) -> Array:
        """Host bytes that the device can copy without staging."""
        return np.frombuffer(self._cuda.alloc_pinned_memory(max(size, 1)), np.uint8, size)

    def upload(self, address: int, array: Array) -> None:
        """`array` must not change until the next `synchronize`."""
        self._copy(address, array.ctypes.data, array, self._cuda.runtime.memcpyHostToDevice)

    def download(self, array: Array, address: int) -> None:
        """`array` is ready after the next `synchronize`."""
        self._copy(array.ctypes.data, address, array, self._cuda.runtime.memcpyDeviceToHost)

    def _copy(self, target: int, source: int, array: Array, direction: int) -> None:
        assert array.flags.c_contiguous
        if size := array.nbytes:
            self._cuda.runtime.memcpyAsync(target, source, size, direction, self.stream_handle)

    def copy(self, target: int, source: int, size: int) -> None:
        """Within the device."""
        runtime = self._cuda.runtime
        runtime.memcpyAsync(target, source, size, runtime.memcpyDeviceToDevice, self.stream_handle)

    def side_stream(self) -> Any:
        return self._cuda.Stream(non_blocking=True)

    def event(self) -> Any:
        return self._cuda.Event(disable_timing=True)

    def mark(self, event: Any) -> None:
        event.record(self._stream)

    def wait_for(self, event: Any) -> None:
        """Make the stream wait, not the host."""
        self._stream.wait_event(event)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def load(self, sources: dict[str, str]) -> dict[str, Any]:
        """Kernels by name. Each keeps its module alive."""
        if not sources:
            return {}
        module = self._cuda.Module()
        module.load(compile_cubin("".join(sources.values()), self._architecture))
        return {name: module.get_function(name) for name in sources}

    def launcher(self, kernel: Any, grid: int, block: int, addresses: Sequence[int]) -> Action:
        """CuPy passes a Python `int` as 64 bits."""
        return partial(kernel, (grid,), (block,), tuple(map(int, addresses)), stream=self._stream)

    def capture(self, actions: Sequence[Action]) -> Action:
        """Record `actions` as one CUDA graph, without running them."""
        collecting = gc.isenabled()
        gc.disable()  # unloading a dead program's module would wait for the device
        try:
            self._stream.begin_capture()
            try:
                for action in actions:
                    action()
            except BaseException:
                with suppress(self._cuda.runtime.CUDARuntimeError):
                    self._stream.end_capture()
                raise
            return partial(self._stream.end_capture().launch, self._stream)
        finally:
            if collecting:
                gc.enable()
