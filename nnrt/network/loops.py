"""Expanding Console's loops: one copy of each variable and function for each turn."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from nnrt.base.errors import listing, located, require
from nnrt.base.limits import LOOP_COPIES, NESTING
from nnrt.network.description import Description, find
from nnrt.network.network import Function, Network, Variable

Turns = Mapping[str, int]  # by loop

# How many inputs each of the types that only wire loops takes.
LOOP_FUNCTIONS = {
    "RepeatStart": 2,
    "RepeatEnd": 1,
    "RecurrentInput": 1,
    "Delay": 2,
    "RecurrentOutput": 1,
}


def copy_name(name: str, loops: Sequence[str], turns: Turns) -> str:
    for loop in loops:
        slot, index = f"{{{loop}}}", f"[{turns[loop]}]"
        name = name.replace(slot, index) if slot in name else f"{name}_{loop}{index}"
    return name


class Expansion:
    """`network` has no loops. `copies` has the names that each declared variable became."""

    def __init__(self, source: Network) -> None:
        self.network = source
        self.copies: dict[str, list[str]] = {}
        self._times, self._variables = source.loops, source.variables
        if not has_loops(source):
            return
        items: list[Variable | Function] = [*source.variables.values(), *source.functions]
        with located(f"network {source.name!r}"):
            NESTING.check(max(len(item.loops) for item in items), "its loops nest")
            count = sum(math.prod(map(self._length, item.loops)) for item in items)
            LOOP_COPIES.check(count, "its loops expand to")
            self.network = replace(source, variables={}, functions=[], loops={})
            for variable in self._variables.values():
                self._add_variable(variable)
            for function in source.functions:
                with located(function.origin):
                    for turns in self._all_turns(function.loops):
                        self._add_function(function, turns)

    def _length(self, loop: str) -> int:
        times = self._times
        require(loop in times, f"there is no loop {loop!r}; the loops are {listing(times)}")
        require(times[loop] >= 1, f"loop {loop!r} must run at least once, found {times[loop]}")
        return times[loop]

    def _all_turns(self, loops: Sequence[str]) -> Iterator[Turns]:
        for indices in itertools.product(*(range(self._length(loop)) for loop in loops)):
            yield dict(zip(loops, indices, strict=True))

    def _add_variable(self, variable: Variable) -> None:
        names = [self._name(variable.name, turns) for turns in self._all_turns(variable.loops)]
        self.copies[variable.name] = names
        for name in names:
            self.network.variables[name] = replace(variable, name=name, loops=[])

    def _name(self, variable: str, turns: Turns) -> str:
        require(variable in self._variables, f"variable {variable!r} is not declared")
        loops = self._variables[variable].loops
        outside = [loop for loop in loops if loop not in turns]
        require(
            not outside, f"variable {variable!r} exists only inside the loop {listing(outside)}"
        )
        return copy_name(variable, loops, turns)

    def _add_function(self, function: Function, turns: Turns) -> None:
        name = copy_name(function.name, function.loops, turns)
        if function.type not in LOOP_FUNCTIONS:
            inputs = [self._name(x, turns) for x in function.inputs]
            outputs = [self._name(y, turns) for y in function.outputs]
            copy = replace(function, name=name, inputs=inputs, outputs=outputs, loops=[])
            self.network.functions.append(copy)
        elif wire := self._wire(name, function, turns):
            self.network.functions.append(wire)

    def _wire(self, name: str, function: Function, turns: Turns) -> Function | None:
        """The ordinary function that a loop's start or end becomes in one turn."""
        kind, inputs, given = function.type, function.inputs, function.arguments
        require(
            (len(inputs), len(function.outputs)) == (LOOP_FUNCTIONS[kind], 1),
            f"expected {LOOP_FUNCTIONS[kind]} input(s) and one output, "
            f"found {len(inputs)} and {len(function.outputs)}",
        )
        loop = given["repeat_id"]
        length, (output,) = self._length(loop), function.outputs

        def at(variable: str, turn: int) -> str:
            return self._name(variable, {**turns, loop: turn})

        if kind == "RepeatEnd":
            last = at(inputs[0], length - 1)
            return Function(name, "Identity", [last], [self._name(output, turns)])
        if kind == "RecurrentOutput":
            require(
                1 <= given["length"] <= length,
                f"length must be from 1 to the loop's {length} turns, found {given['length']}",
            )
            parts = [at(inputs[0], turn) for turn in range(given["length"])]
            stacked = self._name(output, turns)
            return Function(name, "Stack", parts, [stacked], {"axis": given["axis"]})
        require(loop in turns, f"its repeat_id must list the loop {loop!r}")
        turn = turns[loop]
        if kind == "RecurrentInput":
            if turn:
                return None
            slices = [at(output, index) for index in range(length)]
            return Function(name, "Split", [at(inputs[0], 0)], slices, {"axis": given["axis"]})
        first, back = inputs if kind == "RepeatStart" else inputs[::-1]
        source = at(back, turn - 1) if turn else at(first, 0)
        return Function(name, "Identity", [source], [at(output, turn)])


def has_loops(network: Network) -> bool:
    has_wiring = any(f.loops or f.type in LOOP_FUNCTIONS for f in network.functions)
    return has_wiring or any(x.loops for x in network.variables.values())


def without_loops(description: Description, networks: Iterable[str]) -> Description:
    """A copy in which these networks are written out, and jobs name each turn's variables."""
    description = deepcopy(description)
    for name in networks:
        expansion = Expansion(find(description.networks, name, "network"))
        description.networks[name], copies = expansion.network, expansion.copies
        for function in expansion.network.functions:
            function.arguments = dict(function.arguments)  # which the turns have shared
        for job in description.jobs(name):
            for roles in (job.inputs, job.generators, job.results, job.parameters):
                roles[:] = [
                    replace(x, variable=n)
                    for x in roles
                    for n in copies.get(x.variable, [x.variable])
                ]
    return description
