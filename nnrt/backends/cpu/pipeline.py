"""The passes of the cpu context, in order, and the plan that they lead to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnrt.backends.cpu.contractions import copy_strided_operands, orient_contractions
from nnrt.backends.cpu.convolutions import lower_convolutions
from nnrt.backends.cpu.gather_kernel import fuse_gathers
from nnrt.backends.cpu.generation import has_kernel
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiling import tile_products
from nnrt.backends.cpu.winograd import use_winograd
from nnrt.compiler.arena import Arena, lay_out, lay_out_in_words
from nnrt.compiler.driver import Lowered, Pass, Pipeline, lower, run_passes, skipped_passes
from nnrt.compiler.memory import Buffer, View
from nnrt.compiler.passes.empties import drop_empties
from nnrt.compiler.passes.folding import fold_batch_norm
from nnrt.compiler.passes.layout import sink_transposes
from nnrt.compiler.passes.padding import read_inside_padding
from nnrt.compiler.passes.rewriting import scratch_copy
from nnrt.compiler.passes.simplify import simplify
from nnrt.compiler.passes.split_sums import split_reductions
from nnrt.compiler.planning import Planner
from nnrt.compiler.program import Computation
from nnrt.graph.core import Graph, Value
from nnrt.graph.formulas import FormulaWriter


@dataclass(frozen=True)
class Plan(Lowered):
    """Everything about a program that can be known without compiling or allocating."""

    arena: Arena  # with `symbols`, in words of `formulas`
    symbols: Sequence[str]
    formulas: FormulaWriter


def make_plan(computation: Computation, target: Target, recompute: bool = False) -> Plan:
    # A program that writes state is training, or much like it: nothing stored stays fixed for long.
    fixed = [] if computation.updates else list(computation.stored)
    pipeline = Pipeline(_passes(fixed, len(computation.updates), target), has_kernel)
    feeds, updated = len(computation.feeds), [x for x in computation.updates if x.size != 0]
    lowered = lower(drop_empties(computation.graph()), feeds, fixed, updated, pipeline, recompute)
    filled = iter(lowered.results)
    results = [View.fresh(y) if y.size == 0 else next(filled) for y in computation.results]
    lowered, formulas = replace(lowered, results=results), FormulaWriter(computation.symbols)
    if computation.symbols:
        arena = lay_out_in_words(lowered.steps, lowered.outside(), formulas)
    else:
        inputs, outputs = ([x.buffer for x in group] for group in (lowered.feeds, results))
        arena = lay_out(
            lowered.steps, inputs, outputs, {*lowered.resident.values(), *lowered.constants}
        )
    return Plan(**vars(lowered), arena=arena, symbols=computation.symbols, formulas=formulas)


def plan_derivation(graph: Graph, targets: Sequence[Buffer], target: Target) -> Plan:
    """Steps that read stored arrays in place, and leave what follows from them in `targets`."""
    graph = run_passes(graph, _passes([], 0, target), dumped=False)
    feeds = [View.fresh(value) for value in graph.inputs]
    planner = Planner(has_kernel)
    steps = planner.plan(graph, feeds, targets)
    arena = lay_out(steps, [], [], {*(x.buffer for x in feeds), *targets, *planner.constants})
    return Plan(
        steps, feeds, [], Graph([], []), {}, planner.constants, arena, (), FormulaWriter(())
    )


def _passes(fixed: Sequence[Value], updates: int, target: Target) -> list[Pass]:
    """`fixed` inputs keep their values between calls; the last `updates` outputs are state."""
    passes: list[Pass] = [
        ("copy", scratch_copy),
        ("simplify", simplify),
        ("layout", lambda graph: sink_transposes(graph, updates)),
        ("batch-norm", lambda graph: fold_batch_norm(graph, fixed)),
        ("winograd", lambda graph: use_winograd(graph, fixed, target)),
        ("convolutions", lambda graph: lower_convolutions(graph, target)),
        ("products", lambda graph: orient_contractions(graph, fixed)),
        ("simplify", simplify),
        ("layout", lambda graph: sink_transposes(graph, updates, only_unopposed=True)),
        ("padding", read_inside_padding),
        ("products", lambda graph: tile_products(graph, fixed, target)),
        ("layout", copy_strided_operands),
        ("gathers", fuse_gathers),
        ("split-sums", split_reductions),
        ("simplify", simplify),
    ]
    skipped = skipped_passes()
    return [(name, run) for name, run in passes if name not in skipped]
