"""The passes of the cpu context, in order, and the plan that they lead to."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from nnrt.backends.cpu.contractions import copy_strided_operands, orient_contractions
from nnrt.backends.cpu.convolutions import lower_convolutions
from nnrt.backends.cpu.gather_kernel import fuse_gathers
from nnrt.backends.cpu.generation import has_kernel
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiling import tile_products
from nnrt.backends.cpu.winograd import use_winograd
from nnrt.base.arrays import Array
from nnrt.base.errors import listing, require
from nnrt.compiler.arena import Arena, lay_out
from nnrt.compiler.dump import dump, graph_text
from nnrt.compiler.kernels import Step
from nnrt.compiler.memory import Buffer, View
from nnrt.compiler.passes.folding import fold_batch_norm, split_known
from nnrt.compiler.passes.layout import sink_transposes
from nnrt.compiler.passes.padding import read_inside_padding
from nnrt.compiler.passes.recompute import recompute_activations
from nnrt.compiler.passes.simplify import simplify
from nnrt.compiler.passes.split_sums import split_reductions
from nnrt.compiler.planning import Planner
from nnrt.compiler.program import Computation
from nnrt.graph.core import Graph, Value

_Pass = Callable[[Graph], Graph]
OPTIONAL_PASSES = (
    "layout",
    "batch-norm",
    "winograd",
    "convolutions",
    "products",
    "padding",
    "gathers",
    "split-sums",
    "fusion",
)


class Plan(NamedTuple):
    """Everything about a program that can be known without compiling or allocating."""

    steps: Sequence[Step]
    arena: Arena
    feeds: Sequence[View]
    results: Sequence[View]
    folded: Graph  # derives weights from the stored arrays
    resident: dict[Value, Buffer]  # the stored arrays and derived weights
    constants: dict[Buffer, Array]


def make_plan(computation: Computation, target: Target, recompute: bool = False) -> Plan:
    # A program that writes state is training, or much like it: nothing stored stays fixed for long.
    fixed = [] if computation.updates else list(computation.stored)
    dump("given.txt", partial(graph_text, graph := computation.graph()))
    for name, run in _passes(fixed, len(computation.updates), target):
        dump(f"{name}.txt", partial(graph_text, graph := run(graph)))
    folded, graph = split_known(graph, fixed)
    if recompute and computation.updates:
        graph = recompute_activations(graph, len(computation.results))

    views = {value: View.fresh(value) for value in graph.inputs}
    feeds = [views[value] for value in computation.feeds]
    results = [View.fresh(value) for value in computation.results]
    resident = {value: views[value].buffer for value in graph.inputs[len(feeds) :]}
    inputs, outputs = ([view.buffer for view in group] for group in (feeds, results))
    planner = Planner(has_kernel, fuse="fusion" not in _skipped_passes())
    targets = [*outputs, *(resident[value] for value in computation.updates)]
    steps = planner.plan(graph, list(views.values()), targets)
    arena = lay_out(steps, inputs, outputs, {*resident.values(), *planner.constants})
    return Plan(steps, arena, feeds, results, folded, resident, planner.constants)


def plan_derivation(graph: Graph, targets: Sequence[Buffer], target: Target) -> Plan:
    """Steps that read stored arrays in place, and leave what follows from them in `targets`."""
    for _, run in _passes([], 0, target):
        graph = run(graph)
    feeds = [View.fresh(value) for value in graph.inputs]
    planner = Planner(has_kernel)
    steps = planner.plan(graph, feeds, targets)
    arena = lay_out(steps, [], [], {*(x.buffer for x in feeds), *targets, *planner.constants})
    return Plan(steps, arena, feeds, [], Graph([], []), {}, planner.constants)


def _skipped_passes() -> set[str]:
    """`NNRT_SKIP_PASSES` helps to trace a wrong number to one pass."""
    names = set(os.environ.get("NNRT_SKIP_PASSES", "").replace(",", " ").split())
    unknown = names.difference(OPTIONAL_PASSES)
    require(
        not unknown, f"NNRT_SKIP_PASSES takes {listing(OPTIONAL_PASSES)}; found {listing(unknown)}"
    )
    return names


def _passes(fixed: Sequence[Value], updates: int, target: Target) -> list[tuple[str, _Pass]]:
    """`fixed` inputs keep their values between calls; the last `updates` outputs are state."""
    passes: list[tuple[str, _Pass]] = [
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
    skipped = _skipped_passes()
    return [(name, run) for name, run in passes if name not in skipped]
