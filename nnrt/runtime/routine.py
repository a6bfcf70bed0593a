"""One computation on a network, compiled for each batch size as it comes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, as_numbers
from nnrt.base.errors import NnrtError, listing
from nnrt.base.limits import MOST_PROGRAMS
from nnrt.base.locks import Recent
from nnrt.base.stored import Stored
from nnrt.compiler.program import Backend, Computation, DeviceBackend, StoredArrays
from nnrt.graph.core import Graph, Value
from nnrt.graph.random import Keys
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import Parameters, Reader


class Draw(NamedTuple):
    """Which random numbers a run gets. Passes of one step share their generator variables."""

    keys: Keys
    step: int
    repeat: int = 0


@dataclass
class Variant(Reader):
    """A routine for data of one shape. If its wiring has a pending size, it computes only that."""

    key: tuple[object, ...]
    bound: BoundNetwork
    is_random: bool
    writes: bool


def _with_network(own: Computation, bound: BoundNetwork, parameters: Parameters) -> Computation:
    """Add the network's inputs, parameters and state to what a routine computes from them."""
    graph = bound.graph
    feeds = [port.value for port in bound.ports] + [graph.sources[n] for n in bound.generated]
    stored = {x: held for x, held in _holders(bound, parameters).items() if x not in own.feeds}
    stored.update(zip(own.stored, own.holders(), strict=True))
    return Computation([*feeds, *own.feeds], own.results, StoredArrays(stored), own.updates)


def _holders(bound: BoundNetwork, parameters: Parameters) -> dict[Value, Stored]:
    stored = parameters.stored  # which settles the buffers too
    buffers = {value: Stored(bound.buffer(name)) for name, value in bound.preset.items()}
    return {**{value: stored[name] for name, value in bound.parameters.items()}, **buffers}


def stored_arrays(bound: BoundNetwork, parameters: Parameters) -> dict[Value, Array]:
    return {value: held.array for value, held in _holders(bound, parameters).items()}


class Routine:
    """`define` says what to compute from the network, at whichever size it is built."""

    def __init__(
        self,
        bound: BoundNetwork,
        define: Callable[[BoundNetwork], Computation],
        parameters: Parameters,
        backend: Backend,
    ) -> None:
        self.bound = bound  # at the default batch size
        self._define = define
        self._parameters, self._backend = parameters, backend
        self._copies = backend.copies if isinstance(backend, DeviceBackend) else None
        self._names = list(bound.inputs)
        self._typed = [port.name for port in bound.typed_inputs]
        most = MOST_PROGRAMS * (1 + len(bound.graph.measurements))
        self._variants: Recent[tuple[object, ...], Variant] = Recent(most)

    def arrays(self, data: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The inputs that this routine takes from `data`."""
        try:
            return {name: as_numbers(data[name], f"input {name!r}") for name in self._names}
        except KeyError as error:
            raise NnrtError(
                f"expected the inputs {listing(self._names)}, found {listing(data)}"
            ) from error

    def variant(self, arrays: Mapping[str, Array]) -> Variant:
        """The program for data of these shapes, compiled if need be."""
        key = (*[array.shape for array in arrays.values()], *[arrays[n].dtype for n in self._typed])
        return self._variant(key, lambda: self.bound.fitted(arrays))

    def measured(self, variant: Variant, arrays: Mapping[str, Array], draw: Draw) -> Variant:
        """The variant for the shapes that these data give inside the network."""
        while (bound := variant.bound).pending is not None:
            count = int(self._execute(variant, arrays, draw, ())[0].item())
            purpose = replace(bound.purpose, measured=[*bound.graph.measurements, count])
            variant = self._variant((*variant.key, count), partial(bound.respecialized, purpose))
        return variant

    def run(
        self, variant: Variant, arrays: Mapping[str, Array], draw: Draw, extra: Sequence[Array] = ()
    ) -> list[Array]:
        """`extra` fills the feeds that `define` added."""
        return self._execute(self.measured(variant, arrays, draw), arrays, draw, extra)

    def _execute(
        self, variant: Variant, arrays: Mapping[str, Array], draw: Draw, extra: Sequence[Array]
    ) -> list[Array]:
        bound = variant.bound
        feeds = [arrays[port.name] for port in bound.ports]
        if bound.generated:
            feeds += bound.generate(draw.keys.seed, draw.step)
        feeds += extra
        if variant.is_random:
            feeds.append(draw.keys.at(draw.step, draw.repeat))
        return self._parameters.run(variant, feeds, self._copies, variant.writes)

    def _variant(self, key: tuple[object, ...], build: Callable[[], BoundNetwork]) -> Variant:
        return self._variants.obtain(key, lambda: self._compile(key, build()))

    def _compile(self, key: tuple[object, ...], bound: BoundNetwork) -> Variant:
        own = self._define(bound) if bound.pending is None else Computation([], [bound.pending])
        work = _with_network(own, bound, self._parameters)
        if is_random := bound.graph.key.node in Graph([], work.graph().outputs).nodes:
            work = replace(work, feeds=[*work.feeds, bound.graph.key])
        self._parameters.ready_for(self._copies)
        program = self._backend.compile(work)
        return Variant(program, key, bound, is_random, bool(work.updates))
