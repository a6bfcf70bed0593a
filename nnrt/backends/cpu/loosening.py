"""Kernels whose speed hardly matters take even their fixed sizes as arguments.

Most layers then share the few kernels that pack their weights and fill their margins.
"""

import itertools
import math
from dataclasses import replace

from nnrt.backends.cpu.map_kernel import coalesced
from nnrt.compiler.kernels import MapKernel
from nnrt.graph.sizes import NoAssumptions, is_symbolic

_LARGEST_KEPT = 32  # of an axis that vectors may run along, such as the width of a panel
_MULTIPLES = (16, 8, 1)  # which spare the code for a short last vector
_TYPICAL = 256


def is_plain_map(kernel: MapKernel) -> bool:
    return not (kernel.reductions or any(store.accumulate for store in kernel.body.stores))


def loosened(kernel: MapKernel) -> tuple[MapKernel, dict[str, int]]:
    """With symbols for most sizes and strides, and what those stand for."""
    owner, meanings = NoAssumptions(), dict[str, int]()

    def word(size: int, multiple: int = 1) -> int:
        meanings[name := f"w{len(meanings)}"] = size // multiple
        return multiple * owner.symbol(name, _TYPICAL // multiple, -math.inf)

    def length(axis: int, size: int) -> int:
        if all(access.strides[axis] != 1 for access in kernel.accesses()):
            return word(size)
        if not is_symbolic(size) and size <= _LARGEST_KEPT:
            return size
        return word(size, next(n for n in _MULTIPLES if size % n == 0))

    kernel = coalesced(kernel)
    shape = tuple(itertools.starmap(length, enumerate(kernel.shape)))
    body = kernel.body.restrided(lambda steps: tuple(n if n in (0, 1) else word(n) for n in steps))
    return replace(kernel, shape=shape, body=body), meanings
