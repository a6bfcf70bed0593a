"""From a primitive graph to steps over buffers. Views cost nothing: they become strides."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from nnrt.base.arrays import Array
from nnrt.compiler.fusion import Fuser, inlined_values
from nnrt.compiler.kernels import (
    CustomKernel,
    EpilogueKernel,
    Expression,
    HostStep,
    Launch,
    MapKernel,
    Repeat,
    Step,
    copy_launch,
    leaf_steps,
)
from nnrt.compiler.memory import VIEWS, Alias, Buffer, View, row_major
from nnrt.graph.core import Constant, Graph, Node, Value, attribute
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.loop import Loop
from nnrt.graph.reductions import Reduce
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.spans import length
from nnrt.graph.substitution import sizes_in
from nnrt.graph.views import Place, Region, round_region, whole
from nnrt.graph.windows import OverlapAdd, Windows

_MOST_GAPS = 6


class Planner:
    """`supported` says which nodes the back end has kernels for.

    As many as `cheap` operations cost it less than a trip through memory.
    """

    def __init__(
        self, supported: Callable[[Node], bool], fuse: bool = True, cheap: int = 4
    ) -> None:
        self._supported, self._fuse, self._cheap = supported, fuse, cheap
        self.constants: dict[Buffer, Array] = {}

    def plan(self, graph: Graph, inputs: Sequence[View], targets: Sequence[Buffer]) -> list[Step]:
        """Steps that leave each output in its target, which may be the buffer of an input."""
        views = dict(zip(graph.inputs, inputs, strict=True))
        inlined = inlined_values(graph, self._supported, self._cheap) if self._fuse else set()
        fuser = Fuser(views, inlined, self._fuse)
        for node in graph.nodes:
            if node.outputs[0] not in inlined:
                self._add(node, views, fuser)

        # Each output needs a whole buffer to itself, which can then stand in for the target.
        taken = {view.buffer for view in inputs}.union(self.constants)
        sources = []
        for value in graph.outputs:
            view = views[value]
            if view.buffer in taken or view.buffer.size != value.size or not view.is_dense:
                view = View.fresh(value)
                fuser.add_copy(value, view)
            taken.add(view.buffer)
            sources.append(view.buffer)
        fuser.read.update(sources)
        return deliver(fuser.steps(), sources, targets)

    def _add(self, node: Node, views: dict[Value, View], fuser: Fuser) -> None:
        op = node.op
        if isinstance(op, VIEWS) and (view := views[node.inputs[0]].through(op)):
            views[node.output] = view
            return
        outputs = [View.fresh(value) for value in node.outputs]
        views.update(zip(node.outputs, outputs, strict=True))
        if isinstance(op, Constant):
            self.constants[outputs[0].buffer] = op.evaluate()
        elif isinstance(op, VIEWS):
            source = node.inputs[0]
            fuser.add_copy(source, View(outputs[0].buffer, source.shape, row_major(source.shape)))
        elif isinstance(op, Loop):
            self._add_loop(node, op, views, fuser)
        elif not self._supported(node):
            inputs = [views[value] for value in node.inputs]
            fuser.add_step(HostStep(node, inputs, outputs), inputs, outputs)
        elif isinstance(op, Place):
            for gap in _gaps(op):
                fuser.add_fill(outputs[0].cropped(gap), op.fill)
            for part, region in zip(node.inputs, op.regions, strict=True):
                fuser.add_copy(part, outputs[0].cropped(region))
        elif isinstance(op, OverlapAdd):
            overlaps = any(slide.reach > slide.stride for slide in op.slides)
            if overlaps or node.inputs[0].size != node.output.size:
                fuser.add_fill(outputs[0], 0)
            fuser.add_copy(node.inputs[0], outputs[0].windowed(Windows(op.slides)), overlaps)
        elif isinstance(op, Reduce):
            fuser.add_reduction(node)
        elif isinstance(op, CustomKernel):
            operands = [views[value] for value in node.inputs]
            for number, value in enumerate(node.inputs):
                if not op.takes(number, operands[number]):
                    operands[number] = View.fresh(value)
                    fuser.add_copy(value, operands[number])
            fuser.add_custom(node, operands)
        else:
            assert isinstance(op, Elementwise)
            fuser.add_elementwise(node.output)

    def _add_loop(self, node: Node, loop: Loop, views: dict[Value, View], fuser: Fuser) -> None:
        repeat = Repeat(loop.length)
        attribute(loop.body.outputs, node.origin)

        def item(sequence: View) -> View:
            """The part of `sequence` that the current turn works on."""
            step = sequence.strides[0]
            first, advance = ((loop.length - 1) * step, -step) if loop.reverse else (0, step)
            alias = Alias(sequence.buffer, sequence.offset + first, advance, repeat)
            shape = sequence.shape[1:]
            return View(
                Buffer(math.prod(shape), sequence.buffer.dtype, alias), shape, sequence.strides[1:]
            )

        # Where each turn leaves each of the body's outputs, and where it finds each state.
        targets = {
            i: views[y] if i < loop.states else item(views[y]) for i, y in enumerate(node.outputs)
        }
        states = [targets[i] for i in range(loop.states)]
        starts, results = list(states), loop.body.outputs
        repeat.goes_on = states[0] if loop.ends_early else None
        for stacked in range(loop.states, len(results)):
            state = results.index(results[stacked])
            if state < loop.states and states[state] is targets[state]:
                # A turn reads the item before its own, so nothing is copied or stored twice.
                starts[state], before, after, last = _history(node.outputs[stacked], loop.reverse)
                views[node.outputs[stacked]], views[node.outputs[state]] = after, last
                states[state], targets[state] = item(before), item(after)
                del targets[stacked]
        for initial, start in zip(node.inputs, starts, strict=False):
            fuser.add_copy(initial, start)
        _, sequences, invariants = loop.split([views[value] for value in node.inputs])
        repeat.steps = self.plan(
            Graph(loop.body.inputs, [results[i] for i in targets]),
            [*states, *map(item, sequences), *invariants],
            [view.buffer for view in targets.values()],
        )
        fuser.add_step(repeat, [*starts, *sequences, *invariants], [views[y] for y in node.outputs])


def _history(stack: Value, reverse: bool) -> tuple[View, View, View, View]:
    """In one buffer: the initial state, the states before and after each turn, and the last."""
    turns, item = stack.shape[0], stack.shape[1:]
    size = math.prod(item)
    buffer = Buffer(stack.size + size, stack.dtype)
    first, last = (View(buffer, item, row_major(item), n * size) for n in (0, turns))
    early, late = (View(buffer, stack.shape, row_major(stack.shape), n * size) for n in (0, 1))
    return (last, late, early, first) if reverse else (first, early, late, last)


def _gaps(op: Place) -> list[Region]:
    """Regions that cover what the inputs leave empty."""
    if sum(math.prod(map(length, region)) for region in op.regions) == math.prod(op.shape):
        return []
    everything = [whole(op.shape)]
    if any(indices.step != 1 for region in op.regions for indices in region):
        return everything
    if is_symbolic(op.shape) or sizes_in(op.regions):
        return (
            list(round_region(everything[0], op.regions[0])) if len(op.regions) == 1 else everything
        )
    gaps = everything
    for region in op.regions:
        gaps = [part for gap in gaps for part in _without(gap, region)]
        if len(gaps) > _MOST_GAPS:
            return everything
    return gaps


def _without(box: Region, hole: Region) -> Iterable[Region]:
    shared = tuple(
        range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, hole, strict=True)
    )
    return round_region(box, shared) if all(shared) else [box]


def deliver(steps: list[Step], sources: Sequence[Buffer], targets: Sequence[Buffer]) -> list[Step]:
    """Make each source an alias of its target, or else copy it there at the end."""
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    last_refusal = -1  # a host step may refuse the data, and state must then be as it was
    for position, step in enumerate(steps):
        for view in step.views:
            for buffer in _owners(view.buffer):
                first_use.setdefault(buffer, position)
                last_use[buffer] = position
        if any(isinstance(s, HostStep) and s.node.op.may_refuse for s in leaf_steps([step])):
            last_refusal = position

    copies: list[Step] = []
    for source, target in zip(sources, targets, strict=True):
        written, read = first_use[source], last_use.get(target, -1)
        free = read < written or (read == written and _in_step(steps[written], source, target))
        if free and (target not in last_use or written > last_refusal):
            source.alias = Alias(target)
        else:
            cells = View(source, (source.size,), (1,))
            copies.append(copy_launch(cells, replace(cells, buffer=target)))
    return steps + copies


def _owners(buffer: Buffer) -> list[Buffer]:
    return [buffer] if buffer.alias is None else [buffer, *_owners(buffer.alias.buffer)]


def _in_step(step: Step, source: Buffer, target: Buffer) -> bool:
    """Whether a kernel reads each cell of `target` only where it writes that cell of `source`."""
    if not isinstance(step, Launch):
        return False
    kernel, views = step.kernel, step.views
    reads = {slot for slot, view in enumerate(views) if target in _owners(view.buffer)}
    writes = [slot for slot, view in enumerate(views) if view.buffer is source]
    if len(reads) > 1 or len(writes) > 1:
        return False
    (read,), (write,) = reads, writes
    if isinstance(kernel, MapKernel):
        stages = [kernel.body, kernel.epilogue]
    else:
        assert isinstance(kernel, EpilogueKernel)
        stages = [Expression(tuple(access for _, access in kernel.operands)), kernel.epilogue]
    for stage in stages:
        loads = any(access.slot == read for access in stage.loads())
        stores = any(s.access.slot == write and not s.accumulate for s in stage.stores)
        if loads != stores:
            return False
    return views[read] == replace(views[write], buffer=target)
