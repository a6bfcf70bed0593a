"""Fusing elementwise work into its neighbours, into reductions and into custom kernels."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nnrt.base.arrays import Shape
from nnrt.base.ordering import depth_first
from nnrt.compiler.groups import Copy, Group, KernelWriter, Stage, unreshaped
from nnrt.compiler.kernels import CustomKernel, Step
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.core import Graph, Node, Value, constant, is_scalar
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import Reduce
from nnrt.graph.sizes import hint_of
from nnrt.graph.views import Transpose, inverse

# Sharing a read with an older kernel than this would keep the result alive for too long.
_SIBLING_DISTANCE = 8
_MOST_MEMBERS = 24
_ALWAYS_FIRST = -1
_LARGEST_TREE = 64
_COSTS = {"divide": 4, "erf": 16, "power": 32} | dict.fromkeys(
    ("sqrt", "exp", "log", "tanh", "sigmoid"), 8
)


class Fuser:
    """Takes work in running order and puts each piece into the latest kernel that can hold it."""

    def __init__(self, views: Mapping[Value, View], inlined: Collection[Value], fuse: bool) -> None:
        self._views, self._inlined, self._fuse = views, inlined, fuse
        self._groups: list[Group] = []
        self._ranks = itertools.count()
        self._writers: dict[Buffer, list[Group]] = defaultdict(list)
        self._last_reader: dict[Buffer, Group] = {}
        self.read: set[Buffer] = set()

    def add_elementwise(self, value: Value) -> None:
        group, stage = self._place(value.shape, value.node.inputs)
        self._define(value, group, stage)

    def add_reduction(self, node: Node) -> None:
        assert isinstance(node.op, Reduce)
        group, _ = self._place(node.inputs[0].shape, node.inputs, reduction=node.op)
        group.epilogue = group.epilogue or Stage(node.output.shape)
        group.producers.append(node)
        self._define(node.output, group, group.epilogue)

    def add_custom(self, node: Node, operands: Sequence[View]) -> None:
        stage = Stage(node.outputs[0].shape)
        group = self._open(
            Group(next(self._ranks), epilogue=stage, producers=[node], operands=operands)
        )
        self._depend(group, (view.buffer for view in operands))
        for value in node.outputs:
            self._define(value, group, stage)

    def add_copy(self, value: Value, target: View, accumulate: bool = False) -> None:
        while isinstance(op := value.op, Transpose) and op.axes[-1] == value.ndim - 1:
            value, target = value.node.inputs[0], target.transposed(inverse(op.axes))
        fills = [g for g in self._writers[target.buffer] if g.rank == _ALWAYS_FIRST]
        group, stage = self._place(value.shape, [value], target=target, accumulate=accumulate)
        stage.copies.append(Copy(value, target, accumulate))
        group.needs.update(dict.fromkeys(fills))
        self._writers[target.buffer].append(group)

    def add_fill(self, target: View, number: float) -> None:
        """Fill `target` just before the first copy into its buffer."""
        fills = self._writers[target.buffer]
        alike = (g.body for g in fills if g.body and g.body.shape == target.shape)
        if not (stage := next(alike, None)):  # opposite margins share a kernel
            fills.append(Group(_ALWAYS_FIRST, body=(stage := Stage(target.shape))))
        stage.copies.append(Copy(constant(number, target.buffer.dtype), target))

    def add_step(self, step: Step, reads: Iterable[View], writes: Iterable[View]) -> None:
        group = self._open(Group(next(self._ranks), step=step))
        self._depend(group, (view.buffer for view in reads))
        for view in writes:
            self._writers[view.buffer].append(group)

    def steps(self) -> list[Step]:
        # Checks on the caller's data go first, so that later kernels may update state in place.
        early = [group for group in self._groups if group.step and not group.needs]
        return [
            group.step or KernelWriter(group, self._views, self._inlined, self.read).launch()
            for group in depth_first([*early, *self._groups], lambda group: group.needs)
        ]

    def _open(self, group: Group) -> Group:
        self._groups.append(group)
        return group

    def _define(self, value: Value, group: Group, stage: Stage) -> None:
        stage.members[value] = None
        self._writers[self._views[value].buffer].append(group)

    def _depend(self, group: Group, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.read.add(buffer)
            for writer in self._writers[buffer]:
                writer.has_dependents = True
                group.needs[writer] = None
        if any(need.rank > group.rank for need in group.needs):
            group.rank = next(self._ranks)

    def _place(
        self,
        shape: Shape,
        operands: Sequence[Value],
        reduction: Reduce | None = None,
        target: View | None = None,
        accumulate: bool = False,
    ) -> tuple[Group, Stage]:
        """Find or open the stage for work over `shape`, and record what it reads."""
        leaves = self._leaves(operands)
        walked = [self._views[leaf].stretched(shape) for leaf in leaves]
        walked += [target] if target else []
        options = (
            (group, stage)
            for group in (self._candidates(leaves) if self._fuse else ())
            for stage in _stages(group, shape, reduction, accumulate)
            if self._can_join(group, stage, leaves)
            and all(view.reshaped(stage.shape) for view in walked)
        )
        if found := next(options, None):
            group, stage = found
        else:
            stage = Stage(shape)
            group = self._open(Group(next(self._ranks), body=stage))
        loaded = [self._views[x].buffer for x in leaves if unreshaped(x) not in stage.members]
        self._depend(group, loaded)
        self._last_reader.update(dict.fromkeys(loaded, group))
        return group, stage

    def _leaves(self, operands: Sequence[Value]) -> list[Value]:
        found = depth_first(operands, lambda x: x.node.inputs if x in self._inlined else ())
        return [value for value in found if value not in self._inlined and not is_scalar(value)]

    def _candidates(self, leaves: Sequence[Value]) -> list[Group]:
        """The latest writer of a leaf, then recent kernels that read the largest leaves."""
        buffers = [self._views[leaf].buffer for leaf in leaves]
        largest = max((buffer.size for buffer in buffers), default=0, key=hint_of)
        large = [buffer for buffer in buffers if buffer.size == largest]
        writers = [group for buffer in buffers for group in self._writers[buffer][-1:]]
        recent = self._groups[-_SIBLING_DISTANCE:]
        readers = [g for buffer in large if (g := self._last_reader.get(buffer)) and g in recent]
        return sorted(writers, key=lambda group: -group.rank) + readers

    def _can_join(self, group: Group, stage: Stage, leaves: Sequence[Value]) -> bool:
        if group.rank == _ALWAYS_FIRST or len(stage.members) + len(stage.copies) >= _MOST_MEMBERS:
            return False
        for leaf in leaves:
            if unreshaped(leaf) in stage.members:
                continue
            for writer in self._writers[self._views[leaf].buffer]:
                # A group that nothing needs yet may move to the end; any other keeps its place.
                if writer is group or (writer.rank > group.rank and group.has_dependents):
                    return False
        return True


def _stages(
    group: Group, shape: Shape, reduction: Reduce | None, accumulate: bool
) -> Iterator[Stage]:
    """The stages of `group` whose loops suit the work."""
    body = group.body
    if reduction:
        same_axes = all(
            isinstance(n.op, Reduce) and n.op.axes == reduction.axes for n in group.producers
        )
        if (
            body
            and body.shape == shape
            and same_axes
            and not any(c.accumulate for c in body.copies)
        ):
            yield body
    elif accumulate:
        if body and body.shape == shape and not group.producers:
            yield body
    else:
        yield from (
            s for s in (body, group.epilogue) if s and math.prod(s.shape) == math.prod(shape)
        )


class _Tree(NamedTuple):
    cost: int
    full_size_leaves: frozenset[Value]


def operation_cost(op: Elementwise) -> int:
    return _COSTS.get(op.name, 1)


def inlined_values(graph: Graph, supported: Callable[[Node], bool], cheap: int) -> set[Value]:
    """A value with one user is inlined. One with several is repeated in each if it is `cheap`."""
    users, outputs = graph.users(), set(graph.outputs)
    native = {x for x in graph.nodes if isinstance(x.op, (Elementwise, Reduce)) and supported(x)}
    trees: dict[Value, _Tree] = {}
    for node in graph.nodes:
        if not (isinstance(node.op, Elementwise) and node in native):
            continue
        value = node.output
        cost, leaves = operation_cost(node.op), set[Value]()
        for operand in dict.fromkeys(node.inputs):
            if operand in trees:
                cost += trees[operand].cost
                leaves |= trees[operand].full_size_leaves
            elif operand.size == value.size:
                leaves.add(operand)
        if value in outputs or not all(n in native and _takes_in(n, value) for n in users[value]):
            continue
        # Work on what a custom kernel gives to nothing else is free in its epilogue.
        in_epilogue = any(isinstance(x.op, CustomKernel) and len(users[x]) == 1 for x in leaves)
        repeatable = cost <= cheap and len(leaves) <= 1 and not in_epilogue
        if repeatable or (len(users[value]) == 1 and cost <= _LARGEST_TREE):
            trees[value] = _Tree(cost, frozenset(leaves))
    return set(trees)


def _takes_in(user: Node, value: Value) -> bool:
    """A user that stretches the value would compute each element many times."""
    if isinstance(user.op, Elementwise):
        return user.output.size == value.size
    return isinstance(user.op, Reduce)
