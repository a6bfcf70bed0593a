"""From variables to a network's description."""

from collections import Counter
from collections.abc import Iterable, Sequence

from nnrt.base.errors import listing, require
from nnrt.builder.modes import in_mode
from nnrt.builder.variables import Call, Source, Variable, ancestry
from nnrt.format.schema import new_function
from nnrt.graph.core import FLOAT32
from nnrt.graph.sizes import assumptions_of, hint_of, name_of, symbols_in
from nnrt.network.network import Network


class Numbering:
    """Names for what has none: `Stem`, `Stem_2`, ..., as Console numbers its layers."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken, self._counts = set(taken), Counter[str]()
        self._given: dict[Source, str] = {}

    def next(self, stem: str) -> str:
        layer, slash, rest = stem.partition("/")
        while True:
            self._counts[stem] += 1
            name = f"{layer}_{self._counts[stem]}{slash}{rest}" if self._counts[stem] > 1 else stem
            if name not in self.taken:
                self.taken.add(name)
                return name

    def of(self, source: Source) -> str:
        """The same name in every network."""
        if source not in self._given:
            self._given[source] = source.name or self.next(source.stem)
        return self._given[source]


def chosen_names(roots: Iterable[Variable]) -> set[str]:
    names = (x._origin.name if isinstance(x._origin, Source) else x._name for x in ancestry(roots))
    return {name for name in names if name}


class WrittenNetwork:
    """The network that computes `roots`, in its form for training or for inference."""

    def __init__(
        self,
        name: str,
        roots: Sequence[Variable],
        training: bool,
        batch_size: int,
        sources: Numbering,
    ) -> None:
        self.network = Network(name, batch_size)
        self._names: dict[Variable, str] = {}
        self._sources: dict[str, Source] = {}
        roots = in_mode(roots, training)
        variables = ancestry(roots)
        for x in variables:
            if isinstance(x._origin, Source):
                self._declare_source(x, x._origin, sources.of(x._origin))
        numbering = Numbering(sources.taken)
        for x in variables:
            if isinstance(x._origin, Call) and x not in self._names:
                self._add_function(x._origin, numbering)
        self._state_sizes(variables)
        self.roots = [self._names[root] for root in roots]

    def _declare_source(self, x: Variable, origin: Source, name: str) -> None:
        self._sources[name] = origin
        self._names[x] = self.network.declare(name, x.shape, dtype=x._dtype)
        if origin.kind in ("parameter", "preset"):
            entry = self.network.variables[name]
            entry.is_parameter = origin.kind == "parameter"
            entry.initializer, entry.values = origin.initializer, origin.exact

    def _add_function(self, made: Call, numbering: Numbering) -> None:
        for y in made.outputs:
            require(y._name not in self.network.variables, f"two variables are named {y._name!r}")
            name = y._name or numbering.next(made.kind)
            self._names[y] = self.network.declare(name, y.shape, dtype=y._dtype)
        inputs = [self._names[x] for x in made.inputs]
        outputs = [self._names[y] for y in made.outputs]
        self.network.functions.append(new_function(made.kind, inputs, outputs, **made.arguments))

    def _state_sizes(self, variables: Sequence[Variable]) -> None:
        network = self.network
        calls = [x._origin for x in variables if isinstance(x._origin, Call)]
        shapes = tuple(x.shape for x in variables if isinstance(x._origin, Source))
        arguments = tuple(value for made in calls for value in made.arguments.values())
        symbols = symbols_in((shapes, arguments, tuple(x.shape for x in variables)))
        given = {name_of(size) for shape in shapes for size in shape} | {"batch"}
        require(
            given.issuperset(symbols),
            f"no input has the free axis {listing(symbols.keys() - given)}",
        )
        assumed = [x for owner in assumptions_of(shapes) for x in owner.conditions.values()]
        assumed += (x for made in calls for x in made.conditions)
        conditions = {str(x): x for x in assumed if given.issuperset(symbols_in(x))}
        network.conditions = list(conditions.values())
        symbols |= symbols_in(tuple(network.conditions))
        network.sizes = {
            n: network.batch_size if n == "batch" else hint_of(x) for n, x in symbols.items()
        }
        network.batch_symbols = ["batch"] * ("batch" in symbols)
        has_other_types = any(x._dtype != FLOAT32 for x in variables)
        network.has_types = has_other_types or any(made.types for made in calls)
        network.has_exact_sizes = bool(symbols) or any(made.is_exact for made in calls)

    def of_kind(self, kind: str) -> dict[str, Source]:
        return {name: origin for name, origin in self._sources.items() if origin.kind == kind}
