"""The processor that kernels are generated for."""

import ctypes
import functools
import itertools
import os
import sys
from pathlib import Path
from typing import NamedTuple

import llvmlite

SCRATCH_BYTES = 2**21  # that each thread has to itself
_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU ")
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18  # as x86-64 Linux numbers them


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def identity(self) -> tuple[str, ...]:
        """All that machine code depends on, besides its source."""
        return self.triple, self.cpu, self.features, llvmlite.__version__

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def lanes(self) -> int:
        """float32 elements in a vector register."""
        return _lanes(self.features)

    @property
    def registers(self) -> int:
        return 32 if self.lanes == 16 or self.is_arm else 16

    @property
    def cache_bytes(self) -> int:
        """The second-level cache that one core can count on."""
        return 2**20 if self.lanes == 16 else 2**19

    @property
    def has_spare_adders(self) -> bool:
        """Whether it adds vectors beside its multiply-adds, and has the registers to feed both."""
        return self.cpu.startswith("znver") and self.lanes == 16

    @property
    def follows_long_strides(self) -> bool:
        """Whether it prefetches reads that lie far apart. Skylake takes twice as long over them."""
        return self.cpu.startswith("znver")


@functools.cache
def _lanes(features: str) -> int:
    present = features.split(",")
    return 16 if "+avx512f" in present else 8 if "+avx" in present else 4


@functools.cache
def host_target() -> Target:
    """With AMX only if this process may use it, so that no cached code can need it otherwise."""
    target = _detected_target()
    if target.has("amx-int8") and not request_amx():
        return target._replace(features=target.features.replace("+amx-", "-amx-"))
    return target


def request_amx() -> bool:
    """Linux's permission holds for all threads, and for children until they start a new program.

    It is refused if a thread has a signal stack too small for the registers. Once it is given,
    such stacks are refused instead, so it is not asked for when AMX is switched off.
    """
    if sys.platform != "linux" or "amx" in os.environ.get("NNRT_SKIP_PASSES", ""):
        return False
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return bool(ctypes.CDLL(None).syscall(*arguments) == 0)


def _detected_target() -> Target:
    """Asking LLVM is slow, so its answer is cached where the system tells processors apart."""
    from nnrt.base import cache

    key = cache.key_for("target", llvmlite.__version__, processor := _processor())
    if processor and (entry := cache.fetch(key)):
        return Target(*entry.decode().split("\n"))
    import llvmlite.binding as llvm

    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    # LLVM does not ask Arm about it. Every Arm Mac has it, whether or not NumPy was built for it.
    if "ASIMDDP" in _extensions() or triple.startswith(("arm64-apple", "aarch64-apple")):
        features["dotprod"] = True
    parts = triple, llvm.get_host_cpu_name(), features.flatten()
    cache.keep(key, "\n".join(parts).encode())
    return Target(*parts)


def _processor() -> list[object]:
    """NumPy's view is there too, because under an emulator the system describes the wrong one."""
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8") as file:
            lines = list(itertools.takewhile(str.strip, file))
    except OSError:
        return []
    stable = [line for line in lines if line.startswith(_PROCESSOR_FIELDS)]
    return [*stable, _extensions()] if stable else []


def _extensions() -> list[str]:
    import numpy as np

    listed = np.show_config(mode="dicts")["SIMD Extensions"]
    return [*listed.get("baseline", ()), *listed.get("found", ())]
