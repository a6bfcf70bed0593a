"""Fused kernels as loop nests and scalar expressions, for a back end to print.

They hold numbers and primitives only, never a name from a model file. Equal kernels share code.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnrt.base.arrays import DType, Shape
from nnrt.compiler.memory import View
from nnrt.graph.core import Constant, Node, Origin, Primitive
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import Reducer


class CustomKernel(Primitive):
    """A back end's own primitive with a hand-shaped generator, which can take on an epilogue."""

    def takes(self, number: int, view: View) -> bool:
        """Whether it can read an input with these strides. If not, it gets a dense copy."""
        return True


@dataclass(frozen=True)
class Access:
    """Memory reached through the kernel's pointer number `slot`."""

    slot: int
    strides: Shape
    dtype: DType


@dataclass(frozen=True)
class Apply:
    op: Elementwise
    operands: tuple[int, ...]  # earlier terms

    @property
    def dtype(self) -> DType:
        return self.op.dtype


@dataclass(frozen=True)
class Incoming:
    """In an epilogue: one of the results of the custom kernel, or of the reductions."""

    index: int
    dtype: DType


Term = Access | Constant | Apply | Incoming


class Store(NamedTuple):
    term: int
    access: Access
    accumulate: bool = False  # several iterations may add to one cell


@dataclass(frozen=True)
class Expression:
    terms: tuple[Term, ...] = ()
    stores: tuple[Store, ...] = ()

    def loads(self) -> list[Access]:
        return [term for term in self.terms if isinstance(term, Access)]

    def accesses(self) -> list[Access]:
        return [*self.loads(), *(store.access for store in self.stores)]

    def restrided(self, change: Callable[[Shape], Shape]) -> "Expression":
        return self.mapped(lambda access: replace(access, strides=change(access.strides)))

    def mapped(self, moved: Callable[[Access], Access]) -> "Expression":
        return Expression(
            tuple(moved(term) if isinstance(term, Access) else term for term in self.terms),
            tuple(store._replace(access=moved(store.access)) for store in self.stores),
        )


@dataclass(frozen=True)
class MapKernel:
    """`body` for every index of `shape`, reducing over `axes`; then `epilogue` for each result."""

    shape: Shape
    body: Expression
    axes: tuple[int, ...] = ()
    reductions: tuple[tuple[Reducer, int], ...] = ()  # how, and which term of the body
    epilogue: Expression = Expression()

    def accesses(self) -> list[Access]:
        return self.body.accesses() + self.epilogue.accesses()


@dataclass(frozen=True)
class EpilogueKernel:
    """`op` on `operands`, then `epilogue` for every index of `shape`."""

    op: CustomKernel
    operands: tuple[tuple[Shape, Access], ...]
    shape: Shape
    epilogue: Expression

    def accesses(self) -> list[Access]:
        return [access for _, access in self.operands] + self.epilogue.accesses()


@dataclass(frozen=True)
class RowChain:
    """Kernels over the same (rows, cells). Each row goes through all of them in turn."""

    links: tuple[MapKernel, ...]

    @property
    def shape(self) -> Shape:
        return self.links[0].shape

    def accesses(self) -> list[Access]:
        return [access for link in self.links for access in link.accesses()]


Kernel = MapKernel | EpilogueKernel | RowChain


@dataclass(eq=False)
class Launch:
    """A kernel with the view behind each of its slots."""

    kernel: Kernel
    views: Sequence[View]
    origins: Sequence[Origin | None] = ()


@dataclass(eq=False)
class HostStep:
    """A node with no generator: its NumPy form runs between native steps."""

    node: Node
    inputs: Sequence[View]
    outputs: Sequence[View]

    @property
    def views(self) -> Sequence[View]:
        return [*self.inputs, *self.outputs]

    @property
    def origins(self) -> Sequence[Origin | None]:
        return [self.node.origin]


@dataclass(eq=False)
class Repeat:
    count: int
    steps: Sequence["Step"] = ()
    goes_on: View | None = None  # a bool that ends it early, if it is false before a turn

    @property
    def views(self) -> Sequence[View]:
        views = [view for step in self.steps for view in step.views]
        return [*views, self.goes_on] if self.goes_on else views


Step = Launch | HostStep | Repeat


def copy_launch(source: View, target: View, origins: Sequence[Origin | None] = ()) -> Launch:
    load, store = (Access(n, x.strides, x.buffer.dtype) for n, x in enumerate((source, target)))
    kernel = MapKernel(source.shape, Expression((load,), (Store(0, store),)))
    return Launch(kernel, [source, target], origins)


def leaf_steps(steps: Sequence[Step]) -> Iterator[Launch | HostStep]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from leaf_steps(step.steps)
        else:
            yield step
