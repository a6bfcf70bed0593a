"""What a plan for a GPU consists of: calls, and choices between ways to make them."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnrt.backends.cuda.free_sizes import is_free
from nnrt.backends.cuda.printing import Code
from nnrt.base.arrays import CACHE_LINE
from nnrt.compiler.addressing import Turns, advances, in_root
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.core import UINT32, Node, Origin

MAPS = ("copy", "elementwise")  # the kinds of kernel that treat each cell alone
MOST_CELLS = 2**31 - 1  # the libraries count with 32 bits


class Epilogue(NamedTuple):
    """What a library does to its result before storing it, in this order."""

    residual: bool = False
    bias: bool = False
    relu: bool = False
    keeps_nan: bool = False  # whether the ReLU must

    def __str__(self) -> str:
        return "".join(f" + {name}" for name in ("residual", "bias", "relu") if getattr(self, name))


@dataclass(frozen=True)
class LibraryWork:
    """Its call has the two operands, the result, and then what the epilogue reads."""

    epilogue: Epilogue
    tensor_cores: bool

    def supports(self, epilogue: Epilogue) -> bool:
        return True

    def takes(self, views: Sequence[View]) -> bool:
        """Whether the library can follow these views, whose sizes were free in the plan."""
        return True


class Engine(NamedTuple):
    """One of a library's ways to make a call."""

    name: str
    workspace: int  # bytes
    bind: Callable[[Sequence[int], int, int], Callable[[], None]]  # addresses, workspace, stream
    identity: Hashable = None  # which stays the same at other sizes


class Advance(NamedTuple):
    """How far one of a call's views moves in each turn of a loop that is not unrolled."""

    slot: int
    loop: object
    cells: int


@dataclass(frozen=True, eq=False)
class Repetition:
    """A loop whose turns are not known until a call. A bool in its first view may end it early."""

    loop: object
    count: int
    stages: Sequence[Sequence["Call"]]
    ends_early: bool


@dataclass(frozen=True, eq=False)
class Call:
    """A kernel launch, a library call or, for a `Node`, a message or a step on the host.

    It may also stand for a loop or a choice that only the sizes of a call can settle.
    """

    kind: str  # as `nnrt profile` names it
    work: "Code | LibraryWork | Node | Repetition | Choice"
    views: Sequence[View]
    written: Collection[int]  # positions in `views`
    origins: Sequence[Origin | None] = ()
    can_share: bool = False  # whether its blocks may be part of a larger launch
    advances: Sequence[Advance] = ()

    @property
    def nbytes(self) -> int:
        """Each cell that it reads or writes counts once."""
        return sum(view.nbytes for view in self.views)

    def addresses(self, starts: Mapping[Buffer, int], turns: Turns) -> list[int]:
        found = [starts[x.buffer] + x.offset * x.buffer.dtype.itemsize for x in self.views]
        for slot, loop, cells in self.advances:
            found[slot] += turns.get(loop, 0) * cells * self.views[slot].buffer.dtype.itemsize
        return found

    @property
    def alignment(self) -> int:
        """In bytes, of all its addresses."""
        offsets = (view.offset * view.buffer.dtype.itemsize for view in self.views)
        moves = (x.cells * self.views[x.slot].buffer.dtype.itemsize for x in self.advances)
        return math.gcd(CACHE_LINE, *offsets, *moves)


@dataclass(frozen=True, eq=False)
class Choice:
    """Ways to the same result. Unless they are timed, the first that works is taken."""

    options: Sequence[Sequence["Task"]]


Task = Call | Choice


class Counters(Buffer):
    """Zeros, which the kernel that counts its blocks in them leaves as it found them."""


def counters(count: int) -> View:
    return View(Counters(count, UINT32), (1 if is_free(count) else count,), (1,))


def in_turn(task: Task, turns: Turns) -> Task:
    """With each view where it is in these turns of its loops."""
    if isinstance(task, Choice):
        return Choice([[in_turn(part, turns) for part in option] for option in task.options])
    views, moves = placed(task.views, turns)
    return replace(task, views=views, advances=moves)


def placed(views: Sequence[View], turns: Turns) -> tuple[list[View], list[Advance]]:
    """Where `views` are in these turns, and how the other loops move them."""
    moves = [
        Advance(slot, loop, cells)
        for slot, view in enumerate(views)
        for loop, cells in advances(view).items()
        if loop and loop not in turns
    ]
    return [in_root(view, turns) for view in views], moves


def standing_for(choice: Choice) -> Call:
    """One call that touches all that any option does."""
    calls = list(every_call([choice]))
    views = [view for call in calls for view in call.views]
    changes = (slot in call.written for call in calls for slot in range(len(call.views)))
    written = {slot for slot, is_written in enumerate(changes) if is_written}
    return Call(calls[0].kind, choice, views, written, calls[0].origins)


def loop_call(work: Repetition, flag: Sequence[View], moves: Sequence[Advance]) -> Call:
    """`flag` has the view that ends it early, if any, which outer loops may move."""
    calls = [call for stage in work.stages for call in stage]
    views = [*flag, *(view for call in calls for view in call.views)]
    origins = [origin for call in calls for origin in call.origins]
    return Call("loop", work, views, range(len(views)), origins, advances=moves)


def every_call(tasks: Sequence[Task]) -> Iterator[Call]:
    """Those of all options, and those inside loops."""
    for task in tasks:
        work = task.work if isinstance(task, Call) else task
        if isinstance(work, Choice | Repetition):
            for part in work.options if isinstance(work, Choice) else work.stages:
                yield from every_call(part)
        elif isinstance(task, Call):
            yield task


def first_choices(tasks: Sequence[Task]) -> Iterator[Call]:
    for task in tasks:
        yield from [task] if isinstance(task, Call) else first_choices(task.options[0])


def sources_of(tasks: Sequence[Task]) -> dict[str, str]:
    codes = {call.work.name: call.work for call in every_call(tasks) if isinstance(call.work, Code)}
    return {name: code.source for name, code in codes.items()}
