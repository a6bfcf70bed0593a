"""What a plan for a GPU consists of: calls, and choices between ways to make them."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnrt.backends.cuda.printing import Code
from nnrt.base.arrays import CACHE_LINE
from nnrt.compiler.addressing import Turns, in_root
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.core import UINT32, Node, Origin

MAPS = ("copy", "elementwise")  # the kinds of kernel that treat each cell alone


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


class Engine(NamedTuple):
    """One of a library's ways to make a call."""

    name: str
    workspace: int  # bytes
    bind: Callable[[Sequence[int], int, int], Callable[[], None]]  # addresses, workspace, stream


@dataclass(frozen=True, eq=False)
class Call:
    """A kernel launch, a library call or, for a `Node`, a message or a step on the host."""

    kind: str  # as `nnrt profile` names it
    work: Code | LibraryWork | Node
    views: Sequence[View]
    written: Collection[int]  # positions in `views`
    origins: Sequence[Origin | None] = ()
    can_share: bool = False  # whether its blocks may be part of a larger launch

    @property
    def nbytes(self) -> int:
        """Each cell that it reads or writes counts once."""
        return sum(view.nbytes for view in self.views)

    def addresses(self, starts: Mapping[Buffer, int]) -> list[int]:
        return [starts[x.buffer] + x.offset * x.buffer.dtype.itemsize for x in self.views]

    @property
    def alignment(self) -> int:
        """In bytes, of all its addresses."""
        offsets = (view.offset * view.buffer.dtype.itemsize for view in self.views)
        return math.gcd(CACHE_LINE, *offsets)


@dataclass(frozen=True, eq=False)
class Choice:
    """Ways to the same result. Unless they are timed, the first that works is taken."""

    options: Sequence[Sequence["Task"]]


Task = Call | Choice


class Counters(Buffer):
    """Zeros, which the kernel that counts its blocks in them leaves as it found them."""


def counters(count: int) -> View:
    return View(Counters(count, UINT32), (count,), (1,))


def in_turn(task: Task, turns: Turns) -> Task:
    """With each view where it is in these turns of its loops."""
    if isinstance(task, Choice):
        return Choice([[in_turn(part, turns) for part in option] for option in task.options])
    return replace(task, views=[in_root(view, turns) for view in task.views])


def every_call(tasks: Sequence[Task]) -> Iterator[Call]:
    """Those of all options."""
    for task in tasks:
        if isinstance(task, Call):
            yield task
        else:
            for option in task.options:
                yield from every_call(option)


def first_choices(tasks: Sequence[Task]) -> Iterator[Call]:
    for task in tasks:
        yield from [task] if isinstance(task, Call) else first_choices(task.options[0])


def sources_of(tasks: Sequence[Task]) -> dict[str, str]:
    codes = {call.work.name: call.work for call in every_call(tasks) if isinstance(call.work, Code)}
    return {name: code.source for name, code in codes.items()}
