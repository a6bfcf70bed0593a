"""From a plan with free sizes to the calls that one set of sizes needs."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from nnrt.backends.cuda.calls import Call, Choice, LibraryWork, Repetition, Task, loop_call
from nnrt.backends.cuda.free_sizes import Numbers, is_free
from nnrt.backends.cuda.printing import Code
from nnrt.base.errors import require
from nnrt.compiler.memory import Buffer, View
from nnrt.graph.core import Node, placeholder
from nnrt.graph.substitution import resized

Stages = Sequence[Sequence[Call]]


class Sizer:
    """Puts numbers in the place of free sizes. Nothing is planned or printed again."""

    def __init__(self, number: Numbers) -> None:
        self._number = number
        self._buffers: dict[Buffer, Buffer] = {}

    def stages(self, stages: Stages) -> list[list[Call]]:
        """Without the kernels that have no blocks, and the options that do not suit."""
        return [self._calls(stage) for stage in stages]

    def view(self, view: View) -> View:
        number, buffer = self._number, view.buffer
        if is_free(buffer.size):
            if buffer not in self._buffers:  # even an empty one gets an address of its own
                self._buffers[buffer] = replace(buffer, size=max(1, number(buffer.size)))
            buffer = self._buffers[buffer]
        offset = number(view.offset)  # of an empty view, it may be anywhere
        shape, strides = tuple(map(number, view.shape)), tuple(map(number, view.strides))
        return View(buffer, shape, strides, offset if 0 <= offset < buffer.size else 0)

    def _calls(self, calls: Iterable[Call]) -> list[Call]:
        return [call for call in map(self._call, calls) if not _is_idle(call)]

    def _call(self, call: Call) -> Call:
        number, work = self._number, call.work
        if isinstance(work, Choice):
            return replace(call, work=self._choice(work), views=())
        moves = [move._replace(cells=number(move.cells)) for move in call.advances]
        if isinstance(work, Repetition):
            loop = replace(work, count=number(work.count), stages=self.stages(work.stages))
            return loop_call(loop, list(map(self.view, call.views[: work.ends_early])), moves)
        if isinstance(work, Code):
            work = work.at(number)
            fits = work.grid < 2**31 and all(abs(size) < 2**63 for size in work.sizes)
            require(fits, "the sizes of this call are too large to compute with")
        elif isinstance(work, Node):
            work = self._node(work)
        else:
            work = resized(work, number)
        return replace(call, work=work, views=list(map(self.view, call.views)), advances=moves)

    def _choice(self, choice: Choice) -> Choice:
        options = []
        for option in choice.options:
            tasks = [self._choice(x) if isinstance(x, Choice) else self._call(x) for x in option]
            if all(map(_suits, tasks)):
                options.append([task for task in tasks if not _is_idle(task)])
        return Choice([[]] if [] in options else options)

    def _node(self, node: Node) -> Node:
        inputs = [placeholder(resized(x.shape, self._number), x.dtype) for x in node.inputs]
        types = [(resized(y.shape, self._number), y.dtype) for y in node.outputs]
        copy = Node(resized(node.op, self._number), inputs, types)
        copy.origin = node.origin
        return copy


def _suits(task: Task) -> bool:
    if isinstance(task, Choice):
        return bool(task.options)
    if isinstance(task.work, LibraryWork):
        return task.work.takes(task.views)
    return not isinstance(task.work, Code) or all(low <= high for low, high in task.work.limits)


def _is_idle(task: Task) -> bool:
    """CuPy would launch an empty grid as one block."""
    work = task.work if isinstance(task, Call) else None
    return (isinstance(work, Code) and work.grid <= 0) or (
        isinstance(work, Repetition) and work.count <= 0
    )


def settled(stages: Stages, choose: Callable[[Sequence[Task]], Iterable[Call]]) -> list[list[Call]]:
    """With each choice made. An option of several calls takes as many stages."""

    def calls(call: Call) -> Iterable[Call]:
        if isinstance(work := call.work, Repetition):
            loop = replace(work, stages=settled(work.stages, choose))
            return [loop_call(loop, call.views[: work.ends_early], call.advances)]
        return choose([work]) if isinstance(work, Choice) else [call]

    rows = (row for stage in stages for row in itertools.zip_longest(*map(calls, stage)))
    return [[call for call in row if call] for row in rows]
