"""From a computation to its plan, and from that to an `Executable`."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnrt.backends.cpu.executable import (
    FIRST_SPACE,
    Code,
    Derivation,
    Executable,
    Script,
    Work,
)
from nnrt.backends.cpu.generation import machine_code
from nnrt.backends.cpu.pipeline import Plan, make_plan, plan_derivation
from nnrt.backends.cpu.scripts import ScriptWriter
from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.workers import Workers
from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError
from nnrt.base.limits import check_memory
from nnrt.compiler.digests import digest_of
from nnrt.compiler.kernels import Kernel
from nnrt.compiler.memory import Buffer
from nnrt.compiler.program import Computation, Precision
from nnrt.graph.core import Graph, Node, Value
from nnrt.graph.evaluation import evaluate


class _Job(NamedTuple):
    """A `Derivation` whose kernels are still to be compiled."""

    digest: str
    sources: Sequence[tuple[int, Shape]]
    targets: Sequence[tuple[int, int]]


class Lowering:
    """Numbers the kernels and the spaces as they come. See `ScriptWriter` for `apart`."""

    def __init__(
        self, plan: Plan, stored: Sequence[Value], target: Target, apart: bool = False
    ) -> None:
        self.kernels: dict[Kernel, int] = {}  # each with its number
        self._spaces: dict[Buffer, int] = {}
        self._constants: dict[bytes, int] = {}
        self._counter = itertools.count(FIRST_SPACE)
        parts = _independent_parts(plan.folded)
        for part in (part for part in parts if not part.inputs):
            for value, array in zip(part.outputs, evaluate(part, []), strict=True):
                self._add_constant(plan.resident[value], np.asarray(array, value.dtype).tobytes())
        self._main = self._written(plan, apart)
        self._settings, self._has_alarm = (
            list(plan.learned.settings.values()),
            plan.learned.has_alarm,
        )
        positions = {value: n for n, value in enumerate([*stored, *plan.learned.settings])}
        self._assumed = [(positions[x], bounds) for x, bounds in plan.learned.bounds.items()]
        self._stored = [
            (self._spaces[buffer], buffer.nbytes, positions[value])
            for value, buffer in plan.resident.items()
            if value in positions and buffer in self._spaces
        ]
        self._jobs: list[_Job] = []
        self._first: dict[
            str, tuple[_Job, ScriptWriter]
        ] = {}  # layers of one shape are planned once
        for part in (part for part in parts if part.inputs):
            buffers = [plan.resident[value] for value in part.outputs]
            sources = [(positions[value], value.shape) for value in part.inputs]
            targets = [(self._space(buffer), buffer.nbytes) for buffer in buffers]
            self._jobs.append(job := _Job(digest_of(part), sources, targets))
            if job.digest not in self._first:
                self._first[job.digest] = (
                    job,
                    self._written(plan_derivation(part, buffers, target), is_seldom=True),
                )

    def executable(self, code: Code, work: Sequence[Work]) -> Executable:
        constants = [(space, content) for content, space in self._constants.items()]
        scripts = {digest: (job, x.script(work)) for digest, (job, x) in self._first.items()}
        derivations = [
            Derivation(*job, _retargeted(*scripts[job.digest], job)) for job in self._jobs
        ]
        script, spaces = self._main.script(work), next(self._counter)
        return Executable(
            code,
            script,
            constants,
            self._stored,
            derivations,
            spaces,
            self._settings,
            self._assumed,
            self._has_alarm,
        )

    def _written(self, plan: Plan, apart: bool = False, is_seldom: bool = False) -> ScriptWriter:
        for buffer, array in plan.constants.items():
            self._add_constant(buffer, array.tobytes())
        return ScriptWriter(plan, self._number, self._space, apart, is_seldom)

    def _number(self, kernel: Kernel) -> int:
        return self.kernels.setdefault(kernel, len(self.kernels))

    def _add_constant(self, buffer: Buffer, content: bytes) -> None:
        if content not in self._constants:
            self._constants[content] = next(self._counter)
        self._spaces[buffer] = self._constants[content]

    def _space(self, buffer: Buffer) -> int:
        if buffer not in self._spaces:
            self._spaces[buffer] = next(self._counter)
        return self._spaces[buffer]


def _retargeted(first: _Job, script: Script, job: _Job) -> Script:
    """The script of the `first` job of its kind, for another."""
    arguments = script.arguments.copy()
    for (old, _), (new, _) in zip(first.targets, job.targets, strict=True):
        arguments[script.arguments[:, 0] == old, 0] = new
    return script._replace(arguments=arguments)


def _independent_parts(graph: Graph) -> list[Graph]:
    """Usually one for each layer, so that only that layer's stored weights are read at a time."""
    given, leader = set(graph.inputs), dict[Node, Node]()

    def find(node: Node) -> Node:
        while leader[node] is not node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    for node in graph.nodes:
        sources = [x.node for x in node.inputs if x.node in leader]
        if sources or not given.isdisjoint(node.inputs):
            leader[node] = node
            leader.update(dict.fromkeys([find(source) for source in sources], node))
    outputs: dict[Node | None, list[Value]] = defaultdict(list)
    for value in graph.outputs:
        outputs[find(value.node) if value.node in leader else None].append(value)
    parts = []
    for values in outputs.values():
        read = (x for node in Graph([], values).nodes for x in node.inputs if x in given)
        parts.append(Graph(dict.fromkeys(read), values))
    return parts


class Planned:
    def __init__(
        self,
        computation: Computation,
        target: Target,
        recompute: bool = False,
        precision: Precision = "float32",
        apart: bool = False,
    ) -> None:
        self._target = target
        self.plan = make_plan(computation, target, recompute, precision)
        try:
            check_memory(0 if computation.symbols else self.plan.arena.nbytes)
        except NnrtError as error:
            error.within(_largest_result(computation))
            raise
        self.lowering = Lowering(self.plan, list(computation.stored), target, apart)

    def executable(self, workers: Workers) -> Executable:
        return self.lowering.executable(*machine_code(self.lowering.kernels, self._target, workers))


def _largest_result(computation: Computation) -> str | None:
    nodes = (node for node in computation.graph().nodes if node.origin)
    node = max(nodes, key=lambda node: node.outputs[0].size, default=None)
    return f"with a result of shape {node.outputs[0].shape} from {node.origin}" if node else None
