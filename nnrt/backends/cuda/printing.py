"""Kernels as CUDA C: one-dimensional launches of whole warps, with no return before a barrier."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from nnrt.backends.cuda.free_sizes import Numbers, computed, is_free, typical
from nnrt.base.arrays import Shape, ceil_div, round_up
from nnrt.compiler import printer
from nnrt.compiler.addressing import alignment, common_factor
from nnrt.compiler.kernels import Access, Expression, MapKernel, Store
from nnrt.compiler.memory import View, coalesce, span
from nnrt.graph.sizes import hint_of
from nnrt.graph.views import permuted

WARP, BLOCK = 32, 256
PACK = 4  # cells that one instruction loads or stores
UNROLL = "#pragma unroll"
_WORTH_PACKING = 2**16  # with fewer cells, more threads finish sooner than wider ones
_NARROW_CELLS = 2**30
_OPEN_TYPE = "OFFSET"  # stands for the type of offsets until the sizes are known


@dataclass(frozen=True)
class Code:
    """A kernel whose arguments are addresses, and then its free sizes."""

    parameters: tuple[str, ...]  # the type of each pointer `p<n>`
    body: str  # it knows its block as `block_id`
    grid: int
    block: int
    resident_blocks: int = 0  # if not 0, registers are limited so that this many fit a processor
    takes_table: bool = False  # its first argument is then an array of the addresses
    sizes: tuple[int, ...] = ()  # each is the argument `size<n>`
    reaches: tuple[int, ...] = ()  # what its offsets count to, if a call's sizes decide their type
    limits: tuple[tuple[int, int], ...] = ()  # it runs only where each first is at most its second
    is_wide: bool = False  # whether that type has 64 bits
    digest: str = ""  # of its text

    def __post_init__(self) -> None:
        if not self.digest:
            text = f"{self.block} {self.signature} {self.body}"
            object.__setattr__(self, "digest", hashlib.sha256(text.encode()).hexdigest()[:24])

    @property
    def signature(self) -> str:
        pointers = (f"{kind} p{slot}" for slot, kind in enumerate(self.parameters))
        return ", ".join([*pointers, *(f"long long size{n}" for n in range(len(self.sizes)))])

    @property
    def name(self) -> str:
        return f"k{self.digest}{'_wide' * self.is_wide}"

    @property
    def source(self) -> str:
        bounds = f"{self.block}, {self.resident_blocks}" if self.resident_blocks else self.block
        body = self.body.replace(_OPEN_TYPE, "long long" if self.is_wide else "int")
        return (
            f'extern "C" __global__ void __launch_bounds__({bounds}) '
            f"{self.name}({self.signature}) {{\n"
            f"const unsigned block_id = blockIdx.x;\n{body}\n}}\n"
        )

    def at(self, number: Numbers) -> "Code":
        """At the sizes of one call."""
        return replace(
            self,
            grid=number(self.grid),
            sizes=tuple(map(number, self.sizes)),
            limits=tuple((number(low), number(high)) for low, high in self.limits),
            is_wide=max(map(number, self.reaches), default=0) >= _NARROW_CELLS,
        )


class Writer:
    """Collects the lines of one kernel, in which view number `n` is the pointer `p<n>`.

    The kernel changes only the `written` views, and counts no further than `cells`.
    """

    def __init__(self, views: Sequence[View], written: Collection[int], *cells: int) -> None:
        reaches = [*cells, *map(_reach, views)]
        self._reaches = tuple(dict.fromkeys(filter(is_free, reaches)))
        # Offsets take 64 bits only where they must: such division is slow on a GPU.
        if any(not is_free(reach) and reach >= _NARROW_CELLS for reach in reaches):
            self.index = "long long"
        else:
            self.index = _OPEN_TYPE if self._reaches else "int"
        self.lines: list[str] = []
        self._views = views
        self._sizes: dict[int, int] = {}
        changing = {views[slot].buffer.root for slot in written}
        self._parameters = tuple(
            ("{}*" if view.buffer.root in changing else "const {}* __restrict__").format(
                printer.memory_type(view.buffer.dtype)
            )
            for view in views
        )

    def number(self, size: int) -> str:
        """Any size that may be free must be written through this."""
        if not is_free(size):
            return f"{size:d}"
        return f"({self.index})size{self._sizes.setdefault(size, len(self._sizes))}"

    def unsigned(self, size: int) -> str:
        return f"(unsigned {self.index}){self.number(size)}" if is_free(size) else f"{size}u"

    def unravelled(self, counter: str, sizes: Sequence[int]) -> list[str]:
        """The index on each axis when `counter` counts through `sizes`."""
        return [
            f"{counter} / {self.number(math.prod(sizes[axis + 1 :]))}"
            + (f" % {self.number(size)}" if axis else "")
            for axis, size in enumerate(sizes)
        ]

    def weighted(self, digits: Sequence[str], steps: Sequence[int]) -> str:
        pairs = zip(digits, steps, strict=True)
        return " + ".join(f"{x} * {self.number(step)}" for x, step in pairs if step != 0) or "0"

    def digits(self, counter: str, sizes: Sequence[int]) -> list[str]:
        """Declare the index on each axis when `counter` counts through `sizes`."""
        positions = self.unravelled(f"(unsigned {self.index}){counter}", sizes)
        for axis, position in enumerate(positions):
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
        return {a: self.weighted(digits, steps) for a, steps in zip(accesses, strides, strict=True)}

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
                offset = f"{offsets[access]} + v * {self.number(steps[access])}"
                self.store(store, offset, f"t{term}")
        self.lines += ["}", *whole]

    def pack(self, access: Access, offset: str, step: int) -> str:
        """`PACK` cells that are `step` apart, the first at a multiple of `PACK` along its axis."""
        start = f"p{access.slot} + ({offset})"
        if step == 1 and is_packed(self._views[access.slot]):
            return f"load_pack({start})"
        return f"gather_pack({start}, {self.number(step)})"

    def one_thread_each(self, count: int, cells: int = 1) -> tuple[int, int]:
        """Start a kernel in which `i` counts to `count` by `cells`. Returns its grid and block."""
        block = BLOCK if is_free(count) else min(BLOCK, round_up(count // cells, WARP))
        thread = f"({self.index})block_id * {block} + threadIdx.x"
        self.lines += [
            f"{self.index} i = {thread if cells == 1 else f'({thread}) * {cells}'};",
            f"if (i >= {self.number(count)}) return;",
        ]
        return computed(ceil_div, count, cells * block), block

    def finish(self, grid: int, block: int, resident_blocks: int = 0) -> Code:
        body, sizes = "\n".join(self.lines), tuple(self._sizes)
        reaches = self._reaches if self.index == _OPEN_TYPE else ()
        return Code(
            self._parameters, body, grid, block, resident_blocks, sizes=sizes, reaches=reaches
        )


def each(counter: str, count: int) -> str:
    """The head of a loop that is unrolled in full."""
    return f"{UNROLL}\nfor (int {counter} = 0; {counter} < {count}; {counter}++)"


def _reach(view: View) -> int:
    if is_free(*view.shape, *view.strides, view.buffer.size):
        return view.buffer.root.size
    return span(view.shape, view.strides)


def is_multiple(size: int, factor: int) -> bool:
    """At any values of its symbols."""
    return common_factor(size) % factor == 0


def accesses_to(views: Iterable[View]) -> list[Access]:
    return [Access(slot, view.strides, view.buffer.dtype) for slot, view in enumerate(views)]


def cell_of(access: Access, offset: str) -> str:
    return printer.loaded(f"p{access.slot}[{offset}]", access.dtype)


def stored_slots(*expressions: Expression) -> set[int]:
    return {store.access.slot for expression in expressions for store in expression.stores}


def is_packed(view: View) -> bool:
    """Whether its memory consists of whole, aligned packs."""
    pairs = zip(view.shape, view.strides, strict=True)
    axes = [(step, size) for size, step in pairs if size != 1 and step != 0]
    axes.sort(key=lambda axis: (hint_of(axis[0]), is_free(axis[0]), hint_of(axis[1])), reverse=True)
    sizes, (steps,) = coalesce(tuple(size for _, size in axes), [tuple(step for step, _ in axes)])
    return steps[-1:] == (1,) and common_factor(sizes[-1], *steps[:-1], alignment(view)) % PACK == 0


def pack_steps(
    shape: Shape, axes: Sequence[int], accesses: Sequence[Access]
) -> dict[Access, int] | None:
    """How far each access moves within a pack, if counting through `axes` can go by packs."""
    sizes, strides = coalesce(permuted(shape, axes), [permuted(a.strides, axes) for a in accesses])
    if not sizes or not is_multiple(sizes[-1], PACK):
        return None
    return {access: steps[-1] for access, steps in zip(accesses, strides, strict=True)}


def elementwise_code(kernel: MapKernel, views: Sequence[View]) -> Code:
    shape, body, axes = kernel.shape, kernel.body, range(len(kernel.shape))
    cells, accesses = math.prod(shape), body.accesses()
    writer = Writer(views, stored_slots(body), cells)
    steps = pack_steps(shape, axes, accesses) if typical(cells) >= _WORTH_PACKING else None
    if any(store.accumulate for store in body.stores):  # neighbours' atomics go together
        steps = None
    launch = writer.one_thread_each(cells, PACK if steps else 1)
    offsets = writer.offsets("i", shape, axes, accesses)
    writer.run_packed(body, offsets, steps) if steps else writer.run(body, offsets)
    return writer.finish(*launch)
