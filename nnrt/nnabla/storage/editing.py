"""A network's variables and functions, as the callbacks of `NnpNetworkPass` see and change them."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from nnrt.network import network as plain
from nnrt.network.description import Description, find
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.storage import files


class Draft:
    """A copy of a network. `opened` has the parts whose messages a callback may have changed."""

    def __init__(self, network: plain.Network, trained: Iterable[str]) -> None:
        self._network, self.opened = deepcopy(network), list[DraftVariable | DraftFunction]()
        self.variables = {n: DraftVariable(self, x) for n, x in self._network.variables.items()}
        self.functions = [DraftFunction(self, x) for x in self._network.functions]
        for name in trained:
            self.variables[name].need_grad = True

    def settle(self) -> None:
        while self.opened:
            self.opened.pop().take_message()

    def network(self, functions: Iterable[DraftFunction]) -> plain.Network:
        """With those of these that are left, and the variables that they use."""
        kept = [f for f in functions if not f.disabled]
        used = {x for f in kept for x in (*f.inputs, *f.outputs)}
        variables = {x.name: x.declared for x in self.variables.values() if x in used}
        return replace(
            self._network, variables=variables, functions=[f.as_function() for f in kept]
        )


class DraftVariable:
    """`variable` is the one that stands for it, and `stop` cuts off all that follows from it."""

    def __init__(self, draft: Draft, declared: plain.Variable) -> None:
        self._draft, self.declared = draft, declared
        self.variable: Variable | None = None
        self.parent: DraftFunction | None = None
        self.readers: list[DraftFunction] = []
        self.successor: DraftVariable | None = None  # which its readers have been given instead
        self.need_grad = self.stop = False
        self._message: Any = None

    @property
    def name(self) -> str:
        return self.declared.name

    @name.setter
    def name(self, name: str) -> None:
        self.declared.name = name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.variable.shape if self.variable else self.declared.shape

    @property
    def referrers(self) -> dict[str, DraftFunction]:
        return {function.name: function for function in self.readers}

    @property
    def num_referrers(self) -> int:
        return len(self.referrers)

    @property
    def proto(self) -> Any:
        if self._message is None:
            variables = {self.name: replace(self.declared, shape=self.shape)}
            self._message = _as_message(plain.Network("", variables=variables))
            self._draft.opened.append(self)
        return self._message.network[0].variable[0]

    def take_message(self) -> None:
        (changed,) = files.from_message(self._message).networks[""].variables.values()
        if changed.shape == self.shape:
            changed.shape = self.declared.shape
        vars(self.declared).update(vars(changed))
        self._message = None

    def rewire_on(self, var: DraftVariable) -> None:
        """Its readers read `var` instead, and the function that made it goes."""
        if self.parent:
            self.parent.disable()
        for function in list(self.readers):
            function.inputs = [var if x is self else x for x in function.inputs]
        self.successor = var


class DraftFunction:
    def __init__(self, draft: Draft, function: plain.Function) -> None:
        self._draft, self._function, self.disabled = draft, function, False
        self._inputs, self.outputs = list[DraftVariable](), list[DraftVariable]()
        self._message: Any = None
        self._connect(function)

    @property
    def name(self) -> str:
        return self._function.name

    @property
    def type(self) -> str:
        return self._function.type

    @property
    def args(self) -> dict[str, Any]:
        return self._function.arguments

    @property
    def inputs(self) -> list[DraftVariable]:
        return list(self._inputs)

    @inputs.setter
    def inputs(self, inputs: Iterable[DraftVariable]) -> None:
        for x in self._inputs:
            x.readers.remove(self)
        self._inputs = list(inputs)
        for x in self._inputs:
            x.readers.append(self)

    @property
    def proto(self) -> Any:
        if self._message is None:
            self._function = self.as_function()
            self._message = _as_message(plain.Network("", functions=[self._function]))
            self._draft.opened.append(self)
        return self._message.network[0].function[0]

    def take_message(self) -> None:
        old, (new,) = self._function, files.from_message(self._message).networks[""].functions
        self._function, self._message = new, None
        if (new.inputs, new.outputs) != (old.inputs, old.outputs):
            self._connect(new)

    def disable(self) -> None:
        """Take it out, which makes inputs of its outputs."""
        self._connect(replace(self._function, inputs=[], outputs=[]))
        self.disabled = True

    def as_function(self) -> plain.Function:
        inputs, outputs = [x.name for x in self._inputs], [y.name for y in self.outputs]
        return replace(self._function, inputs=inputs, outputs=outputs)

    def _connect(self, function: plain.Function) -> None:
        table = self._draft.variables
        self.inputs = [find(table, name, "variable") for name in function.inputs]
        for y in self.outputs:
            y.parent = None
        self.outputs = [find(table, name, "variable") for name in function.outputs]
        for y in self.outputs:
            y.parent = self


def _as_message(network: plain.Network) -> Any:
    return files.as_message(Description({"": network}))
