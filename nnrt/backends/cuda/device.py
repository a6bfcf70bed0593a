"""One GPU and its stream. Every call into CuPy is in this file, but for those in `nccl`."""

import gc
import hashlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import numpy as np

from nnrt.backends.cuda import libraries
from nnrt.backends.cuda.preludes import HELPERS, INTRINSICS
from nnrt.backends.cuda.printing import Code
from nnrt.base import cache
from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, require

Action = Callable[[], None]
Kernels = dict[str, Any]  # those that one program has loaded, by name

_OUT_OF_MEMORY, _OLD_DRIVER, _NO_DEVICE = 2, 35, 100
_MAKE_ROOM = "use a smaller batch size, or end other programs on this GPU"
# Fused multiply-add would let two kernels round one value differently, and the gradient of a
# maximum finds its place by comparing the two.
_OPTIONS = ("--fmad=false",)
_SHORT_CALL, _REPEATS = 1e-4, 8  # a call of fewer seconds is timed so many times in a row
_TIMINGS = 2  # another program on the GPU may spoil one


class Block(Protocol):
    """Device memory, which is given back once the last reference has gone."""

    ptr: int


def compile_cubin(source: str, architecture: str) -> bytes:
    """Machine code, not PTX, because NVRTC may be newer than the driver. It needs no device."""
    nvrtc = libraries.cupy_cuda().nvrtc
    source, options = INTRINSICS + HELPERS + source, [f"-arch=sm_{architecture}", *_OPTIONS]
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
    """Call its methods, and the actions that they return, only inside `with device:`.

    One thread at a time is inside.
    """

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
        self._device, self._outer_contexts = cuda.Device(index), list[int]()
        with self:
            self._stream = cuda.Stream(non_blocking=True)
            self._pool, self._clocks = cuda.MemoryPool(), (cuda.Event(), cuda.Event())
            self._architecture = self._device.compute_capability
            self.name: str = cuda.runtime.getDeviceProperties(index)["name"].decode()
            self.bus: str = self._device.pci_bus_id  # unlike the index, the same in every process
        self.stream_handle: int = self._stream.ptr
        try:
            known = cuda.nvrtc.getSupportedArchs()
        except (RuntimeError, OSError) as error:
            raise NnrtError(f"NVRTC cannot be loaded; {libraries.INSTALL}") from error
        libraries.require_cupys_cuda("NVRTC", cuda.nvrtc.getVersion()[0])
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

    def __enter__(self) -> None:
        self._lock.acquire()
        self._outer_contexts.append(0)
        try:
            self._outer_contexts[-1] = self._cuda.driver.ctxGetCurrent()
            self._cuda.runtime.setDevice(self.index)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """CuPy would go back to device 0, and so open a context there that nothing uses."""
        try:
            if outer := self._outer_contexts.pop():
                self._cuda.driver.ctxSetCurrent(outer)
        finally:
            self._lock.release()
        self._refuse(error)

    def _refuse(self, error: BaseException | None) -> None:
        """Raise a refusal in place of one of CUDA's errors."""
        cuda = self._cuda
        if isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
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

    def fill(self, address: int, byte: int, size: int) -> None:
        self._cuda.runtime.memsetAsync(address, byte, size, self.stream_handle)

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

    def load(self, kernels: Kernels, sources: Mapping[str, str]) -> None:
        """Add the missing ones. Each has its own module, so that the cache serves every model."""
        missing = {name: text for name, text in sources.items() if name not in kernels}
        compile_one = partial(compile_cubin, architecture=self._architecture)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            cubins = list(pool.map(compile_one, missing.values()))
        for name, cubin in zip(missing, cubins, strict=True):
            module = self._cuda.Module()
            module.load(cubin)
            kernels[name] = module.get_function(name)

    def launcher(
        self, kernels: Kernels, code: Code, addresses: Sequence[int], stream: Any = None
    ) -> Action:
        """CuPy passes a Python `int` as 64 bits."""
        function, given = kernels[code.name], tuple(map(int, [*addresses, *code.sizes]))
        return partial(function, (code.grid,), (code.block,), given, stream=stream or self._stream)

    def recorded(self, actions: Sequence[Action]) -> Action:
        """All of `actions` as one CUDA graph, unless graphs are switched off. None runs yet."""
        if os.environ.get("NNRT_CUDA_GRAPHS") == "0":
            return partial(run_all, actions)
        collecting = gc.isenabled()
        gc.disable()  # unloading a dead program's module would wait for the device
        try:
            self._stream.begin_capture()
            try:
                run_all(actions)
            except BaseException:
                with suppress(self._cuda.runtime.CUDARuntimeError):
                    self._stream.end_capture()
                raise
            return partial(self._stream.end_capture().launch, self._stream)
        finally:
            if collecting:
                gc.enable()

    def seconds(self, actions: Sequence[Action]) -> float:
        """How long `actions` take when a step replays them. They run many times."""
        with self:  # so that a capture that fails is a refusal
            run_all(actions)  # a library loads its code in the first call
            repeats = _REPEATS if self.clocked(partial(run_all, actions)) < _SHORT_CALL else 1
            replay = self.recorded([*actions] * repeats)
            return min(self._clocked_when_busy(replay) for _ in range(_TIMINGS)) / repeats

    def _clocked_when_busy(self, action: Action) -> float:
        """A first run occupies the device while the host queues the one that counts."""
        action()
        return self.clocked(action)

    def clocked(self, action: Action) -> float:
        """The seconds that the device spends on one run."""
        start, stop = self._clocks
        self.mark(start)
        action()
        self.mark(stop)
        self.synchronize()
        return float(self._cuda.get_elapsed_time(start, stop)) / 1000


def run_all(actions: Sequence[Action]) -> None:
    for action in actions:
        action()
