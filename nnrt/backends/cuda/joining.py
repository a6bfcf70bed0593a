"""From a plan's steps to calls: neighbouring kernels joined, and independent ones side by side."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from nnrt.backends.cuda.attention import attention_call
from nnrt.backends.cuda.calls import MAPS, Call, Choice, Task, in_turn
from nnrt.backends.cuda.custom_kernels import custom_task, elementwise_call
from nnrt.backends.cuda.printing import Code, stored_slots
from nnrt.backends.cuda.row_printing import rows_call
from nnrt.backends.cuda.rows import Rows
from nnrt.backends.cuda.selection import node_calls
from nnrt.compiler import printer
from nnrt.compiler.addressing import may_overlap, unrolled
from nnrt.compiler.kernels import EpilogueKernel, HostStep, Launch, MapKernel, Repeat, Step
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.core import Node

_REACH = 6  # steps that one may pass to join another

_Piece = Step | Rows
MOST_BRANCHES = 3  # calls in a stage
_STAGE_REACH = 3  # stages that a call may move up; more would keep its results alive for longer
_MOST_REGIONS = 16  # of one buffer that are told apart
_MOST_ARGUMENTS = 256  # a kernel's arguments have 4 KiB
_MOST_BLOCKS = 2**30


class Joiner:
    """`outside` are the buffers that outlive a call of the program."""

    def __init__(
        self, steps: Sequence[Step], outside: Collection[Buffer], cudnn: bool, tensor_cores: bool
    ) -> None:
        self._outside, self._cudnn, self._tensor_cores = outside, cudnn, tensor_cores
        bodies = list(_bodies(steps))
        leaves = (x for body in bodies for x in body.values() if not isinstance(x, Repeat))
        self._users = Counter(buffer for piece in leaves for buffer in _touched(piece))
        once: dict[Step, Sequence[Task]] = {}
        for body in bodies:
            once.update(zip(body, self._tasks_of(list(body.values())), strict=True))
        self.tasks: list[Task] = []
        for step, turns in unrolled(steps, {}):
            self.tasks += (in_turn(task, turns) for task in once.get(step, ()))

    def _private(self, *pieces: _Piece) -> set[Buffer]:
        """The buffers that nothing else touches."""
        own = Counter(buffer for piece in pieces for buffer in _touched(piece))
        return {x for x, count in own.items() if count == self._users[x] and x not in self._outside}

    def _tasks_of(self, pieces: Sequence[_Piece]) -> list[Sequence[Task]]:
        tasks = {piece: self._alone(piece) for piece in pieces}
        unclaimed = set(pieces)
        for at, rows in enumerate(pieces):
            if not isinstance(rows, Rows):
                continue
            before, after = pieces[max(0, at - _REACH) : at], pieces[at + 1 : at + 1 + _REACH]
            first = next((x for x in reversed(before) if _must_precede(x, rows)), None)
            second = next((x for x in after if _must_precede(rows, x)), None)
            if not (isinstance(first, Launch) and isinstance(second, Launch)):
                continue
            passed = [*before[before.index(first) + 1 :], *after[: after.index(second)]]
            if not {first, second} <= unclaimed or any(_must_precede(first, x) for x in passed):
                continue
            if fused := attention_call(first, rows, second, self._private(first, rows, second)):
                apart = [x for piece in (first, rows, second) for x in tasks[piece]]
                tasks |= {first: [], rows: [], second: [Choice([[fused], apart])]}
                unclaimed -= {first, second}
        return list(tasks.values())

    def _alone(self, piece: _Piece) -> Sequence[Task]:
        if isinstance(piece, Repeat):  # its body has the tasks
            return []
        if isinstance(piece, Rows):
            return [rows_call(piece, self._private(piece))]
        if isinstance(piece, HostStep):
            return node_calls(piece)
        if isinstance(piece.kernel, EpilogueKernel):
            return [custom_task(piece, self._cudnn, self._tensor_cores)]
        return [elementwise_call(piece)]


def _bodies(steps: Sequence[Step]) -> Iterator[dict[Step, _Piece]]:
    """The pieces of each loop and of `steps`, by the step whose place each takes."""
    pieces: dict[Step, _Piece] = {}
    for step in steps:
        if isinstance(step, Repeat):
            yield from _bodies(step.steps)
        if isinstance(step, Launch) and isinstance(step.kernel, MapKernel):
            _add_to_rows(pieces, step, Rows.of(step) if step.kernel.reductions else step)
        else:
            pieces[step] = step
    yield pieces


def _add_to_rows(pieces: dict[Step, _Piece], step: Step, new: Launch | Rows) -> None:
    """Join `new` to recent rows that share memory with it, if it can run that early."""
    for at, piece in itertools.islice(reversed(pieces.items()), _REACH):
        waits = _must_precede(piece, new)
        is_sibling = isinstance(new, Rows) and _shares_a_row(piece, new)
        if isinstance(piece, Rows) and (waits or is_sibling) and (joined := piece.followed_by(new)):
            pieces[at] = joined
            return
        if waits:
            break
    pieces[step] = new


def _shares_a_row(piece: _Piece, rows: Rows) -> bool:
    """Whether `piece` reads something that the rows walk along."""
    walked = {x.buffer.root for x in rows.views if any(x.strides[len(rows.kept) :])}
    return not walked.isdisjoint(_touched(piece))


def _touched(piece: _Piece) -> set[Buffer]:
    return {view.buffer.root for view in piece.views}


def _changed(piece: _Piece) -> Sequence[View]:
    if isinstance(piece, Repeat | HostStep):
        return piece.views
    if isinstance(piece, Rows):
        slots = piece.written
    elif isinstance(piece.kernel, MapKernel):
        slots = stored_slots(piece.kernel.body, piece.kernel.epilogue)
    else:
        slots = stored_slots(piece.kernel.epilogue)
    return [piece.views[slot] for slot in slots]


def _must_precede(earlier: _Piece, later: _Piece) -> bool:
    if isinstance(earlier, Repeat) or isinstance(later, Repeat):  # it has many turns
        return not _touched(earlier).isdisjoint(_touched(later))
    pairs = ((earlier, later), (later, earlier))
    return any(may_overlap(x, y) for a, b in pairs for x in _changed(a) for y in b.views)


@dataclass(eq=False)
class Stage:
    """Calls that may run in any order, or at once."""

    apart: list[Call] = field(default_factory=list)
    shared: list[Call] = field(default_factory=list)  # these become one launch
    blocks: int = 0  # of that launch

    @property
    def views(self) -> list[View]:
        return [view for call in (*self.apart, *self.shared) for view in call.views]

    def has_room(self, call: Call) -> bool:
        if call.can_share and self.shared:
            return self.blocks + _code(call).grid <= _MOST_BLOCKS
        return len(self.apart) + bool(self.shared) < MOST_BRANCHES

    def add(self, call: Call) -> None:
        (self.shared if call.can_share else self.apart).append(call)
        self.blocks += _code(call).grid if call.can_share else 0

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
    """Each call moves up as far as its data allow. Nothing passes a message or the host."""
    stages: list[Stage] = []
    histories: dict[Buffer, _History] = defaultdict(_History)
    # The solver's kernels come last, and wait for each other so that they make one launch.
    fence, tail = 0, max((n for n, x in enumerate(calls, 1) if x.kind not in MAPS), default=0)
    for position, call in enumerate(calls):
        fence = len(stages) if position == tail else fence
        first = (
            len(stages) if isinstance(call.work, Node) else max(fence, len(stages) - _STAGE_REACH)
        )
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
        if isinstance(call.work, Node):
            fence = len(stages)
    return stages


def _code(call: Call) -> Code:
    assert isinstance(call.work, Code)
    return call.work


def _bundle(calls: Sequence[Call]) -> Call:
    """One kernel, in which a block's number decides whose work it does."""
    views = [view for call in calls for view in call.views]
    slots = list(itertools.accumulate((len(call.views) for call in calls), initial=0))
    starts = list(itertools.accumulate((_code(call).grid for call in calls), initial=0))
    takes_table = len(views) > _MOST_ARGUMENTS
    address = "p0[{}]" if takes_table else "p{}"

    def branch(low: int, high: int) -> str:
        if high - low > 1:
            middle = (low + high) // 2
            halves = branch(low, middle), branch(middle, high)
            return f"if (block_id < {starts[middle]}) {{\n{halves[0]}\n}} else {{\n{halves[1]}\n}}"
        code, own = _code(calls[low]), range(slots[low], slots[high])
        given = (f"({printer.memory_type(views[n].buffer.dtype)}*){address.format(n)}" for n in own)
        return (
            f"[](const unsigned block_id, {code.signature}) {{\n{code.body}\n}}"
            f"(block_id - {starts[low]}, {', '.join(given)});"
        )

    parameters = ("void* const* __restrict__",) if takes_table else ("void*",) * len(views)
    block = max(_code(call).block for call in calls)  # a smaller one is its kernel's only block
    code = Code(parameters, branch(0, len(calls)), starts[-1], block, takes_table=takes_table)
    written = {
        first + slot for call, first in zip(calls, slots, strict=False) for slot in call.written
    }
    kind = ", ".join(dict.fromkeys(call.kind for call in calls))
    origins = [origin for call in calls for origin in call.origins]
    return Call(f"{len(calls)} in one: {kind}", code, views, written, origins)
