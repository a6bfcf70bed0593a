"""The processor that kernels are generated for."""

import functools
from dataclasses import dataclass

SCRATCH_BYTES = 2**21  # that each thread has to itself


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @functools.cached_property
    def lanes(self) -> int:
        """float32 elements in a vector register."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx" in features else 4

    @property
    def registers(self) -> int:
        return 32 if self.lanes == 16 or self.is_arm else 16

    @property
    def cache_bytes(self) -> int:
        """The second-level cache that one core can count on."""
        return 2**20 if self.lanes == 16 else 2**19


@functools.cache
def host_target() -> Target:
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
