"""From variables to a network's description."""

from collections import Counter
from collections.abc import Iterable, Sequence

from nnrt.base.errors import require
from nnrt.builder.variables import Call, Source, Variable, ancestry
from nnrt.format import model_pb2 as pb
from nnrt.format.messages import set_arguments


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
    """`roots` must hold only the format's functions: see `in_mode`."""

    def __init__(
        self, name: str, roots: Sequence[Variable], batch_size: int, sources: Numbering
    ) -> None:
        self.message = pb.Network(name=name, batch_size=batch_size)
        self.names: dict[Variable, str] = {}
        self.sources: dict[str, tuple[Source, Variable]] = {}
        variables = ancestry(roots)
        for x in variables:
            if isinstance(x._origin, Source):
                self.sources[sources.of(x._origin)] = x._origin, x
                self._declare(x, sources.of(x._origin))
        numbering, used = Numbering(sources.taken), set(self.sources)
        for x in variables:
            if isinstance(made := x._origin, Call) and x not in self.names:
                for y in made.outputs:
                    require(y._name not in used, f"two variables are named {y._name!r}")
                    self._declare(y, y._name or numbering.next(made.kind))
                    used.add(self.names[y])
                function = self.message.function.add(
                    name=self.names[made.outputs[0]],
                    type=made.kind,
                    input=[self.names[v] for v in made.inputs],
                    output=[self.names[v] for v in made.outputs],
                )
                set_arguments(function, made.arguments)

    def _declare(self, x: Variable, name: str) -> None:
        self.names[x] = name
        entry = self.message.variable.add(name=name, type="Buffer", shape=pb.Shape(dim=x.shape))
        if isinstance(x._origin, Source) and x._origin.kind in ("parameter", "preset"):
            entry.type = "Parameter" if x._origin.kind == "parameter" else "Buffer"
            entry.initializer.CopyFrom(x._origin.initializer)

    def of_kind(self, kind: str) -> dict[str, Source]:
        return {name: origin for name, (origin, _) in self.sources.items() if origin.kind == kind}
