"""A program that prints "exact" if AMX works for the target that its arguments name."""

import sys

import numpy as np

from nnrt.backends.cpu.amx import TILE, AmxProduct
from nnrt.backends.cpu.dots import INT8, UINT8, Vnni
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cpu.target import Target, request_amx
from nnrt.compiler.program import Computation
from nnrt.graph.core import placeholder


def is_exact(rows: int, steps: int, target: Target) -> bool:
    op, random = AmxProduct(0, 1, 2 * TILE, TILE, dot=Vnni()), np.random.default_rng(0)
    arrays = [
        random.integers(0, 256, (rows, 4 * steps), UINT8),
        random.integers(-128, 128, (1, 2, steps, 4 * TILE), INT8),
    ]
    feeds = [placeholder(x.shape, x.dtype) for x in arrays]
    program = CpuBackend(2, target).compile(Computation(feeds, [op(*feeds)]))
    return np.array_equal(program.run(arrays), op.run(arrays))


if __name__ == "__main__":
    # The first fills the registers. The second does not, and has tiles of two heights.
    shapes = (8 * TILE, 64), (45, 20)
    if request_amx() and all(is_exact(*shape, Target(*sys.argv[1:])) for shape in shapes):
        print("exact")
