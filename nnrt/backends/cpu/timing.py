"""Timing a program step by step, and the processor's own limits to hold the times against."""

import functools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnrt.backends.cpu.amx import AmxProduct
from nnrt.backends.cpu.attention.primitives import Attention, AttentionGradients, Scoring
from nnrt.backends.cpu.loaded import LoadedProgram
from nnrt.backends.cpu.lowering import Planned
from nnrt.backends.cpu.pairing import BalancedColumns, BalancedRows, PairedProduct
from nnrt.backends.cpu.program import CpuBackend
from nnrt.backends.cpu.small_groups import LaneConvolve
from nnrt.backends.cpu.tiled_product import TiledProduct
from nnrt.backends.cpu.winograd_primitives import Winograd
from nnrt.base.arrays import Array, aligned_zeros
from nnrt.compiler.addressing import unrolled
from nnrt.compiler.kernels import Apply, Expression, HostStep, Kernel, Launch, MapKernel, RowChain
from nnrt.compiler.program import Computation
from nnrt.graph.contraction import tensordot
from nnrt.graph.core import Origin, placeholder


class StepTime(NamedTuple):
    """One step, over all its turns if it is in a loop."""

    kind: str
    functions: list[Origin]
    seconds: float
    flops: int  # as the direct method would count them
    nbytes: int


class Peaks(NamedTuple):
    flops_per_second: float
    bytes_per_second: float


def time_steps(
    planned: Planned, program: LoadedProgram, feeds: Sequence[Array], seconds: float
) -> list[StepTime]:
    """Run a program whose steps were planned `apart`, one at a time, for about `seconds`."""
    frame = program.new_frame()
    actions = list(
        zip((step for step, _ in unrolled(planned.plan.steps, {})), frame.actions, strict=True)
    )
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < end:
        frame.fill(feeds)
        rounds.append([_timed(action) for _, action in actions])
    turns: dict[Launch | HostStep, list[float]] = defaultdict(list)
    for (step, _), times in zip(actions, zip(*rounds, strict=True), strict=True):
        turns[step].append(statistics.median(times))
    return [
        StepTime(
            _kind(step),
            [origin for origin in dict.fromkeys(step.origins) if origin],
            sum(times),
            len(times) * _flops(step.kernel) if isinstance(step, Launch) else 0,
            len(times) * sum(view.nbytes for view in step.views),
        )
        for step, times in turns.items()
    ]


def measure_peaks(backend: CpuBackend) -> Peaks:
    """The best of a product that stays in the caches, and of a pass over memory that does not."""
    a, y = (placeholder((672 * backend.threads, 256)) for _ in range(2))
    b, large = placeholder((256, 256)), placeholder((2**24,))
    product = Computation(
        [], [], {x: aligned_zeros(x.shape) for x in (a, b, y)}, {y: tensordot(a, b)}
    )
    sweep = Computation([], [], {large: aligned_zeros(large.shape)}, {large: large + 1})
    fastest = []
    for work in (product, sweep):
        program = backend.compile(work)
        fastest.append(min(_timed(functools.partial(program.run, [])) for _ in range(30)))
    return Peaks(2 * a.size * 256 / fastest[0], 8 * large.size / fastest[1])


def _timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _kind(step: Launch | HostStep) -> str:
    if isinstance(step, HostStep):
        return "NumPy"
    if isinstance(kernel := step.kernel, MapKernel):
        computes = any(isinstance(term, Apply) for term in kernel.body.terms)
        return "reduction" if kernel.reductions else "elementwise" if computes else "copy"
    if isinstance(kernel, RowChain):
        return "row chain"
    if isinstance(kernel.op, Winograd):
        axes = dict.fromkeys(f"F({t.outputs},{t.slide.kernel})" for t in kernel.op.tilings)
        return f"Winograd {'x'.join(axes)}"
    if isinstance(kernel.op, BalancedRows | BalancedColumns):
        return "copy"
    if isinstance(kernel.op, LaneConvolve):
        return "small groups"
    if isinstance(kernel.op, AmxProduct):
        return "AMX product"
    if isinstance(kernel.op, PairedProduct):
        return "paired product"
    if isinstance(kernel.op, TiledProduct):
        return "integer product" if kernel.op.dot.result.kind == "i" else "product"
    return "attention" if isinstance(kernel.op, Scoring) else "gather"


def _flops(kernel: Kernel) -> int:
    if isinstance(kernel, RowChain):
        return sum(map(_flops, kernel.links))
    size = math.prod(kernel.shape)
    if isinstance(kernel, MapKernel):
        return size * (_operations(kernel.body) + len(kernel.reductions))
    first, second = kernel.operands[0][0], kernel.operands[:2][-1][0]
    match kernel.op:
        case TiledProduct():
            products = math.prod(first) * second[kernel.op.batch_rank] * kernel.op.columns
        case Winograd(tilings, inputs, outputs):
            taps = math.prod(tiling.slide.count * tiling.slide.kernel for tiling in tilings)
            products = first[0] * taps * inputs * outputs
        case LaneConvolve():
            products = math.prod(first) * second[1]
        case Attention():
            products = math.prod(first[:-1]) * second[-2] * (first[-1] + kernel.shape[-1])
        case AttentionGradients():
            products = 4 * math.prod(first) * second[-2]
        case _:
            products = 0
    return 2 * products + size * _operations(kernel.epilogue)


def _operations(expression: Expression) -> int:
    return sum(isinstance(term, Apply) for term in expression.terms)
