"""One computation on a network, compiled for each batch size as it comes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from numpy.typing import ArrayLike

from nnrt.backends.program import Backend, Computation, DeviceBackend, StoredArrays
from nnrt.base.arrays import Array, as_numbers
from nnrt.base.errors import NnrtError, listing
from nnrt.base.limits import MOST_PROGRAMS
from nnrt.base.locks import Recent
from nnrt.base.stored import Stored
from nnrt.graph.core import Graph, Value
from nnrt.graph.random import Keys
from nnrt.runtime.contents import Parameters, Reader
from nnrt.runtime.wiring import Wiring


class Draw(NamedTuple):
    """Which random numbers a run gets. Passes of one step share their generator variables."""

    keys: Keys
    step: int
    repeat: int = 0


@dataclass
class Variant(Reader):
    """A routine for data of one shape. If its wiring has a pending size, it computes only that."""

    key: tuple[object, ...]
    wiring: Wiring
    is_random: bool
    writes: bool


def _with_network(own: Computation, wiring: Wiring, parameters: Parameters) -> Computation:
    """Add the network's inputs, parameters and state to what a routine computes from them."""
    graph = wiring.graph
    feeds = [port.value for port in wiring.ports] + [graph.sources[n] for n in wiring.generated]
    stored = {x: held for x, held in _holders(wiring, parameters).items() if x not in own.feeds}
    stored.update(zip(own.stored, own.holders(), strict=True))
    return Computation([*feeds, *own.feeds], own.results, StoredArrays(stored), own.updates)


def _holders(wiring: Wiring, parameters: Parameters) -> dict[Value, Stored]:
    stored = parameters.stored  # which settles the buffers too
    buffers = {value: Stored(wiring.buffer(name)) for name, value in wiring.preset.items()}
    return {**{value: stored[name] for name, value in wiring.parameters.items()}, **buffers}


def stored_arrays(wiring: Wiring, parameters: Parameters) -> dict[Value, Array]:
    return {value: held.array for value, held in _holders(wiring, parameters).items()}


class Routine:
    """`define` says what to compute from the network, at whichever size it is built."""

    def __init__(
        self,
        wiring: Wiring,
        define: Callable[[Wiring], Computation],
        parameters: Parameters,
        backend: Backend,
    ) -> None:
        self.wiring = wiring  # at the default batch size
        self._define = define
        self._parameters, self._backend = parameters, backend
        self._copies = backend.copies if isinstance(backend, DeviceBackend) else None
        self._names = list(wiring.inputs)
        self._typed = [port.name for port in wiring.typed_inputs]
        most = MOST_PROGRAMS * (1 + len(wiring.graph.measurements))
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
        return self._variant(key, lambda: self.wiring.fitted(arrays))

    def measured(self, variant: Variant, arrays: Mapping[str, Array], draw: Draw) -> Variant:
        """The variant for the shapes that these data give inside the network."""
        while (wiring := variant.wiring).pending is not None:
            count = int(self._execute(variant, arrays, draw, ())[0].item())
            purpose = replace(wiring.purpose, measured=[*wiring.graph.measurements, count])
            variant = self._variant((*variant.key, count), partial(wiring.respecialized, purpose))
        return variant

    def run(
        self, variant: Variant, arrays: Mapping[str, Array], draw: Draw, extra: Sequence[Array] = ()
    ) -> list[Array]:
        """`extra` fills the feeds that `define` added."""
        return self._execute(self.measured(variant, arrays, draw), arrays, draw, extra)

    def _execute(
        self, variant: Variant, arrays: Mapping[str, Array], draw: Draw, extra: Sequence[Array]
    ) -> list[Array]:
        wiring = variant.wiring
        feeds = [arrays[port.name] for port in wiring.ports]
        if wiring.generated:
            feeds += wiring.generate(draw.keys.seed, draw.step)
        feeds += extra
        if variant.is_random:
            feeds.append(draw.keys.at(draw.step, draw.repeat))
        return self._parameters.run(variant, feeds, self._copies, variant.writes)

    def _variant(self, key: tuple[object, ...], build: Callable[[], Wiring]) -> Variant:
        return self._variants.obtain(key, lambda: self._compile(key, build()))

    def _compile(self, key: tuple[object, ...], wiring: Wiring) -> Variant:
        own = self._define(wiring) if wiring.pending is None else Computation([], [wiring.pending])
        work = _with_network(own, wiring, self._parameters)
        if is_random := wiring.graph.key.node in Graph([], work.graph().outputs).nodes:
            work = replace(work, feeds=[*work.feeds, wiring.graph.key])
        self._parameters.ready_for(self._copies)
        program = self._backend.compile(work)
        return Variant(program, key, wiring, is_random, bool(work.updates))
