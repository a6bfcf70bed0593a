"""From a computation to its plan, and from that to an `Executable`."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from nnrt.backends.cpu.executable import (
    Code,
    Derivation,
    Executable,
    HostRun,
    NativeRun,
    Script,
    Window,
)
from nnrt.backends.cpu.generation import machine_code
from nnrt.backends.cpu.pipeline import Plan, make_plan, plan_derivation
from nnrt.backends.cpu.target import Target
from nnrt.base.errors import NnrtError
from nnrt.base.limits import check_memory
from nnrt.compiler.addressing import Turns, in_root, unrolled
from nnrt.compiler.digests import digest_of
from nnrt.compiler.kernels import HostStep, Kernel, Launch
from nnrt.compiler.memory import Buffer, View
from nnrt.compiler.program import Computation
from nnrt.graph.core import Graph, Node, Value
from nnrt.graph.evaluation import evaluate


class Lowering:
    """Numbers the kernels and the spaces as they come."""

    def __init__(self, plan: Plan, stored: Sequence[Value], target: Target) -> None:
        self.kernels: dict[Kernel, int] = {}  # each with its number
        self._in_arena: dict[Buffer, int] = {}  # the offsets of every plan's temporaries
        self._spaces: dict[Buffer, int] = {}
        self._constants: dict[bytes, int] = {}
        self._counter = itertools.count(1)
        parts = _independent_parts(plan.folded)
        for part in (part for part in parts if not part.inputs):
            for value, array in zip(part.outputs, evaluate(part, []), strict=True):
                self._add_constant(plan.resident[value], np.asarray(array, value.dtype).tobytes())
        self._script = self._lowered(plan)
        positions = {value: number for number, value in enumerate(stored)}
        self._stored = [
            (self._spaces[buffer], buffer.nbytes, positions[value])
            for value, buffer in plan.resident.items()
            if value in positions and buffer in self._spaces
        ]
        self._derivations: list[Derivation] = []
        alike: dict[str, Derivation] = {}  # layers of one shape are planned once
        for part in (part for part in parts if part.inputs):
            buffers, digest = [plan.resident[value] for value in part.outputs], digest_of(part)
            sources = [positions[value] for value in part.inputs]
            targets = [(self._space(buffer), buffer.nbytes) for buffer in buffers]
            if digest in alike:
                script = _retargeted(alike[digest], targets)
            else:
                script = self._lowered(plan_derivation(part, buffers, target))
            alike[digest] = Derivation(digest, sources, targets, script)
            self._derivations.append(alike[digest])

    def executable(self, code: Code) -> Executable:
        constants = [(space, content) for content, space in self._constants.items()]
        return Executable(code, self._script, constants, self._stored, self._derivations)

    def runs(self, steps: Iterable[tuple[Launch | HostStep, Turns]]) -> list[NativeRun | HostRun]:
        """One for each stretch of native steps, and one for each step in NumPy."""
        runs: list[NativeRun | HostRun] = []
        for _, stretch in itertools.groupby(steps, lambda item: type(item[0])):
            items = list(stretch)
            if launches := [(step, turns) for step, turns in items if isinstance(step, Launch)]:
                runs.append(self._native_run(launches))
            runs += (self._host_run(s, t) for s, t in items if isinstance(s, HostStep))
        return runs

    def _lowered(self, plan: Plan) -> Script:
        self._in_arena |= plan.arena.offsets
        for buffer, array in plan.constants.items():
            self._add_constant(buffer, array.tobytes())
        feeds = [self._window(view, {}) for view in plan.feeds]
        results = [self._window(view, {}) for view in plan.results]
        return Script(plan.arena.nbytes, feeds, results, self.runs(unrolled(plan.steps, {})))

    def _add_constant(self, buffer: Buffer, content: bytes) -> None:
        if content not in self._constants:
            self._constants[content] = next(self._counter)
        self._spaces[buffer] = self._constants[content]

    def _space(self, buffer: Buffer) -> int:
        if buffer not in self._spaces:
            self._spaces[buffer] = next(self._counter)
        return self._spaces[buffer]

    def _place(self, view: View, turns: Turns) -> tuple[int, int]:
        view = in_root(view, turns)
        root, offset = view.buffer, view.offset * view.buffer.dtype.itemsize
        if root in self._in_arena:
            return 0, self._in_arena[root] + offset
        return self._space(root), offset

    def _window(self, view: View, turns: Turns) -> Window:
        dtype = view.buffer.dtype
        strides = tuple(step * dtype.itemsize for step in view.strides)
        return Window(*self._place(view, turns), view.shape, strides, dtype.str)

    def _native_run(self, launches: Sequence[tuple[Launch, Turns]]) -> NativeRun:
        # Hashing a kernel is slow, and loops repeat them.
        numbers = {x: self.kernels.setdefault(x.kernel, len(self.kernels)) for x in dict(launches)}
        places = [self._place(x, turns) for launch, turns in launches for x in launch.views]
        return NativeRun(
            [numbers[launch] for launch, _ in launches],
            [len(launch.views) for launch, _ in launches],
            [space for space, _ in places],
            [offset for _, offset in places],
        )

    def _host_run(self, step: HostStep, turns: Turns) -> HostRun:
        inputs = [self._window(view, turns) for view in step.inputs]
        outputs = [self._window(view, turns) for view in step.outputs]
        return HostRun(step.node.op, str(step.node.origin or ""), inputs, outputs)


def _retargeted(derivation: Derivation, targets: Sequence[tuple[int, int]]) -> Script:
    new = {old: space for (old, _), (space, _) in zip(derivation.targets, targets, strict=True)}

    def moved(windows: Sequence[Window]) -> list[Window]:
        return [x._replace(space=new.get(x.space, x.space)) for x in windows]

    runs = [
        run._replace(spaces=[new.get(space, space) for space in run.spaces])
        if isinstance(run, NativeRun)
        else run._replace(inputs=moved(run.inputs), outputs=moved(run.outputs))
        for run in derivation.script.runs
    ]
    return derivation.script._replace(runs=runs)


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
    def __init__(self, computation: Computation, target: Target, recompute: bool = False) -> None:
        self._target = target
        self.plan = make_plan(computation, target, recompute)
        try:
            check_memory(self.plan.arena.nbytes)
        except NnrtError as error:
            error.within(_largest_result(computation))
            raise
        self.lowering = Lowering(self.plan, list(computation.stored), target)

    def executable(self, threads: int) -> Executable:
        return self.lowering.executable(machine_code(self.lowering.kernels, self._target, threads))


def _largest_result(computation: Computation) -> str | None:
    nodes = (node for node in computation.graph().nodes if node.origin)
    node = max(nodes, key=lambda node: node.outputs[0].size, default=None)
    return f"with a result of shape {node.outputs[0].shape} from {node.origin}" if node else None
