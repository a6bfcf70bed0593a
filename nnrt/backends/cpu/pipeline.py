"""The passes of the cpu context, in order, and the plan that they lead to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from nnrt.backends.cpu.attention.fusing import fuse_attention
from nnrt.backends.cpu.attention.projections import join_projections
from nnrt.backends.cpu.contractions import copy_strided_operands, orient_contractions
from nnrt.backends.cpu.convolutions import lower_convolutions
from nnrt.backends.cpu.dots import integer_dot
from nnrt.backends.cpu.gather_kernel import fuse_gathers
from nnrt.backends.cpu.generation import has_kernel
from nnrt.backends.cpu.integers import use_integers
from nnrt.backends.cpu.row_chains import chain_rows
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiled_product import TiledProduct
from nnrt.backends.cpu.tiling import tile_products
from nnrt.backends.cpu.winograd import use_winograd
from nnrt.base.stored import Stored
from nnrt.base.whole_numbers import Bounds, stored_bounds
from nnrt.compiler.arena import Arena, lay_out, lay_out_in_words
from nnrt.compiler.driver import Lowered, Pass, Pipeline, lower, run_passes, skipped_passes
from nnrt.compiler.memory import Buffer, View
from nnrt.compiler.passes.empties import drop_empties
from nnrt.compiler.passes.exact_products import exact_products_in_parts
from nnrt.compiler.passes.folding import fold_batch_norm
from nnrt.compiler.passes.layout import sink_transposes
from nnrt.compiler.passes.padding import read_inside_padding
from nnrt.compiler.passes.rewriting import scratch_copy
from nnrt.compiler.passes.settings import settings_as_inputs
from nnrt.compiler.passes.simplify import simplify
from nnrt.compiler.passes.split_sums import split_reductions
from nnrt.compiler.planning import Planner
from nnrt.compiler.program import Computation, Precision
from nnrt.graph.core import INT32, Graph, Value
from nnrt.graph.formulas import FormulaWriter


@dataclass
class Learned:
    """What the passes have read of stored arrays, and the numbers that they have made inputs."""

    stored: Mapping[Value, Stored] = field(default_factory=dict)
    bounds: dict[Value, Bounds | None] = field(default_factory=dict)
    settings: dict[Value, bytes] = field(default_factory=dict)
    has_alarm: bool = False  # a last result, which is NaN if the others cannot be trusted

    def bounds_of(self, x: Value) -> Bounds | None:
        if x in self.stored and x not in self.bounds:
            self.bounds[x] = stored_bounds(self.stored[x])
        return self.bounds.get(x)


@dataclass(frozen=True)
class Plan(Lowered):
    """Everything about a program that can be known without compiling or allocating."""

    arena: Arena  # with `symbols`, in words of `formulas`
    symbols: Sequence[str]
    formulas: FormulaWriter
    learned: Learned = field(default_factory=Learned)


def make_plan(
    computation: Computation,
    target: Target,
    recompute: bool = False,
    precision: Precision = "float32",
) -> Plan:
    fixed, holders = (
        computation.fixed,
        dict(zip(computation.stored, computation.holders(), strict=True)),
    )
    learned = Learned({x: holders[x] for x in fixed})
    passes = _passes(learned, len(computation.updates), target, precision, computation.is_inference)
    pipeline = Pipeline(passes, has_kernel)
    feeds, updated = len(computation.feeds), [x for x in computation.updates if x.size != 0]
    lowered = lower(drop_empties(computation.graph()), feeds, fixed, updated, pipeline, recompute)
    learned.stored = {}  # a plan must not keep a dropped model's weights alive
    if "row-chains" not in skipped_passes():
        lowered = replace(lowered, steps=chain_rows(lowered.steps, target))
    filled = iter(lowered.results)
    results = [View.fresh(y) if y.size == 0 else next(filled) for y in computation.results]
    results += filled
    learned.has_alarm = len(results) > len(computation.results)
    lowered, formulas = replace(lowered, results=results), FormulaWriter(computation.symbols)
    if computation.symbols:
        arena = lay_out_in_words(lowered.steps, lowered.outside(), formulas)
    else:
        inputs, outputs = ([x.buffer for x in group] for group in (lowered.feeds, results))
        arena = lay_out(
            lowered.steps, inputs, outputs, {*lowered.resident.values(), *lowered.constants}
        )
    return Plan(
        **vars(lowered),
        arena=arena,
        symbols=computation.symbols,
        formulas=formulas,
        learned=learned,
    )


def plan_derivation(graph: Graph, targets: Sequence[Buffer], target: Target) -> Plan:
    """Steps that read stored arrays in place, and leave what follows from them in `targets`."""
    graph = run_passes(graph, _passes(Learned(), 0, target, "float32"), dumped=False)
    feeds = [View.fresh(value) for value in graph.inputs]
    planner = Planner(has_kernel)
    steps = planner.plan(graph, feeds, targets)
    arena = lay_out(steps, [], [], {*(x.buffer for x in feeds), *targets, *planner.constants})
    return Plan(
        steps, feeds, [], Graph([], []), {}, planner.constants, arena, (), FormulaWriter(())
    )


def _passes(
    learned: Learned, updates: int, target: Target, precision: Precision, watches: bool = False
) -> list[Pass]:
    """What `learned` stores is fixed between calls. The last `updates` outputs are state."""
    fixed, of_input, bfloat16 = list(learned.stored), learned.bounds_of, precision == "bf16"

    def in_integers(graph: Graph) -> Graph:
        """A call that writes state could not be made again in floats."""
        return (
            graph if updates else use_integers(graph, fixed, of_input, integer_dot(target), watches)
        )

    def share_code(graph: Graph) -> Graph:
        products = (x for x in graph.nodes if isinstance(x.op, TiledProduct))
        is_quantized = any(x.outputs[0].dtype == INT32 for x in products)
        return settings_as_inputs(graph, learned.settings) if is_quantized else graph

    passes: list[Pass] = [
        ("copy", scratch_copy),
        ("simplify", simplify),
        ("layout", lambda graph: sink_transposes(graph, updates)),
        ("integers", in_integers),
        ("integers", exact_products_in_parts),
        ("attention", lambda graph: fuse_attention(graph, target)),
        ("projections", lambda graph: join_projections(graph, fixed)),
        ("batch-norm", lambda graph: fold_batch_norm(graph, fixed)),
        ("winograd", lambda graph: use_winograd(graph, fixed, target)),
        ("convolutions", lambda graph: lower_convolutions(graph, target)),
        ("products", lambda graph: orient_contractions(graph, fixed)),
        ("simplify", simplify),
        ("layout", lambda graph: sink_transposes(graph, updates, only_unopposed=True)),
        ("padding", read_inside_padding),
        ("products", lambda graph: tile_products(graph, fixed, target, of_input, bfloat16)),
        ("layout", copy_strided_operands),
        ("gathers", fuse_gathers),
        ("split-sums", split_reductions),
        ("simplify", simplify),
        ("integers", share_code),
    ]
    skipped = skipped_passes()
    return [(name, run) for name, run in passes if name not in skipped]
