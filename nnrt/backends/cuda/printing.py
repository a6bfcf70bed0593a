"""Kernels as CUDA C: one-dimensional launches of whole warps, with no return before a barrier."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.cuda import scalars
from nnrt.backends.kernels import Access, Apply, Expression, Incoming, MapKernel
from nnrt.backends.memory import coalesce, row_major
from nnrt.base.arrays import DType, Shape, ceil_div, round_up
from nnrt.graph.reductions import Reducer
from nnrt.graph.views import permuted

WARP, BLOCK = 32, 256
_SECTOR = 8  # neighbouring floats that one memory transaction brings
_BUSY = 2**17  # threads that fill a large device
_FEWEST_TERMS = 4  # for each thread that shares a reduction
_COMBINE: dict[Reducer, str] = {
    "sum": "{0} + {1}",
    "max": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "min": "{0} < {1} || {0} != {0} ? {0} : {1}",
}


class Code(NamedTuple):
    """A kernel whose arguments are all addresses. Its name is a digest of its text."""

    name: str
    source: str
    grid: int
    block: int


class Writer:
    """Collects the lines of one kernel. Slot `n` is the pointer `p<n>`."""

    def __init__(self, shape: Shape, accesses: Sequence[Access], slots: int) -> None:
        reach = max(
            (sum(n * abs(s) for n, s in zip(shape, a.strides, strict=True)) for a in accesses),
            default=0,
        )
        # Offsets take 64 bits only where they must: such division is slow on a GPU.
        self.index = "int" if max(reach, math.prod(shape)) < 2**30 else "long long"
        self.lines: list[str] = []
        types = {access.slot: scalars.memory_type(access.dtype) for access in accesses}
        self._parameters = ", ".join(f"{types.get(i, 'void')}* p{i}" for i in range(slots))

    def offsets(
        self, counter: str, shape: Shape, axes: Sequence[int], accesses: Iterable[Access]
    ) -> dict[Access, str]:
        """Where each access is when `counter` counts through `axes` in row-major order."""
        accesses = list(accesses)
        sizes, strides = coalesce(
            permuted(shape, axes), [permuted(access.strides, axes) for access in accesses]
        )
        for axis, size in enumerate(sizes):
            position = f"(unsigned {self.index}){counter} / {math.prod(sizes[axis + 1 :])}"
            wrap = f" % {size}" if axis else ""
            self.lines.append(f"{self.index} {counter}{axis} = {position}{wrap};")
        return {
            access: " + ".join(f"{counter}{i} * {s}" for i, s in enumerate(steps) if s) or "0"
            for access, steps in zip(accesses, strides, strict=True)
        }

    def run(self, expression: Expression, offsets: dict[Access, str]) -> None:
        """Term number `i` becomes `t<i>`. Every load comes before the first store."""
        for i, term in enumerate(expression.terms):
            if isinstance(term, Access):
                value = scalars.loaded(f"p{term.slot}[{offsets[term]}]", term.dtype)
            elif isinstance(term, Incoming):
                value = f"total{term.index}"
            elif isinstance(term, Apply):
                value = scalars.expression(term.op, [f"t{j}" for j in term.operands])
            else:
                value = scalars.literal(term.evaluate())
            self.lines.append(f"{scalars.register_type(_dtype(expression, i))} t{i} = {value};")
        for i, access, accumulate in expression.stores:
            cell = f"p{access.slot}[{offsets[access]}]"
            value = scalars.stored(f"t{i}", access.dtype)
            self.lines.append(
                f"atomicAdd(&{cell}, {value});" if accumulate else f"{cell} = {value};"
            )

    def one_thread_each(self, count: int) -> tuple[int, int]:
        """Start a kernel in which `i` counts to `count`. Returns its grid and block."""
        block = min(BLOCK, round_up(count, WARP))
        self.lines += [
            f"{self.index} i = ({self.index})blockIdx.x * {block} + threadIdx.x;",
            f"if (i >= {count}) return;",
        ]
        return ceil_div(count, block), block

    def finish(self, grid: int, block: int) -> Code:
        text = f"({self._parameters}) {{\n" + "\n".join(self.lines) + "\n}\n"
        name = "k" + hashlib.sha256(text.encode()).hexdigest()[:24]
        head = f'extern "C" __global__ void __launch_bounds__({block}) {name}'
        return Code(name, head + text, grid, block)


def _dtype(expression: Expression, index: int) -> DType:
    term = expression.terms[index]
    return term.op.dtype if isinstance(term, Apply) else term.dtype


def map_code(kernel: MapKernel, slots: int) -> Code:
    shape, accesses = kernel.shape, kernel.body.accesses()
    if kernel.reductions:
        return _reduction_code(kernel, slots)
    writer = Writer(shape, accesses, slots)
    launch = writer.one_thread_each(math.prod(shape))
    writer.run(kernel.body, writer.offsets("i", shape, range(len(shape)), accesses))
    return writer.finish(*launch)


def _reduction_code(kernel: MapKernel, slots: int) -> Code:
    """`lanes` threads share each result, and combine their parts in a fixed order."""
    shape, body, epilogue = kernel.shape, kernel.body, kernel.epilogue
    order = _memory_order(kernel)
    kept = [axis for axis in order if axis not in kernel.axes]
    reduced = [axis for axis in order if axis in kernel.axes]
    results, terms = (math.prod(permuted(shape, axes)) for axes in (kept, reduced))
    along_rows = order[-1:] == reduced[-1:]
    lanes = _lanes(results, terms, along_rows)
    block = min(BLOCK, max(WARP, lanes << (results - 1).bit_length()))
    width = block // lanes  # results in a block
    # Neighbouring threads read neighbouring cells.
    lane, column = (f"% {lanes}", f"/ {lanes}") if along_rows else (f"/ {width}", f"% {width}")
    distance = 1 if along_rows else width

    accesses = [*body.accesses(), *epilogue.accesses()]
    writer = Writer(shape, accesses, slots)
    index, lines = writer.index, writer.lines
    lines += [
        f"int lane = threadIdx.x {lane};",
        f"{index} i = ({index})blockIdx.x * {width} + threadIdx.x {column};",
    ]
    outer = writer.offsets("i", shape, kept, accesses)
    totals = [(f"total{n}", kind, term) for n, (kind, term) in enumerate(kernel.reductions)]
    for total, kind, term in totals:
        dtype = _dtype(body, term)
        lines.append(f"{scalars.register_type(dtype)} {total} = {_identity(kind, dtype)};")
    lines.append(f"if (i < {results}) for ({index} r = lane; r < {terms}; r += {lanes}) {{")
    inner = writer.offsets("r", shape, reduced, body.accesses())
    writer.run(body, {access: f"{outer[access]} + {inner[access]}" for access in inner})
    lines += [f"{t} = {_COMBINE[kind].format(t, f't{term}')};" for t, kind, term in totals]
    lines.append("}")
    if lanes > 1:
        # One array for each type, used by the reductions in turn, keeps shared memory small.
        types = [scalars.register_type(_dtype(body, term)) for _, _, term in totals]
        lines += [f"__shared__ {t} parts{types.index(t)}[{block}];" for t in dict.fromkeys(types)]
        for (total, kind, _), c_type in zip(totals, types, strict=True):
            parts = f"parts{types.index(c_type)}"
            other = f"{parts}[threadIdx.x + step * {distance}]"
            lines += [
                f"for (int step = {lanes // 2}; step; step /= 2) {{",
                f"if (lane >= step && lane < 2 * step) {parts}[threadIdx.x] = {total};",
                "__syncthreads();",
                f"if (lane < step) {total} = {_COMBINE[kind].format(total, other)};",
                "}",
                "__syncthreads();",
            ]
    lines.append(f"if (i < {results} && lane == 0) {{")
    writer.run(epilogue, outer)
    lines.append("}")
    return writer.finish(ceil_div(results, width), block)


def _memory_order(kernel: MapKernel) -> list[int]:
    """The axes as the largest load has them in memory, the one with the smallest stride last."""
    shape = kernel.shape

    def cells(strides: Shape) -> int:
        return math.prod(n for n, step in zip(shape, strides, strict=True) if step)

    loads = (access.strides for access in kernel.body.loads())
    strides = max(loads, key=cells, default=row_major(shape))
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    return sorted(axes, key=lambda axis: -abs(strides[axis]) or -math.inf)


def _lanes(results: int, terms: int, along_rows: bool) -> int:
    if terms < WARP:
        return 1
    most = BLOCK if along_rows else BLOCK // min(_SECTOR, results)
    lanes = _SECTOR if along_rows else 1
    while 2 * lanes <= min(most, terms // _FEWEST_TERMS) and results * lanes < _BUSY:
        lanes *= 2
    return lanes


def _identity(kind: Reducer, dtype: DType) -> str:
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return scalars.literal(np.array({"sum": 0, "max": low, "min": high}[kind], dtype))
