"""Kernels as CUDA C: one-dimensional launches of whole warps, with no return before a barrier."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nnrt.base.arrays import Shape, ceil_div, round_up
from nnrt.compiler import printer
from nnrt.compiler.addressing import alignment
from nnrt.compiler.kernels import Access, Expression, MapKernel, Store
from nnrt.compiler.memory import View, coalesce, span
from nnrt.graph.views import permuted

WARP, BLOCK = 32, 256
PACK = 4  # cells that one instruction loads or stores
UNROLL = "#pragma unroll"
_WORTH_PACKING = 2**16  # with fewer cells, more threads finish sooner than wider ones


@dataclass(frozen=True)
class Code:
    """A kernel whose arguments are all addresses. Its name is a digest of its text."""

    parameters: tuple[str, ...]  # the type of each pointer `p<n>`
    body: str  # it knows its block as `block_id`
    grid: int
    block: int
    resident_blocks: int = 0  # if not 0, registers are limited so that this many fit a processor
    takes_table: bool = False  # its one argument is then an array of the addresses

    @property
    def signature(self) -> str:
        return ", ".join(f"{kind} p{slot}" for slot, kind in enumerate(self.parameters))

    @cached_property
    def name(self) -> str:
        text = f"{self.block} {self.signature} {self.body}"
        return "k" + hashlib.sha256(text.encode()).hexdigest()[:24]

    @property
    def source(self) -> str:
        bounds = f"{self.block}, {self.resident_blocks}" if self.resident_blocks else self.block
        return (
            f'extern "C" __global__ void __launch_bounds__({bounds}) '
            f"{self.name}({self.signature}) {{\n"
            f"const unsigned block_id = blockIdx.x;\n{self.body}\n}}\n"
        )


class Writer:
    """Collects the lines of one kernel, in which view number `n` is the pointer `p<n>`.

    The kernel changes only the `written` views, and counts no further than `cells`.
    """

    def __init__(self, views: Sequence[View], written: Collection[int], cells: int) -> None:
        reach = max((span(view.shape, view.strides) for view in views), default=0)
        # Offsets take 64 bits only where they must: such division is slow on a GPU.
        self.index = "int" if max(reach, cells) < 2**30 else "long long"
        self.lines: list[str] = []
        self._views = views
        changing = {views[slot].buffer.root for slot in written}
        self._parameters = tuple(
            ("{}*" if view.buffer.root in changing else "const {}* __restrict__").format(
                printer.memory_type(view.buffer.dtype)
            )
            for view in views
        )

    def digits(self, counter: str, sizes: Sequence[int]) -> list[str]:
        """Declare the index on each axis when `counter` counts through `sizes`."""
        for axis, position in enumerate(unravelled(f"(unsigned {self.index}){counter}", sizes)):
            self.lines.append(f"{self.index} {counter}{axis} = {position};")
        return [f"{counter}{axis}" for axis in range(len(sizes))]

    def offsets(
        self, counter: str, shape: Shape, axes: Sequence[int], accesses: Iterable[Access]
    ) -> dict[Access, str]:
        """Where each access is when `counter` counts through `axes` in row-major order."""
        accesses = list(accesses)
        sizes, strides = coalesce(
            permuted(shape, axes), [permuted(access.strides, axes) for access in accesses]
        )
        digits = self.digits(counter, sizes)
        return {a: weighted(digits, steps) for a, steps in zip(accesses, strides, strict=True)}

    def compute(
        self, expression: Expression, load: Callable[[Access], str], incoming: Sequence[str] = ()
    ) -> None:
        self.lines += printer.declarations(expression, load, incoming, printer.bits)

    def store(self, store: Store, offset: str, value: str) -> None:
        cell = f"p{store.access.slot}[{offset}]"
        value = printer.stored(value, store.access.dtype)
        self.lines.append(
            f"atomicAdd(&{cell}, {value});" if store.accumulate else f"{cell} = {value};"
        )

    def run(
        self, expression: Expression, offsets: Mapping[Access, str], incoming: Sequence[str] = ()
    ) -> None:
        """Every load comes before the first store."""
        self.compute(expression, lambda access: cell_of(access, offsets[access]), incoming)
        for store in expression.stores:
            self.store(store, offsets[store.access], f"t{store.term}")

    def run_packed(
        self,
        expression: Expression,
        offsets: Mapping[Access, str],
        steps: Mapping[Access, int],
        incoming: Sequence[str] = (),
    ) -> None:
        """As `run`, for `PACK` cells that are `steps` apart. `incoming` knows each as `v`."""
        loads, stores = expression.loads(), expression.stores
        for n, access in enumerate(loads):
            self.lines.append(f"auto in{n} = {self.pack(access, offsets[access], steps[access])};")
        for n, store in enumerate(stores):
            self.lines.append(f"Pack<{printer.memory_type(store.access.dtype)}> out{n};")
        self.lines += [each("v", PACK), "{"]
        self.compute(
            expression, lambda a: printer.loaded(f"in{loads.index(a)}.at[v]", a.dtype), incoming
        )
        whole = []
        for n, store in enumerate(stores):
            term, access, accumulate = store
            if not accumulate and steps[access] == 1 and is_packed(self._views[access.slot]):
                self.lines.append(f"out{n}.at[v] = {printer.stored(f't{term}', access.dtype)};")
                whole.append(f"store_pack(p{access.slot} + ({offsets[access]}), out{n});")
            else:
                self.store(store, f"{offsets[access]} + v * {steps[access]}", f"t{term}")
        self.lines += ["}", *whole]

    def pack(self, access: Access, offset: str, step: int) -> str:
        """`PACK` cells that are `step` apart, the first at a multiple of `PACK` along its axis."""
        start = f"p{access.slot} + ({offset})"
        if step == 1 and is_packed(self._views[access.slot]):
            return f"load_pack({start})"
        return f"gather_pack({start}, {step})"

    def one_thread_each(self, count: int, cells: int = 1) -> tuple[int, int]:
        """Start a kernel in which `i` counts to `count` by `cells`. Returns its grid and block."""
        block = min(BLOCK, round_up(count // cells, WARP))
        thread = f"({self.index})block_id * {block} + threadIdx.x"
        self.lines += [
            f"{self.index} i = {thread if cells == 1 else f'({thread}) * {cells}'};",
            f"if (i >= {count}) return;",
        ]
        return ceil_div(count // cells, block), block

    def finish(self, grid: int, block: int, resident_blocks: int = 0) -> Code:
        return Code(self._parameters, "\n".join(self.lines), grid, block, resident_blocks)


def each(counter: str, count: int) -> str:
    """The head of a loop that is unrolled in full."""
    return f"{UNROLL}\nfor (int {counter} = 0; {counter} < {count}; {counter}++)"


def unravelled(counter: str, sizes: Sequence[int]) -> list[str]:
    """The index on each axis when `counter` counts through `sizes`."""
    return [
        f"{counter} / {math.prod(sizes[axis + 1 :])}" + (f" % {size}" if axis else "")
        for axis, size in enumerate(sizes)
    ]


def accesses_to(views: Iterable[View]) -> list[Access]:
    return [Access(slot, view.strides, view.buffer.dtype) for slot, view in enumerate(views)]


def weighted(digits: Sequence[str], steps: Sequence[int]) -> str:
    return " + ".join(f"{x} * {s}" for x, s in zip(digits, steps, strict=True) if s) or "0"


def cell_of(access: Access, offset: str) -> str:
    return printer.loaded(f"p{access.slot}[{offset}]", access.dtype)


def stored_slots(*expressions: Expression) -> set[int]:
    return {store.access.slot for expression in expressions for store in expression.stores}


def is_packed(view: View) -> bool:
    """Whether its memory consists of whole, aligned packs."""
    pairs = zip(view.shape, view.strides, strict=True)
    axes = sorted(((step, size) for size, step in pairs if size > 1 and step), reverse=True)
    sizes, (steps,) = coalesce(tuple(size for _, size in axes), [tuple(step for step, _ in axes)])
    return steps[-1:] == (1,) and math.gcd(sizes[-1], *steps[:-1], alignment(view), PACK) == PACK


def pack_steps(
    shape: Shape, axes: Sequence[int], accesses: Sequence[Access]
) -> dict[Access, int] | None:
    """How far each access moves within a pack, if counting through `axes` can go by packs."""
    sizes, strides = coalesce(permuted(shape, axes), [permuted(a.strides, axes) for a in accesses])
    if not sizes or sizes[-1] % PACK:
        return None
    return {access: steps[-1] for access, steps in zip(accesses, strides, strict=True)}


def elementwise_code(kernel: MapKernel, views: Sequence[View]) -> Code:
    shape, body, axes = kernel.shape, kernel.body, range(len(kernel.shape))
    cells, accesses = math.prod(shape), body.accesses()
    writer = Writer(views, stored_slots(body), cells)
    steps = pack_steps(shape, axes, accesses) if cells >= _WORTH_PACKING else None
    if any(store.accumulate for store in body.stores):  # neighbours' atomics go together
        steps = None
    launch = writer.one_thread_each(cells, PACK if steps else 1)
    offsets = writer.offsets("i", shape, axes, accesses)
    writer.run_packed(body, offsets, steps) if steps else writer.run(body, offsets)
    return writer.finish(*launch)
