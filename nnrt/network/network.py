"""A network: named variables, and the functions that connect them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nnrt.base.arrays import DType, Shape
from nnrt.base.errors import listing, require
from nnrt.graph.core import FLOAT32, Origin
from nnrt.graph.sizes import Condition, is_symbolic, substituted


@dataclass(frozen=True)
class Initializer:
    type: str = ""
    multiplier: float = 0.0


@dataclass
class DeviceHint:
    """Where a file would like its work to run, in nnabla's terms."""

    backends: list[str] = field(default_factory=list)
    array_class: str = ""
    device_id: str = ""
    backend: str = ""
    compute_backend: str = ""


@dataclass
class Variable:
    """In the shape of all but a parameter, a number under 1 stands for the batch size."""

    name: str = ""
    shape: Shape = ()
    is_parameter: bool = False
    initializer: Initializer = Initializer()
    loops: list[str] = field(default_factory=list)  # that it is inside, the outermost first
    dtype: DType = FLOAT32
    axis_names: tuple[str, ...] = ()  # what the file that it came from calls its axes
    values: bytes | None = None  # of a constant that no stored parameter holds exactly


@dataclass
class Function:
    name: str
    type: str
    inputs: list[str]
    outputs: list[str]
    arguments: dict[str, Any] = field(default_factory=dict)  # all that its type has
    loops: list[str] = field(default_factory=list)
    device: DeviceHint | None = None

    @property
    def origin(self) -> Origin:
        return Origin(self.name, self.type)


@dataclass
class Network:
    """Shapes and arguments may hold expressions over the symbols in `sizes`."""

    name: str
    batch_size: int = 1
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)
    loops: dict[str, int] = field(default_factory=dict)  # how often each turns
    sizes: dict[str, int] = field(default_factory=dict)  # what each symbol is until data say
    batch_symbols: list[str] = field(default_factory=list)  # those that are `batch_size` until then
    conditions: list[Condition] = field(default_factory=list)
    may_be_empty: list[str] = field(default_factory=list)  # the symbols that may be 0
    # A file of nnabla's has neither: all is float32, and other sizes are a matter of reading it.
    has_types: bool = False
    has_exact_sizes: bool = False

    @property
    def saved_batch_size(self) -> int:
        return max(1, self.batch_size)

    @property
    def limits(self) -> list[Condition]:
        """The conditions that ask for more than that no axis is empty."""
        return [x for x in self.conditions if not x.only_bars_emptiness]

    def declare(self, name: str, shape: Shape, **settings: Any) -> str:
        self.variables[name] = Variable(name, shape, **settings)
        return name

    def parameters(self) -> list[str]:
        return [name for name, variable in self.variables.items() if variable.is_parameter]

    def producers(self) -> dict[str, Function]:
        return {name: function for function in self.functions for name in function.outputs}

    def readers(self) -> dict[str, list[Function]]:
        readers: dict[str, list[Function]] = {}
        for function in self.functions:
            for name in function.inputs:
                readers.setdefault(name, []).append(function)
        return readers

    def sized_inputs(self) -> list[str]:
        """The inputs that give symbols their values. Any function may depend on those."""
        produced = self.producers() if self.sizes else self.variables
        return [n for n, x in self.variables.items() if n not in produced and is_symbolic(x.shape)]

    def free_inputs(self) -> list[str]:
        """The buffers that are used and not produced, in file order."""
        return self._buffers({*self.readers(), *self.sized_inputs()} - self.producers().keys())

    def free_outputs(self) -> list[str]:
        """The buffers that are produced and not used, in file order."""
        return self._buffers(self.producers().keys() - self.readers().keys())

    def upstream(self, variables: Iterable[str]) -> list[str]:
        """These variables and all that they depend on, nearest first."""
        sources = {name: function.inputs for name, function in self.producers().items()}
        return list(dict.fromkeys([*_reach(variables, sources), *self.sized_inputs()]))

    def downstream(self, variables: Iterable[str]) -> list[str]:
        results = {x: [y for f in fs for y in f.outputs] for x, fs in self.readers().items()}
        return _reach(variables, results)

    def at(self, batch_size: int, sizes: Mapping[str, int]) -> Network:
        """With values for its symbols, or a refusal if they break a condition."""
        if not self.sizes:
            return self
        values = {**self.sizes, **dict.fromkeys(self.batch_symbols, batch_size), **sizes}
        for condition in self.conditions:
            condition.check(values)
        variables = {
            name: replace(x, shape=substituted(x.shape, values))
            for name, x in self.variables.items()
        }
        functions = [with_sizes(function, values) for function in self.functions]
        fixed = replace(self, sizes={}, batch_symbols=[], conditions=[], may_be_empty=[])
        return replace(fixed, variables=variables, functions=functions)

    def _buffers(self, names: Collection[str]) -> list[str]:
        return [name for name, x in self.variables.items() if name in names and not x.is_parameter]


def require_sizes_for(axes: Collection[str], chosen: Mapping[str, int]) -> None:
    for name, size in chosen.items():
        require(name in axes, f"there is no dynamic axis {name!r}; the model has {listing(axes)}")
        is_size = isinstance(size, int) and size >= 1
        require(is_size, f"axis {name!r}: expected a size of at least 1, found {size!r}")


def with_sizes(function: Function, values: Mapping[str, int]) -> Function:
    arguments = {name: substituted(x, values) for name, x in function.arguments.items()}
    return replace(function, arguments=arguments)


def _reach(start: Iterable[str], links: Mapping[str, Sequence[str]]) -> list[str]:
    found = list(seen := dict.fromkeys(start))
    for name in found:
        new = dict.fromkeys(other for other in links.get(name, ()) if other not in seen)
        seen |= new
        found.extend(new)
    return found
