"""From a plan's steps to calls, with neighbouring kernels joined where one can do their work."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from nnrt.backends.cuda.attention import attention_call
from nnrt.backends.cuda.calls import Choice, Task, in_turn
from nnrt.backends.cuda.custom_kernels import custom_task, elementwise_call
from nnrt.backends.cuda.printing import stored_slots
from nnrt.backends.cuda.row_printing import rows_call
from nnrt.backends.cuda.rows import Rows
from nnrt.backends.cuda.selection import node_calls
from nnrt.compiler.addressing import Turns, may_overlap
from nnrt.compiler.kernels import EpilogueKernel, HostStep, Launch, MapKernel, Repeat, Step
from nnrt.compiler.memory import Buffer, View

_REACH = 6  # steps that one may pass to join another

_Piece = Step | Rows


class Joiner:
    """`outside` are the buffers that outlive a call of the program."""

    def __init__(
        self, steps: Sequence[Step], outside: Collection[Buffer], cudnn: bool, tensor_cores: bool
    ) -> None:
        self._outside, self._cudnn, self._tensor_cores = outside, cudnn, tensor_cores
        self._pieces: dict[Repeat | None, list[_Piece]] = {}
        self._users: Counter[Buffer] = Counter()
        self._join_rows(None, steps)
        self._tasks = {loop: self._tasks_of(pieces) for loop, pieces in self._pieces.items()}

    def tasks(self, loop: Repeat | None = None, turns: Turns | None = None) -> Iterator[Task]:
        """With loops unrolled. Their turns share code, and differ only in addresses."""
        for task in self._tasks[loop]:
            if isinstance(task, Repeat):
                for turn in range(task.count):
                    yield from self.tasks(task, {**(turns or {}), task: turn})
            else:
                yield in_turn(task, turns or {})

    def _join_rows(self, loop: Repeat | None, steps: Sequence[Step]) -> None:
        pieces = self._pieces[loop] = []
        for step in steps:
            if isinstance(step, Repeat):
                self._join_rows(step, step.steps)
            if isinstance(step, Launch) and isinstance(step.kernel, MapKernel):
                _add_to_rows(pieces, Rows.of(step) if step.kernel.reductions else step)
            else:
                pieces.append(step)
        for piece in pieces:
            self._users.update(() if isinstance(piece, Repeat) else _touched(piece))

    def _private(self, *pieces: _Piece) -> set[Buffer]:
        """The buffers that nothing else touches."""
        own = Counter(buffer for piece in pieces for buffer in _touched(piece))
        return {x for x, count in own.items() if count == self._users[x] and x not in self._outside}

    def _tasks_of(self, pieces: Sequence[_Piece]) -> list[Task | Repeat]:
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
                ways: list[list[Task]] = [[fused], [x for x in apart if not isinstance(x, Repeat)]]
                tasks |= {first: [], rows: [], second: [Choice(ways)]}
                unclaimed -= {first, second}
        return [task for piece in pieces for task in tasks[piece]]

    def _alone(self, piece: _Piece) -> Sequence[Task | Repeat]:
        if isinstance(piece, Repeat):
            return [piece]
        if isinstance(piece, Rows):
            return [rows_call(piece, self._private(piece))]
        if isinstance(piece, HostStep):
            return node_calls(piece)
        if isinstance(piece.kernel, EpilogueKernel):
            return [custom_task(piece, self._cudnn, self._tensor_cores)]
        return [elementwise_call(piece)]


def _add_to_rows(pieces: list[_Piece], new: Launch | Rows) -> None:
    """Join `new` to recent rows that share memory with it, if it can run that early."""
    for at in range(len(pieces))[: -_REACH - 1 : -1]:
        piece = pieces[at]
        waits = _must_precede(piece, new)
        is_sibling = isinstance(new, Rows) and _shares_a_row(piece, new)
        if isinstance(piece, Rows) and (waits or is_sibling) and (joined := piece.followed_by(new)):
            pieces[at] = joined
            return
        if waits:
            break
    pieces.append(new)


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
