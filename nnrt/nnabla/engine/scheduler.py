"""When the work that has been put off runs, and whether it is compiled."""

import functools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from nnrt.base.errors import NnrtError, listing
from nnrt.base.locks import Lock
from nnrt.compiler.program import Backend
from nnrt.nnabla.engine.programs import Binding, TraceProgram
from nnrt.nnabla.engine.terms import Memory, Place, Term
from nnrt.nnabla.engine.traces import Trace, is_known
from nnrt.nnabla.errors import GraphError, UsageError
from nnrt.runtime.contexts import avoids_cpu, open_context

_MOST_HISTORIES, _MOST_PROGRAMS, _MOST_BINDINGS = 1024, 64, 4
_MOST_CALLS = 10_000  # that are put off together
_COMPILE_SECONDS, _COMPILE_SECONDS_A_NODE = 0.1, 5e-4
_LIKELY_RUNS = 20  # that a static graph still has before it
_POLICIES = ("auto", "always", "never")


class Backlog(threading.local):
    """What this thread has put off."""

    def __init__(self) -> None:
        self.changed: list[weakref.ref[Memory]] = []
        self.context, self.calls = "cpu", 0
        self.is_dynamic = False  # whether any of it comes from define-by-run
        self.has_backward = False
        self.is_watched = False  # whether the user holds a view of memory that it changes

    def add(self, memory: Memory) -> None:
        """The memory's value is to be computed with the rest."""
        if not memory.is_listed:
            memory.is_listed = True
            self.changed.append(weakref.ref(memory))
        self.is_watched = self.is_watched or memory.is_lent

    def begin(self, context: str) -> None:
        """Call before writing work down."""
        self.calls += 1
        if context != self.context or self.calls > _MOST_CALLS:
            flush()
            self.context = context

    def end(self) -> None:
        """Call before returning to the user."""
        if self.is_watched:
            flush()


@dataclass
class _History:
    """Of the traces with one key."""

    numpy_seconds: float
    compile_seconds: float
    runs: int = 0
    keeps: set[Place] = field(default_factory=set)
    bindings: set[int] = field(default_factory=set)  # their hashes
    packs: bool = True


backlog = Backlog()
_histories: OrderedDict[tuple[str, bytes], _History] = OrderedDict()
_programs: OrderedDict[tuple[object, ...], TraceProgram] = OrderedDict()
_lock = Lock()


@functools.cache
def backend_of(context: str) -> Backend:
    return open_context(context, None).backend


@functools.cache
def _can_compile(context: str) -> bool:
    return context != "cpu" or not avoids_cpu()


def flush(*needed: Term) -> None:
    """Do all that has been put off. After a refusal, state is as it was before that work."""
    changed = [memory for link in backlog.changed if (memory := link())]
    is_static = not backlog.is_dynamic
    is_step = is_static and backlog.has_backward
    backlog.changed, backlog.calls = [], 0
    backlog.is_dynamic = backlog.has_backward = backlog.is_watched = False
    for memory in changed:
        memory.is_listed = False
    with _lock.exclusive():
        try:
            terms = dict.fromkeys([*(x.value for x in changed if x.value), *needed])
            if wanted := [term for term in terms if not is_known(term)]:
                _run(Trace(wanted), changed, is_static, is_step)
        except BaseException as error:
            for memory in changed:
                if memory.is_state:
                    memory.value = None
            if isinstance(error, NnrtError):
                raise GraphError(str(error)) from None
            raise
        for memory in changed:
            if memory.is_state or memory.is_lent:
                memory.settle()


def _run(trace: Trace, changed: Sequence[Memory], is_static: bool, is_step: bool) -> None:
    key = backlog.context, trace.key
    if key not in _histories:
        _histories[key] = _first_history(trace)
    _histories.move_to_end(key)
    history = _histories[key]
    if len(_histories) > _MOST_HISTORIES:
        _histories.popitem(last=False)
    history.runs += 1
    trace.mark(history.keeps)
    if not (_compiles(history, is_static, is_step) and _can_compile(backlog.context)):
        trace.run_on_numpy()
        return
    binding = Binding.of(trace, changed)
    if len(history.bindings) > _MOST_BINDINGS:  # its state is another each time
        binding = Binding([None] * len(binding.read), [])
    name = key, bound = key, binding.key()
    history.bindings.add(hash(bound))
    program = _programs.pop(name, None)
    if program and program.packs_in_vain:
        history.packs, program = False, None
    if not (program and history.keeps.issubset(program.keeps) and program.refresh(binding)):
        program = TraceProgram(trace, binding, history.keeps, backend_of(key[0]), history.packs)
    _programs[name] = program
    if len(_programs) > _MOST_PROGRAMS:
        _programs.popitem(last=False)
    program.run(trace, binding)


def _first_history(trace: Trace) -> _History:
    templates = [step.template for step in trace.steps]
    nodes = sum(len(x.graph.nodes) for x in templates)
    compiling = _COMPILE_SECONDS + nodes * _COMPILE_SECONDS_A_NODE
    return _History(sum(x.numpy_seconds for x in templates), compiling)


def _compiles(history: _History, is_static: bool, is_step: bool) -> bool:
    """Once NumPy would have taken as long as compiling. Estimates, unlike clocks, repeat."""
    if (policy := os.environ.get("NNRT_NNABLA_COMPILE", "auto")) != "auto":
        if policy not in _POLICIES:
            raise UsageError(f"NNRT_NNABLA_COMPILE takes {listing(_POLICIES)}; found {policy!r}")
        return policy == "always"
    if history.runs == 1 and not is_static:
        return False
    if history.runs > 1 and backlog.context != "cpu":  # NumPy would fetch all state from the GPU
        return True
    # Until a forward pass has run once, it is not known what will be read of it.
    expected = _LIKELY_RUNS if is_step or (is_static and history.runs > 1) else 0
    return (history.runs + expected) * history.numpy_seconds >= history.compile_seconds
