"""The way from a primitive graph to steps over buffers, for the cpu, a GPU and exported C alike."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nnrt.base.arrays import Array
from nnrt.base.errors import listing, located, require
from nnrt.compiler.kernels import Step
from nnrt.compiler.memory import Buffer, View
from nnrt.compiler.passes.folding import split_known
from nnrt.compiler.passes.recompute import recompute_activations
from nnrt.compiler.planning import Planner
from nnrt.graph.core import Constant, Graph, Node, Value, placeholder, scalar_of
from nnrt.graph.loop import Loop, inline

Pass = tuple[str, Callable[[Graph], Graph]]
OPTIONAL_PASSES = (
    "layout",
    "integers",
    "attention",
    "projections",
    "batch-norm",
    "winograd",
    "convolutions",
    "products",
    "pairing",
    "amx",
    "padding",
    "gathers",
    "split-sums",
    "fusion",
    "row-chains",
)


class Pipeline(NamedTuple):
    """What is particular to a target. See `Planner` for `supported` and `cheap`."""

    passes: Sequence[Pass]
    supported: Callable[[Node], bool]
    cheap: int = 4
    after_folding: Sequence[Pass] = ()


@dataclass(frozen=True)
class Lowered:
    steps: Sequence[Step]
    feeds: Sequence[View]
    results: Sequence[View]
    folded: Graph  # derives weights from the stored arrays
    resident: dict[Value, Buffer]  # the stored arrays and derived weights
    constants: dict[Buffer, Array]

    def used(self) -> dict[Buffer, None]:
        """The buffers that steps touch, in order."""
        return dict.fromkeys(view.buffer.root for step in self.steps for view in step.views)

    def outside(self) -> set[Buffer]:
        """The buffers that are not temporaries."""
        ends = (view.buffer for view in (*self.feeds, *self.results))
        return {*ends, *self.resident.values(), *self.constants}


def lower(
    graph: Graph,
    feeds: int,
    fixed: Sequence[Value],
    updated: Sequence[Value],
    pipeline: Pipeline,
    recompute: bool = False,
) -> Lowered:
    """The first `feeds` inputs come with each call, and the `fixed` ones never change.

    The last outputs are the new values of the inputs in `updated`. An input that a pass adds
    counts as fixed.
    """
    dump("given.txt", partial(graph_text, graph))
    given, graph = len(graph.inputs), run_passes(graph, pipeline.passes)
    folded, graph = split_known(graph, [*fixed, *graph.inputs[given:]])
    sources, count = graph.inputs, len(graph.outputs) - len(updated)
    if pipeline.after_folding:  # passes look through views, so derived weights become true inputs
        fresh = [placeholder(x.shape, x.dtype) for x in sources]
        graph = run_passes(Graph(fresh, inline(graph, fresh)), pipeline.after_folding)
    if recompute and updated:
        graph = recompute_activations(graph, count)
    views, results = list(map(View.fresh, sources)), list(map(View.fresh, graph.outputs[:count]))
    resident = {x: view.buffer for x, view in zip(sources[feeds:], views[feeds:], strict=True)}
    planner = Planner(pipeline.supported, "fusion" not in skipped_passes(), pipeline.cheap)
    targets = [*(view.buffer for view in results), *(resident[x] for x in updated)]
    steps = planner.plan(graph, views, targets)
    return Lowered(steps, views[:feeds], results, folded, resident, planner.constants)


def run_passes(graph: Graph, passes: Sequence[Pass], dumped: bool = True) -> Graph:
    for name, run in passes:
        graph = run(graph)
        if dumped:
            dump(f"{name}.txt", partial(graph_text, graph))
    return graph


def skipped_passes() -> set[str]:
    """`NNRT_SKIP_PASSES` helps to trace a wrong number to one pass."""
    names = set(os.environ.get("NNRT_SKIP_PASSES", "").replace(",", " ").split())
    unknown = names.difference(OPTIONAL_PASSES)
    require(
        not unknown, f"NNRT_SKIP_PASSES takes {listing(OPTIONAL_PASSES)}; found {listing(unknown)}"
    )
    return names


_numbers = itertools.count()


def dump(name: str, text: Callable[[], str]) -> None:
    """`NNRT_DUMP=FOLDER` keeps the graph after each pass, and the generated code, in order."""
    if folder := os.environ.get("NNRT_DUMP"):
        with located(f"NNRT_DUMP={folder}"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{next(_numbers):03d}-{name}").write_text(text(), encoding="utf-8")


def graph_text(graph: Graph) -> str:
    names: dict[Value, str] = {}

    def declared(value: Value) -> str:
        names[value] = f"%{len(names)}"
        return f"{names[value]}: {value.dtype}{list(value.shape)}"

    lines = [f"input {declared(value)}" for value in graph.inputs]
    for node in graph.nodes:
        op, body = str(node.op), []
        if isinstance(node.op, Loop):
            op, body = f"Loop({node.op.length} turns)", graph_text(node.op.body).splitlines()
        elif isinstance(node.op, Constant):
            op = "Constant" if scalar_of(node.output) is None else f"{scalar_of(node.output)}"
        operands = " ".join(names[value] for value in node.inputs)
        lines.append(f"{', '.join(map(declared, node.outputs))} = {op} {operands}  # {node.origin}")
        lines += (f"    {line}" for line in body)
    return "\n".join([*lines, f"output {' '.join(names[value] for value in graph.outputs)}\n"])
