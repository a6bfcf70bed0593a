"""Expanding Console's loops: one copy of each variable and function for each turn."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from nnrt.base.errors import listing, located, require
from nnrt.base.limits import LOOP_COPIES, NESTING
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.graph.core import Origin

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

    def __init__(self, source: pb.Network) -> None:
        self.network = source
        self.copies: dict[str, list[str]] = {}
        self._times = {loop.id: loop.times for loop in source.repeat_info}
        self._variables = by_name(source.variable)
        items: list[pb.Variable | pb.Function] = [*source.variable, *source.function]
        if not any(item.repeat_id or item.type in LOOP_FUNCTIONS for item in items):
            return
        with located(f"network {source.name!r}"):
            NESTING.check(max(len(item.repeat_id) for item in items), "its loops nest")
            count = sum(math.prod(map(self._length, item.repeat_id)) for item in items)
            LOOP_COPIES.check(count, "its loops expand to")
            self.network = pb.Network(name=source.name, batch_size=source.batch_size)
            for variable in self._variables.values():
                self._add_variable(variable)
            for function in source.function:
                with located(Origin(function.name, function.type)):
                    for turns in self._all_turns(function.repeat_id):
                        self._add_function(function, turns)

    def _length(self, loop: str) -> int:
        require(
            loop in self._times, f"there is no loop {loop!r}; the loops are {listing(self._times)}"
        )
        require(
            self._times[loop] >= 1,
            f"loop {loop!r} must run at least once, found {self._times[loop]}",
        )
        return self._times[loop]

    def _all_turns(self, loops: Sequence[str]) -> Iterator[Turns]:
        for indices in itertools.product(*(range(self._length(loop)) for loop in loops)):
            yield dict(zip(loops, indices, strict=True))

    def _add_variable(self, variable: pb.Variable) -> None:
        names = [self._name(variable.name, turns) for turns in self._all_turns(variable.repeat_id)]
        self.copies[variable.name] = names
        for name in names:
            copy = self.network.variable.add()
            copy.CopyFrom(variable)
            copy.name = name
            copy.ClearField("repeat_id")

    def _name(self, variable: str, turns: Turns) -> str:
        require(variable in self._variables, f"variable {variable!r} is not declared")
        loops = self._variables[variable].repeat_id
        outside = [loop for loop in loops if loop not in turns]
        require(
            not outside, f"variable {variable!r} exists only inside the loop {listing(outside)}"
        )
        return copy_name(variable, loops, turns)

    def _add_function(self, function: pb.Function, turns: Turns) -> None:
        if function.type in LOOP_FUNCTIONS:
            if (copy := self._wire(function, turns)) is None:
                return
        else:
            copy = pb.Function()
            copy.CopyFrom(function)
            copy.ClearField("repeat_id")
            copy.input[:] = [self._name(name, turns) for name in function.input]
            copy.output[:] = [self._name(name, turns) for name in function.output]
        copy.name = copy_name(function.name, function.repeat_id, turns)
        self.network.function.append(copy)

    def _wire(self, function: pb.Function, turns: Turns) -> pb.Function | None:
        """The ordinary function that a loop's start or end becomes in one turn."""
        kind, inputs, recurrent = function.type, function.input, function.recurrent_param
        require(
            (len(inputs), len(function.output)) == (LOOP_FUNCTIONS[kind], 1),
            f"expected {LOOP_FUNCTIONS[kind]} input(s) and one output, "
            f"found {len(inputs)} and {len(function.output)}",
        )
        loop = (function.repeat_param if kind.startswith("Repeat") else recurrent).repeat_id
        length, (output,) = self._length(loop), function.output

        def at(name: str, turn: int) -> str:
            return self._name(name, {**turns, loop: turn})

        if kind == "RepeatEnd":
            return pb.Function(
                type="Identity",
                input=[at(inputs[0], length - 1)],
                output=[self._name(output, turns)],
            )
        if kind == "RecurrentOutput":
            require(
                1 <= recurrent.length <= length,
                f"length must be from 1 to the loop's {length} turns, found {recurrent.length}",
            )
            parts = [at(inputs[0], turn) for turn in range(recurrent.length)]
            axis = pb.StackParameter(axis=recurrent.axis)
            return pb.Function(
                type="Stack", input=parts, output=[self._name(output, turns)], stack_param=axis
            )

        require(loop in turns, f"its repeat_id must list the loop {loop!r}")
        turn = turns[loop]
        if kind == "RecurrentInput":
            if turn:
                return None
            slices = [at(output, index) for index in range(length)]
            along = pb.SplitParameter(axis=recurrent.axis)
            return pb.Function(
                type="Split", input=[at(inputs[0], 0)], output=slices, split_param=along
            )
        first, back = inputs if kind == "RepeatStart" else inputs[::-1]
        source = at(back, turn - 1) if turn else at(first, 0)
        return pb.Function(type="Identity", input=[source], output=[at(output, turn)])
