"""A trace: the steps that some terms still wait for, in order, with a key for their structure."""

import array
import operator
import weakref
from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import Array
from nnrt.nnabla.engine.terms import Place, Step, Term
from nnrt.nnabla.errors import GraphError


class Trace:
    """Two traces with one `key` differ only in the numbers of their `leaves` and `scalars`."""

    def __init__(self, wanted: Sequence[Term]) -> None:
        self.steps, again = _steps_behind(wanted)
        # What an earlier trace left out is kept now, so that nothing is computed a third time.
        self.wanted = list(dict.fromkeys([*wanted, *again]))
        self.positions = positions = {step: n for n, step in enumerate(self.steps)}
        self.leaves: dict[Term, int] = {}
        self.scalars: list[float] = []
        words, leaves = [len(self.steps)], self.leaves
        for step in self.steps:
            words.append(step.template.serial)
            self.scalars += step.scalars
            for term in step.inputs:
                if term.step:
                    words += positions[term.step], term.number
                else:
                    words.append(~leaves.setdefault(term, len(leaves)))
        words += (n for term in self.wanted for n in self.place(term))
        self.key = array.array("q", words).tobytes()

    def place(self, term: Term) -> Place:
        assert term.step
        return self.positions[term.step], term.number

    def mark(self, keeps: set[Place]) -> None:
        """From now on, a result that is asked for later is added to `keeps`."""
        for position, step in enumerate(self.steps):
            step.origin = step.origin or (keeps, position)

    def run_on_numpy(self) -> None:
        """Every term gets its array, and each step is let go once it has run."""
        steps, wanted = self.steps[::-1], set(self.wanted)
        for term in self.leaves:
            term.on_host()
        self.steps, self.positions, self.leaves = [], {}, {}
        with np.errstate(all="ignore"):
            while steps:
                _run(steps.pop(), wanted)
        for term in self.wanted:
            _fill(term, is_wanted=True)

    def detach(self, places: Sequence[Place]) -> list[weakref.ref[Step]]:
        """Let go of all steps, and return those of `places`. Only other users keep them alive."""
        steps = [weakref.ref(self.steps[position]) for position, _ in places]
        self.steps, self.positions, self.leaves = [], {}, {}
        for term in self.wanted:
            term.step = None
        return steps


def is_known(term: Term) -> bool:
    """Whether it needs no trace."""
    if term.step and term.number in term.step.kept:
        _fill(term, is_wanted=False)
    if term.array is None and not term.step:
        raise GraphError("this value was never computed, because an earlier error stopped the work")
    return not term.step


def _steps_behind(wanted: Sequence[Term]) -> tuple[list[Step], list[Term]]:
    """Also the terms of earlier traces that new work asks for."""
    found, again = set[Step](), list[Term]()
    pending: list[tuple[Sequence[Term], bool]] = [(wanted, True)]
    while pending:
        terms, is_new = pending.pop()
        for term in terms:
            step = term.step
            if not step or (step.kept and term.number in step.kept):
                if is_known(term) and term.origin:
                    term.on_host()
                continue
            if is_new and step.origin:
                step.origin[0].add((step.origin[1], term.number))
                again.append(term)
            if step not in found:
                found.add(step)
                pending.append((step.inputs, not step.origin))
    return sorted(found, key=operator.attrgetter("serial")), again


def _fill(term: Term, is_wanted: bool) -> None:
    if step := term.step:
        term.array, term.origin = step.kept[term.number], None if is_wanted else step.origin
        term.step = None


def _run(step: Step, wanted: set[Term]) -> None:
    arrays: list[Array] = []
    borrowed = []
    for term in step.inputs:
        if term.step and term.number not in term.step.kept:  # an unusual backward pass reads it
            _run_for(term.step, term.number)
        _fill(term, term in wanted)
        assert term.array is not None
        arrays.append(term.array)
        if term.home:
            borrowed.append(term.array)
    arrays += (np.array(number, np.float32) for number in step.scalars)
    results = step.template.routine(step.wanted).run(arrays)
    for number, result in results.items() if borrowed else ():
        if any(np.may_share_memory(result, x) for x in borrowed):
            results[number] = result.copy()
    step.kept = results


def _run_for(step: Step, number: int) -> None:
    arrays = [term.on_host() for term in step.inputs]
    arrays += (np.array(scalar, np.float32) for scalar in step.scalars)
    step.kept[number] = step.template.routine_for([number]).run(arrays)[number].copy()
