"""Variables and functions as the graph holds them. A function keeps its inputs alive."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from nnrt.base.arrays import DType, Shape
from nnrt.graph.core import FLOAT32
from nnrt.nnabla.context import get_current_context, own_name
from nnrt.nnabla.engine.buffers import Buffer
from nnrt.nnabla.engine.scheduler import backlog
from nnrt.nnabla.engine.templates import Mask
from nnrt.nnabla.engine.terms import Term
from nnrt.nnabla.errors import GraphError


class Storage:
    """Data and a gradient. Unlinked variables share one."""

    __slots__ = ("_grad", "data", "shape")
    as_array: ClassVar[Callable[[Storage], Any]]  # set by `NdArray`, which builds on this module

    def __init__(self, shape: Shape, data: Buffer | None = None) -> None:
        self.shape, self.data = shape, data or Buffer(shape)
        self._grad: Buffer | None = None

    @property
    def grad(self) -> Buffer:
        self._grad = self._grad or Buffer(self.shape, is_transient=True)
        return self._grad

    @grad.setter
    def grad(self, buffer: Buffer) -> None:
        self._grad = buffer

    def term(self, dtype: DType = FLOAT32) -> Term:
        return self.data.term(self.shape, dtype)

    def resize(self, shape: Shape) -> None:
        if math.prod(shape) != math.prod(self.shape):
            old, self._grad = self.data, None
            self.data = Buffer(shape, old.is_transient)
            self.data.is_state = old.is_state
        self.shape = shape

    def make_state(self) -> None:
        """Programs will work on it in place."""
        for buffer in (self.data, self.grad):
            buffer.is_state = True
            buffer.keep()


class Node:
    __slots__ = (
        "__weakref__",
        "_handle",
        "is_disposable",
        "is_persistent",
        "name",
        "need_grad",
        "order",
        "parent",
        "readers",
        "stated_need",
        "storage",
    )
    new_variable: ClassVar[Callable[[Node], Any]]  # set by `Variable`
    edition: ClassVar[int] = 0  # goes up whenever a graph changes, other than by growing

    def __init__(
        self, storage: Storage, parent: Function | None = None, need_grad: bool | None = None
    ) -> None:
        self.storage, self.parent, self.name = storage, parent, ""
        self.stated_need = need_grad  # None leaves it to the parent
        self.need_grad = bool(need_grad) if parent is None else parent.need_grad
        self.is_persistent = False
        self.is_disposable = False  # whether its data may go when the user's variable does
        self.readers: list[weakref.ref[Function]] = []
        self.order: tuple[int, Sequence[Function]] | None = None  # as of an edition
        self._handle: weakref.ref[Any] | None = None

    @property
    def is_held(self) -> bool:
        """Whether the user has its variable."""
        return bool(self._handle and self._handle())

    def variable(self) -> Any:
        return (self._handle and self._handle()) or Node.new_variable(self)

    def attach(self, variable: Any) -> None:
        self._handle, variable._node = weakref.ref(variable), self

    def functions(self) -> list[Function]:
        """Those that read it."""
        alive = (function for link in self.readers if (function := link()))
        return [function for function in dict.fromkeys(alive) if self in function.nodes]

    def add_reader(self, link: weakref.ref[Function]) -> None:
        self.readers.append(link)
        if (count := len(self.readers)) > 8 and count & (count - 1) == 0:
            self.readers = [each for each in self.readers if each()]


@dataclass
class Info:
    type_name: str
    args: dict[str, Any]
    tags: dict[str, Any] = field(default_factory=dict)


class Function:
    """A function in a graph."""

    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self.name, self.settings, self.context = name, settings, get_current_context()
        self.runs_on = own_name(self.context)
        self.nodes: list[Node] = []  # its inputs
        self._all_nodes: Sequence[Node] = ()  # once some inputs have been switched off
        self.after: Sequence[Node] = ()  # which it does not read, but follows
        self.storages: Sequence[Storage] = ()  # of its outputs
        self.links: Sequence[weakref.ref[Node]] = ()  # to its outputs
        self.wanted: Mask = ()  # whether each input needs a gradient
        self.need_grad, self.rank = False, 0
        self.tags: dict[str, Any] = {}

    def prepare(self, inputs: Sequence[Storage]) -> Sequence[Shape]:
        """The shapes of its outputs."""
        raise NotImplementedError

    def run(self, inputs: Sequence[Storage], outputs: Sequence[Storage]) -> None:
        raise NotImplementedError

    def propagate(
        self, inputs: Sequence[Storage], outputs: Sequence[Storage], wanted: Mask, arriving: Mask
    ) -> None:
        """Add to the gradients of the `wanted` inputs."""
        raise NotImplementedError

    def release(self) -> None:
        """Forget what it keeps for a backward pass."""

    def refresh_needs(self) -> None:
        self.wanted = tuple([x.need_grad for x in self.nodes])
        self.need_grad = True in self.wanted
        for link in self.links:
            if (y := link()) and y.stated_need is None and y.parent is self:
                y.need_grad = self.need_grad

    # The rest is nnabla's interface.

    def __repr__(self) -> str:
        return self.name

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: list(x) if isinstance(x, tuple) else x for name, x in self.settings.items()}

    args = arguments

    @property
    def info(self) -> Info:
        return Info(self.name, self.arguments, self.tags)

    @property
    def inputs(self) -> list[Any]:
        return [x.variable() for x in self._all_nodes or self.nodes]

    @property
    def outputs(self) -> list[Any]:
        pairs = zip(self.links, self.storages, strict=True)
        return [(link() or Node(storage, self)).variable() for link, storage in pairs]

    def min_outputs(self) -> int:
        return len(self.storages)

    def set_active_input_mask(self, mask: Sequence[bool]) -> None:
        """Of `add_n` and `mul_n`: what lies behind the other inputs is left out of every pass."""
        self._all_nodes = self._all_nodes or self.nodes
        if self.name not in ("AddN", "MulN") or len(mask) != len(self._all_nodes) or not any(mask):
            raise GraphError("the mask is for AddN or MulN, with a flag for each input and one set")
        self.nodes = list(itertools.compress(self._all_nodes, mask))
        Node.edition += 1

    def setup(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        for y, shape in zip(outputs, self.prepare(_storages(inputs)), strict=False):
            y._storage.resize(shape)

    def forward(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Run this function alone, on these variables."""
        backlog.begin(self.runs_on)
        self.wanted = tuple(x.need_grad for x in inputs)
        self.run(_storages(inputs), _storages(outputs))
        Node.edition += 1
        backlog.end()

    def backward(
        self, inputs: Sequence[Any], outputs: Sequence[Any], accum: Sequence[bool] | None = None
    ) -> None:
        """Where `accum` is false, an input's gradient is replaced, and not added to."""
        backlog.begin(self.runs_on)
        for x, adds in zip(inputs, accum or (), strict=False):
            if x.need_grad and not adds:
                x.grad.fill(0)
        wanted = tuple(x.need_grad for x in inputs)
        if True in wanted:
            self.propagate(_storages(inputs), _storages(outputs), wanted, (True,) * len(outputs))
        backlog.end()


def _storages(variables: Sequence[Any]) -> list[Storage]:
    return [x._storage for x in variables]
