"""Groups of nodes that run as one step, and how a fused group becomes a kernel."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nnrt.base.arrays import Shape
from nnrt.compiler.kernels import (
    Access,
    Apply,
    CustomKernel,
    EpilogueKernel,
    Expression,
    Incoming,
    Kernel,
    Launch,
    MapKernel,
    Step,
    Store,
    Term,
)
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.core import Constant, Node, Value
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import Reduce
from nnrt.graph.views import Reshape


class Copy(NamedTuple):
    value: Value
    target: View
    accumulate: bool = False


@dataclass(eq=False)
class Stage:
    """The body or the epilogue of a kernel: what it computes for each index of `shape`."""

    shape: Shape
    members: dict[Value, None] = field(default_factory=dict)
    copies: list[Copy] = field(default_factory=list)


@dataclass(eq=False)
class Group:
    """A fused kernel in the making or, with neither stage, a ready `step`."""

    rank: int  # above that of every group in `needs`
    body: Stage | None = None
    epilogue: Stage | None = None
    producers: list[Node] = field(default_factory=list)  # the custom kernel, or the reductions
    operands: Sequence[View] = ()  # of the custom kernel
    step: Step | None = None
    needs: dict["Group", None] = field(default_factory=dict)
    has_dependents: bool = False


def unreshaped(value: Value) -> Value:
    while isinstance(value.op, Reshape):
        value = value.node.inputs[0]
    return value


class KernelWriter:
    """Writes one group's kernel. Members are stored only if their buffer is in `read`."""

    def __init__(
        self,
        group: Group,
        views: Mapping[Value, View],
        inlined: Collection[Value],
        read: Collection[Buffer],
    ) -> None:
        self._group, self._views, self._inlined, self._read = group, views, inlined, read
        self._slots: dict[View, int] = {}
        self._terms: dict[Term, int] = {}
        self._known: dict[Value, int] = {}
        self._origins = [node.origin for node in group.producers]

    def launch(self) -> Launch:
        kernel = self._kernel()
        return Launch(kernel, list(self._slots), self._origins)

    def _kernel(self) -> Kernel:
        group = self._group
        results = (value for node in group.producers for value in node.outputs)
        incoming = {value: Incoming(i, value.dtype) for i, value in enumerate(results)}
        if group.body is None:
            (custom,) = group.producers
            assert isinstance(custom.op, CustomKernel) and group.epilogue
            operands = tuple((x.shape, self._access(x)) for x in group.operands)
            epilogue = self._expression(group.epilogue, incoming)
            return EpilogueKernel(custom.op, operands, group.epilogue.shape, epilogue)

        body = self._expression(group.body, {})
        if group.epilogue is None:
            return MapKernel(group.body.shape, body)
        reducers = [(n.op, n.inputs[0]) for n in group.producers if isinstance(n.op, Reduce)]
        reductions = tuple((op.kind, self._term(x, x.shape, group.body)) for op, x in reducers)
        body = Expression(tuple(self._terms), body.stores)
        epilogue = self._expression(group.epilogue, incoming)
        axes = reducers[0][0].axes
        return MapKernel(group.body.shape, body, axes, reductions, epilogue)

    def _expression(self, stage: Stage, incoming: Mapping[Value, Incoming]) -> Expression:
        self._terms = {}
        self._known = {value: self._add(term) for value, term in incoming.items()}
        stores = []
        for value in stage.members:
            if value not in self._known:
                self._known[value] = self._apply(value, stage)
            if (view := self._views[value]).buffer in self._read:
                stores.append(Store(self._known[value], self._access(view, stage)))
        for value, target, accumulate in stage.copies:
            term = self._term(value, value.shape, stage)
            self._origins.append(value.node.origin)
            stores.append(Store(term, self._access(target, stage), accumulate))
        return Expression(tuple(self._terms), tuple(stores))

    def _term(self, value: Value, shape: Shape, stage: Stage) -> int:
        """`value`, as an operand of a node whose result has `shape`."""
        if (source := unreshaped(value)) in self._known:
            return self._known[source]
        if isinstance(value.op, Constant) and value.size == 1:
            return self._add(value.op)
        if value in self._inlined:
            self._known[value] = self._apply(value, stage)
            return self._known[value]
        return self._add(self._access(self._views[value].stretched(shape), stage))

    def _apply(self, value: Value, stage: Stage) -> int:
        assert isinstance(value.op, Elementwise)
        operands = tuple(self._term(x, value.shape, stage) for x in value.node.inputs)
        self._origins.append(value.node.origin)
        return self._add(Apply(value.op, operands))

    def _add(self, term: Term) -> int:
        return self._terms.setdefault(term, len(self._terms))

    def _access(self, view: View, stage: Stage | None = None) -> Access:
        fitted = view.reshaped(stage.shape) if stage else view
        assert fitted is not None
        slot = self._slots.setdefault(fitted, len(self._slots))
        return Access(slot, fitted.strides, view.buffer.dtype)
