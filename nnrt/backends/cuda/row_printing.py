"""The CUDA C of reductions, and of what has been joined to them."""

import math
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence

from nnrt.backends.cuda.calls import Call, counters
from nnrt.backends.cuda.free_sizes import computed, is_free
from nnrt.backends.cuda.printing import (
    BLOCK,
    UNROLL,
    Writer,
    accesses_to,
    cell_of,
    each,
    is_multiple,
    stored_slots,
)
from nnrt.backends.cuda.rows import MOST_TERMS, Phase, Rows
from nnrt.backends.cuda.templates import scratch
from nnrt.base.arrays import DType, ceil_div, working_type
from nnrt.compiler import printer
from nnrt.compiler.kernels import Access, Store
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.reductions import Reducer, neutral

MOST_HELD = 32  # cells of one value that a thread keeps in registers
_MOST_UNROLLED_TERMS = 256
_LONGEST_STRETCH = 2**29  # so that a 32-bit counter cannot overflow


class RowWalk:
    """Prints the phases for thread `lane` of row `i`, which is past the end unless it is `live`.

    Stored values that a later phase reads, or that are `wanted` afterwards, are in `held<slot>`.
    Those in `private` buffers then never reach memory. A row of a free length has no such
    values, unless it is known to be no longer than `longest`.
    """

    def __init__(
        self,
        rows: Rows,
        lanes: int,
        parts: int,
        private: Collection[Buffer],
        wanted: Collection[int] = (),
        longest: int = 2**62,
    ) -> None:
        self._rows, self._lanes, self._parts = rows, lanes, parts
        self._terms = math.prod(rows.reduced)
        self.turns = ceil_div(longest if is_free(self._terms) else self._terms, lanes)
        stored: set[int] = set()
        self._held, from_memory = set(wanted), set[int]()
        for expression in (x for phase in rows.phases for x in (phase.body, phase.epilogue)):
            for access in expression.loads():
                (self._held if access.slot in stored else from_memory).add(access.slot)
            stored |= stored_slots(expression)
        self._per_row = {s.access.slot: s for phase in rows.phases for s in phase.epilogue.stores}
        if self.turns > MOST_HELD or parts > 1:
            from_memory |= self._held - self._per_row.keys()
            self._held &= self._per_row.keys()
        unread = stored - from_memory
        self.unstored = {slot for slot in unread if rows.views[slot].buffer.root in private}
        self._overwrites = not from_memory.isdisjoint(self._per_row)
        self._ready: set[int] = set()

    def totals(self) -> Iterator[tuple[str, Reducer, DType]]:
        for phase in self._rows.phases:
            yield from self._totals(phase)

    def _totals(self, phase: Phase) -> list[tuple[str, Reducer, DType]]:
        number = [other is phase for other in self._rows.phases].index(True)
        return [
            (f"total{number}_{n}", kind, phase.body.terms[term].dtype)
            for n, (kind, term) in enumerate(phase.reductions)
        ]

    def begin(self, writer: Writer) -> None:
        rows, self._writer = self._rows, writer
        accesses = accesses_to(rows.views)
        self._outer = writer.offsets("i", rows.shape, range(len(rows.kept)), accesses)
        for slot in sorted(self._held | self._per_row.keys()):
            kind = printer.register_type(accesses[slot].dtype)
            size = 1 if slot in self._per_row else self.turns
            writer.lines.append(f"{kind} held{slot}[{size}] = {{}};")
        for total, how, dtype in self.totals():
            writer.lines.append(f"{printer.register_type(dtype)} {total} = {identity(how, dtype)};")

    def walk(self, phases: Sequence[Phase], incoming: Sequence[str] = ()) -> None:
        """The bodies, on the cells of block `part`. `incoming` knows the turn as `j`."""
        writer, rows, lines, parts = self._writer, self._rows, self._writer.lines, self._parts
        accesses = [access for phase in phases for access in phase.body.accesses()]
        size = sum(len(phase.body.terms) for phase in phases)
        in_registers = incoming or any(
            a.slot in self._held - self._per_row.keys() for a in accesses
        )
        terms, is_stretched = writer.number(self._terms), False
        totals = [x for phase in phases for x in self._totals(phase)]
        if in_registers or (parts == 1 and self.turns * size <= _MOST_UNROLLED_TERMS):
            inside = f"if (r < {terms}) "
            if not is_free(self._terms) and self._terms % self._lanes == 0:
                inside = ""
            lines += ["if (live) {", each("j", self.turns), "{"]
            lines += [f"const int r = lane + j * {self._lanes};", f"{inside}{{"]
        else:
            first = f"({writer.index})part * {self._lanes} + lane" if parts > 1 else "lane"
            step, factor = self._lanes * parts, max(1, min(8, _MOST_UNROLLED_TERMS // size))
            lines.append("if (live) {")
            if is_stretched := is_free(self._terms):
                first, terms = self._begin_stretch(first, step, totals)
            loop = f"{writer.index} r = {first}; r < {terms}; r += {step}"
            lines += [f"{UNROLL} {factor}", f"for ({loop}) {{", "{"]
        inner = writer.offsets("r", rows.shape, range(len(rows.kept), len(rows.shape)), accesses)
        offsets = {access: f"{self._outer[access]} + {inner[access]}" for access in inner}
        for phase in phases:
            lines.append("{")
            writer.compute(phase.body, lambda access: self._load(access, offsets), incoming)
            for store in phase.body.stores:
                if store.access.slot in self._held:
                    self._hold(store, "j")
                if store.access.slot not in self.unstored:
                    writer.store(store, offsets[store.access], f"t{store.term}")
            for (total, how, _), (_, term) in zip(
                self._totals(phase), phase.reductions, strict=True
            ):
                lines.append(f"{total} = {how.title()}::of({total}, t{term});")
            lines.append("}")
        if is_stretched:
            ends = (f"{x} = {how.title()}::of({x}_before, {x});" for x, how, _ in totals)
            lines += ["}}", *ends, "}}"]
        else:
            lines.append("}}}")

    def _begin_stretch(
        self, first: str, step: int, totals: Sequence[tuple[str, Reducer, DType]]
    ) -> tuple[str, str]:
        """Sums start afresh in each stretch of a row, to stay accurate. Returns its ends."""
        index, terms = self._writer.index, self._writer.number(self._terms)
        cells = step * min(MOST_TERMS, _LONGEST_STRETCH // step)
        self._writer.lines += [
            f"for ({index} start = {first}; start < {terms}; start += {cells}) {{",
            f"const {index} stop = {terms} - start < {cells} ? {terms} : start + {cells};",
            *(
                f"const auto {x}_before = {x}; {x} = {identity(how, dtype)};"
                for x, how, dtype in totals
            ),
        ]
        return "start", "stop"

    def combine(self, phases: Sequence[Phase], apart: int) -> None:
        """Every lane gets the totals of the row."""
        for total, how, _ in (x for phase in phases for x in self._totals(phase)):
            across = f"across_lanes<{how.title()}, {self._lanes}, {apart}>"
            self._writer.lines.append(f"{total} = {across}({total});")

    def conclude(self, phases: Sequence[Phase]) -> None:
        """Every lane computes the epilogues."""
        for phase in phases:
            if phase.epilogue.stores:
                totals = [name for name, _, _ in self._totals(phase)]
                self._writer.lines.append("if (live) {")
                self._writer.compute(phase.epilogue, lambda a: self._load(a, self._outer), totals)
                for store in phase.epilogue.stores:
                    self._hold(store, "0")
                self._writer.lines.append("}")

    def end(self) -> None:
        """One lane stores the results, once no other can still want what they replace."""
        lines = self._writer.lines
        if self._overwrites and self._lanes > 1:
            lines.append("__syncthreads();")
        lines.append("if (live && lane == 0) {")
        for slot, store in self._per_row.items():
            if slot not in self.unstored:
                self._writer.store(store, self._outer[store.access], f"held{slot}[0]")
        lines.append("}")

    def _hold(self, store: Store, turn: str) -> None:
        slot, dtype = store.access.slot, store.access.dtype
        self._writer.lines.append(
            f"held{slot}[{turn}] = {printer.rounded(f't{store.term}', dtype)};"
        )
        self._ready.add(slot)

    def _load(self, access: Access, offsets: Mapping[Access, str]) -> str:
        if access.slot in self._ready:
            return f"held{access.slot}[{0 if access.slot in self._per_row else 'j'}]"
        return cell_of(access, offsets[access])

    def views(self) -> list[View]:
        """A value that stays in registers keeps its slot, but needs no memory."""
        return [
            scratch((1,), view.buffer.dtype) if slot in self.unstored else view
            for slot, view in enumerate(self._rows.views)
        ]


def rows_call(rows: Rows, private: Collection[Buffer]) -> Call:
    """Where blocks share a row, the last to finish combines their parts and goes on alone."""
    (lanes, parts), count = rows.sharing, math.prod(rows.kept)
    width = BLOCK // lanes  # rows in a block
    groups, walk = computed(ceil_div, count, width), RowWalk(rows, lanes, parts, private)
    views, first_extra = walk.views(), len(rows.views)
    if parts > 1:
        types = (working_type(dtype) for _, _, dtype in walk.totals())
        views += [counters(groups), *(scratch((parts, count), dtype) for dtype in types)]
    written = {*rows.written, *range(first_extra, len(views))}
    writer = Writer(views, written, math.prod(rows.shape), count)
    index, lines = writer.index, writer.lines
    lane, row = (f"% {lanes}", f"/ {lanes}") if rows.along_rows else (f"/ {width}", f"% {width}")
    blocks, all_rows = writer.number(groups), writer.number(count)
    apart = 1 if rows.along_rows else width
    lines += [
        f"const int lane = threadIdx.x {lane}, part = block_id / {blocks};",
        f"const {index} i = ({index})(block_id % {blocks}) * {width} + threadIdx.x {row};",
        f"const bool live = {'true' if is_multiple(count, width) else f'i < {all_rows}'};",
    ]
    walk.begin(writer)
    for phases in rows.passes:
        walk.walk(phases)
        walk.combine(phases, apart)
        if parts > 1:
            totals = list(enumerate(walk.totals(), first_extra + 1))
            lines.append("if (live && lane == 0) {")
            lines += [
                f"p{slot}[({index})part * {all_rows} + i] = {x};" for slot, (x, _, _) in totals
            ]
            lines.append("}")
            lines.append(
                f"if (!is_last_block(p{first_extra} + block_id % {blocks}, {parts})) return;"
            )
            lines += [f"{x} = {identity(how, dtype)};" for _, (x, how, dtype) in totals]
            lines += ["if (live) {", f"{UNROLL} 8"]
            lines.append(f"for ({index} r = lane; r < {parts}; r += {lanes}) {{")
            for slot, (x, how, dtype) in totals:
                fresh = f"((volatile {printer.register_type(dtype)}*)p{slot})[r * {all_rows} + i]"
                lines.append(f"{x} = {how.title()}::of({x}, {fresh});")
            lines.append("}}")
            walk.combine(phases, apart)
        walk.conclude(phases)
    walk.end()
    kind = "rows" if len(rows.passes) > 1 else "reduction"
    code = writer.finish(computed(operator.mul, groups, parts), BLOCK)
    return Call(kind, code, views, written, rows.origins, can_share=True)


def identity(kind: Reducer, dtype: DType) -> str:
    return printer.bits(neutral(kind, dtype))
