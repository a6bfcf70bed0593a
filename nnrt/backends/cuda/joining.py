"""From a plan's steps to calls, with neighbouring kernels joined."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from nnrt.backends.cuda.arranging import open_stages
from nnrt.backends.cuda.attention import attention_call
from nnrt.backends.cuda.calls import (
    Choice,
    Repetition,
    Task,
    in_turn,
    loop_call,
    placed,
)
from nnrt.backends.cuda.custom_kernels import custom_task, elementwise_call
from nnrt.backends.cuda.free_sizes import is_free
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
        bodies = list(_bodies(steps))
        leaves = (x for body in bodies for x in body.values() if not isinstance(x, Repeat))
        self._users = Counter(buffer for piece in leaves for buffer in _touched(piece))
        loops = (x for body in bodies for x in body.values() if isinstance(x, Repeat))
        self._users.update(loop.goes_on.buffer.root for loop in loops if loop.goes_on)
        self._once: dict[Step, Sequence[Task]] = {}
        for body in bodies:
            self._once.update(zip(body, self._tasks_of(list(body.values())), strict=True))
        self.tasks = list(self._in_order(steps, {}))

    def _in_order(self, steps: Sequence[Step], turns: Turns) -> Iterator[Task]:
        """A loop with a known number of turns is unrolled."""
        for step in steps:
            if not isinstance(step, Repeat):
                yield from (in_turn(task, turns) for task in self._once.get(step, ()))
            elif step.goes_on or is_free(step.count):
                stages = open_stages(list(self._in_order(step.steps, turns)))
                work = Repetition(step, step.count, stages, ends_early=bool(step.goes_on))
                yield loop_call(work, *placed([step.goes_on] if step.goes_on else [], turns))
            else:
                for turn in range(step.count):
                    yield from self._in_order(step.steps, {**turns, step: turn})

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
    walked = {x.buffer.root for x in rows.views if set(x.strides[len(rows.kept) :]) - {0}}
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
        assert isinstance(piece.kernel, EpilogueKernel)
        slots = stored_slots(piece.kernel.epilogue)
    return [piece.views[slot] for slot in slots]


def _must_precede(earlier: _Piece, later: _Piece) -> bool:
    if isinstance(earlier, Repeat) or isinstance(later, Repeat):  # it has many turns
        return not _touched(earlier).isdisjoint(_touched(later))
    pairs = ((earlier, later), (later, earlier))
    return any(may_overlap(x, y) for a, b in pairs for x in _changed(a) for y in b.views)
