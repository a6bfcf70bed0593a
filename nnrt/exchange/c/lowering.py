"""From an executor to fused loop nests over a static arena."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, DType
from nnrt.compiler.arena import Arena, lay_out
from nnrt.compiler.driver import Lowered, Pass, Pipeline, lower
from nnrt.compiler.memory import VIEWS, Buffer
from nnrt.compiler.passes.folding import fold_batch_norm
from nnrt.compiler.passes.layout import sink_transposes
from nnrt.compiler.passes.products import convolution_as_product, product_as_sum
from nnrt.compiler.passes.rewriting import replace_all, rewrite
from nnrt.compiler.passes.simplify import simplify
from nnrt.compiler.passes.split_sums import split_reductions
from nnrt.compiler.printer import has_expression
from nnrt.compiler.program import Computation
from nnrt.exchange.c.routines import ROUTINES
from nnrt.exchange.deployment import Deployment, refuse_functions
from nnrt.functions import FUNCTIONS
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolutional
from nnrt.graph.core import UINT32, Constant, Graph, Node, Origin, Value, placeholder
from nnrt.graph.elementwise import Elementwise, sqrt
from nnrt.graph.evaluation import evaluate
from nnrt.graph.fourier import Fourier
from nnrt.graph.loop import Loop, inline, scan
from nnrt.graph.random import Keys
from nnrt.graph.reductions import Reduce, mean
from nnrt.graph.views import Place, move_axis, pick, reshape
from nnrt.graph.windows import OverlapAdd

_KEY_STEP = 0x9E3779B9  # odd, so that a key comes back only after 2**32 calls


class Plan(NamedTuple):
    lowered: Lowered
    constants: Mapping[Buffer, Array]
    state: Mapping[Buffer, Array]  # with its first values
    arenas: Mapping[DType, Arena]  # one for each type, as C's aliasing rules ask


def one_call(deployment: Deployment) -> Computation:
    """What a call computes. Random keys are state, and start as those of an executor's seed 0."""
    bound, executor = deployment.bound, deployment.executor
    graph, passes = bound.graph, max(1, executor.evaluations)
    how, count = executor.combination, len(bound.results)
    states = list(deployment.updates)
    results = [*bound.results.values(), *deployment.updates.values()]
    if not (states or graph.key.node in Graph([], results).nodes):
        passes = 1

    keys = placeholder((passes, *graph.key.shape), UINT32)
    first_key = pick(keys, 0)
    generated = [bound.drawn(name, first_key) for name in bound.generated]
    body = Graph([graph.key, *states, *(graph.sources[name] for name in bound.generated)], results)

    def step(carried: list[Value], key: list[Value]) -> tuple[list[Value], list[Value]]:
        found = inline(body, [*key, *carried, *generated])
        return found[count:], found[:count]

    if passes == 1 and how != "std":
        finals, outputs = step(states, [first_key])
    else:
        finals, stacks = scan(step, states, [keys])
        outputs = [_combined(stack, how) for stack in stacks]
    stored, updates = dict(deployment.stored), dict(zip(states, finals, strict=True))
    if keys.node in Graph([], [*outputs, *finals]).nodes:
        stored[keys] = np.stack([Keys(0).at(0, repeat) for repeat in range(passes)])
        updates[keys] = keys + _KEY_STEP
    return Computation([port.value for port in bound.ports], outputs, stored, updates)


def _combined(passes: Value, how: str) -> Value:
    if how == "last":
        return pick(passes, passes.shape[0] - 1)
    average = mean(passes, [0])
    if how == "std":
        average = sqrt(mean((passes - average) * (passes - average), [0]))
    return reshape(average, passes.shape[1:])


def make_plan(deployment: Deployment, call: Computation) -> Plan:
    fixed = [value for value in call.stored if value not in call.updates]
    measuring = [
        (f.origin, "the shape of its result depends on the data")
        for f, _, _ in deployment.bound.graph.calls
        if FUNCTIONS[f.type].uses("measure") and deployment.bound.graph.measurements
    ]

    def as_loops(graph: Graph) -> Graph:
        graph = simplify(replace_all(graph, Contract, _multiply_and_sum))
        refuse_functions("C", [*measuring, *_obstacles(graph)])
        return graph

    passes: list[Pass] = [
        ("layout", lambda graph: sink_transposes(simplify(graph), len(call.updates))),
        ("batch-norm", lambda graph: fold_batch_norm(graph, fixed)),
        ("convolutions", lambda graph: simplify(rewrite(graph, _expand))),
        ("split-sums", lambda graph: simplify(split_reductions(graph))),
    ]
    pipeline = Pipeline(passes, _fuses, after_folding=[("products", as_loops)])
    lowered = lower(call.graph(), len(call.feeds), fixed, list(call.updates), pipeline)
    folded, resident = lowered.folded, lowered.resident
    derived = zip(folded.outputs, evaluate(folded, [call.stored[x] for x in fixed]), strict=True)
    known = {
        resident[x]: array for x, array in (*call.stored.items(), *derived)
    } | lowered.constants
    used, outside = lowered.used(), lowered.outside()
    arenas = {
        dtype: lay_out(lowered.steps, [], [], outside.union(b for b in used if b.dtype != dtype))
        for dtype in dict.fromkeys(buffer.dtype for buffer in used if buffer not in outside)
    }
    state = {resident[x]: known[resident[x]] for x in call.updates}
    constants = {b: known[b] for b in used if b in known and b not in state}
    return Plan(lowered, constants, state, arenas)


def _fuses(node: Node) -> bool:
    if isinstance(node.op, Elementwise):
        return has_expression(node.op)
    return isinstance(node.op, Reduce | Place | OverlapAdd)


def _obstacles(graph: Graph) -> Iterator[tuple[Origin, str]]:
    for node in graph.nodes:
        origin = node.origin or Origin("", type(node.op).__name__)
        if isinstance(node.op, Loop):
            yield from _obstacles(node.op.body)
        elif any(value.dtype == "float16" for value in (*node.inputs, *node.outputs)):
            yield origin, "C99 has no 16-bit float"
        elif not (_fuses(node) or isinstance(node.op, (Constant, *VIEWS, *ROUTINES))):
            yield origin, "it has only a NumPy form"


def _expand(node: Node, inputs: Sequence[Value]) -> Value | None:
    """Convolutions as products over windows, and Fourier transforms one axis at a time."""
    match node.op:
        case Convolutional() as op:
            return convolution_as_product(op, inputs[0], inputs[1])
        case Fourier(rank, inverse) if rank > 1:
            (x,) = inputs
            for _ in range(rank):
                x = move_axis(Fourier(1, inverse)(x), -2, -rank - 1)
            return x
    return None


def _multiply_and_sum(op: Contract, a: Value, b: Value) -> Value:
    """A product as a reduction, whose loops follow the right side."""
    leading = tuple(itertools.takewhile(op.batch.__contains__, op.right))
    return product_as_sum(op, a, b, (*leading, *op.rows, *op.right[len(leading) :]))
