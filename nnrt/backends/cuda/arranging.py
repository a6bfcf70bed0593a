"""Putting independent calls side by side, and small kernels into one launch."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from nnrt.backends.cuda.calls import MAPS, Call, Repetition, Task, standing_for
from nnrt.backends.cuda.free_sizes import computed, is_free
from nnrt.backends.cuda.printing import Code
from nnrt.compiler import printer
from nnrt.compiler.addressing import may_overlap
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.core import Node

MOST_BRANCHES = 3  # calls in a stage
_STAGE_REACH = 3  # stages that a call may move up; more would keep its results alive for longer
_MOST_REGIONS = 16  # of one buffer that are told apart
_MOST_ARGUMENTS = 256  # a kernel's arguments have 4 KiB
_MOST_BLOCKS = 2**30
_MOST_SIZES = 192  # that share those bytes with the addresses


@dataclass(eq=False)
class Stage:
    """Calls that may run in any order, or at once."""

    apart: list[Call] = field(default_factory=list)
    shared: list[Call] = field(default_factory=list)  # these become one launch
    blocks: int = 0  # of that launch, as far as they are known
    sizes: int = 0  # that it takes, at most

    @property
    def views(self) -> list[View]:
        return [view for call in (*self.apart, *self.shared) for view in call.views]

    def has_room(self, call: Call) -> bool:
        if call.can_share and self.shared:
            blocks, sizes = _needs(call)
            return self.blocks + blocks <= _MOST_BLOCKS and self.sizes + sizes <= _MOST_SIZES
        return len(self.apart) + bool(self.shared) < MOST_BRANCHES

    def add(self, call: Call) -> None:
        (self.shared if call.can_share else self.apart).append(call)
        blocks, sizes = _needs(call) if call.can_share else (0, 0)
        self.blocks, self.sizes = self.blocks + blocks, self.sizes + sizes

    def calls(self) -> list[Call]:
        return self.apart + (self.shared if len(self.shared) < 2 else [_bundle(self.shared)])


class _History:
    """The stages that have touched one buffer."""

    def __init__(self) -> None:
        self.read = self.written = self._anywhere = -1
        self._regions: list[tuple[View, int]] = []

    def last_write_to(self, view: View) -> int:
        clashes = (stage for region, stage in self._regions if may_overlap(region, view))
        return max([self._anywhere, *clashes])

    def write(self, view: View, stage: int) -> None:
        self.written = max(self.written, stage)
        self._regions.append((view, stage))
        if len(self._regions) > _MOST_REGIONS or self.read >= 0:
            self._anywhere, self._regions = self.written, []


def arrange(calls: Sequence[Call]) -> list[Stage]:
    """Each call moves up as far as its data allow. Nothing passes a message, a loop or the host."""
    stages: list[Stage] = []
    histories: dict[Buffer, _History] = defaultdict(_History)
    # The solver's kernels come last, and wait for each other so that they make one launch.
    fence, tail = 0, max((n for n, x in enumerate(calls, 1) if x.kind not in MAPS), default=0)
    for position, call in enumerate(calls):
        fence = len(stages) if position == tail else fence
        is_alone = isinstance(call.work, Node | Repetition)
        first = len(stages) if is_alone else max(fence, len(stages) - _STAGE_REACH)
        for slot, view in enumerate(call.views):
            past, writes = histories[view.buffer], slot in call.written
            last = max(past.read, past.last_write_to(view)) if writes else past.written
            first = max(first, last + 1)
        places = [at for at in range(first, len(stages)) if stages[at].has_room(call)]
        launches = [at for at in places if call.can_share and stages[at].shared]
        at = next(iter(launches + places), len(stages))
        if at == len(stages):
            stages.append(Stage())
        stages[at].add(call)
        for slot, view in enumerate(call.views):
            past = histories[view.buffer]
            if slot in call.written:
                past.write(view, at)
            else:
                past.read = max(past.read, at)
        if is_alone:
            fence = len(stages)
    return stages


def open_stages(tasks: Sequence[Task]) -> list[list[Call]]:
    """With the choices left open, so that no later one changes which kernels share a launch."""
    calls = [task if isinstance(task, Call) else standing_for(task) for task in tasks]
    return [stage.calls() for stage in arrange(calls)]


def _needs(call: Call) -> tuple[int, int]:
    """The known blocks, and the free sizes, that it adds to a shared launch."""
    code = _code(call)
    return (0, len(code.sizes) + 1) if is_free(code.grid) else (code.grid, len(code.sizes))


def _code(call: Call) -> Code:
    assert isinstance(call.work, Code)
    return call.work


def _sum(a: int, b: int) -> int:
    return computed(operator.add, a, b)


def _bundle(calls: Sequence[Call]) -> Call:
    """One kernel, in which a block's number decides whose work it does."""
    calls = sorted(calls, key=lambda call: is_free(_code(call).grid))  # so most starts are known
    codes = list(map(_code, calls))
    views = [view for call in calls for view in call.views]
    slots = list(itertools.accumulate((len(call.views) for call in calls), initial=0))
    starts = list(itertools.accumulate((x.grid for x in codes), _sum, initial=0))
    sizes = dict.fromkeys(filter(is_free, [*(n for x in codes for n in x.sizes), *starts[:-1]]))
    names = {size: f"size{n}" for n, size in enumerate(sizes)}
    takes_table = len(views) > _MOST_ARGUMENTS
    address = "p0[{}]" if takes_table else "p{}"

    def branch(low: int, high: int) -> str:
        if high - low > 1:
            middle = (low + high) // 2
            halves = branch(low, middle), branch(middle, high)
            start = names.get(starts[middle], starts[middle])
            return f"if (block_id < {start}) {{\n{halves[0]}\n}} else {{\n{halves[1]}\n}}"
        code, own = codes[low], range(slots[low], slots[high])
        given = [f"({printer.memory_type(views[n].buffer.dtype)}*){address.format(n)}" for n in own]
        given += (names[size] for size in code.sizes)
        return (
            f"[](const unsigned block_id, {code.signature}) {{\n{code.body}\n}}"
            f"(block_id - {names.get(starts[low], starts[low])}, {', '.join(given)});"
        )

    parameters = ("void* const* __restrict__",) if takes_table else ("void*",) * len(views)
    block = max(x.block for x in codes)  # a smaller one is its kernel's only block
    code = Code(
        parameters,
        branch(0, len(calls)),
        starts[-1],
        block,
        takes_table=takes_table,
        sizes=tuple(sizes),
        reaches=tuple(dict.fromkeys(n for x in codes for n in x.reaches)),
    )
    written = {
        first + slot for call, first in zip(calls, slots, strict=False) for slot in call.written
    }
    kind = ", ".join(dict.fromkeys(call.kind for call in calls))
    origins = [origin for call in calls for origin in call.origins]
    moves = [
        move._replace(slot=first + move.slot)
        for call, first in zip(calls, slots, strict=False)
        for move in call.advances
    ]
    return Call(f"{len(calls)} in one: {kind}", code, views, written, origins, advances=moves)
