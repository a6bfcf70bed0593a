"""Finding where a NaN or an infinity in a loss came from, by running the step again in NumPy."""

from collections.abc import Sequence

import numpy as np

from nnrt.backends.program import Computation
from nnrt.base.arrays import Array
from nnrt.graph.core import Constant, Origin, Value
from nnrt.graph.evaluation import stream
from nnrt.runtime.wiring import Wiring

_NAN, _INFINITY = "NaN", "an infinity"


class TracingBackend:
    """Its programs apply no update, and note each value that is not finite."""

    def __init__(self) -> None:
        self.faults: dict[Value, str] = {}

    def compile(self, computation: Computation) -> "_TracingProgram":
        return _TracingProgram(computation, self.faults)

    def cause(self, loss: Value, wiring: Wiring) -> str:
        """Follow the fault back from `loss`, so that a mask of -inf elsewhere is not blamed."""
        if loss not in self.faults:
            return "the numpy context gives a finite loss here; try --ctx numpy"
        value, origin = loss, None
        while True:
            origin = value.node.origin or origin
            earlier = [x for x in value.node.inputs if x in self.faults]
            if not earlier:
                break
            value = min(earlier, key=lambda x: (self.faults[x] != _NAN, x.node.serial))
        return self._worded(value, origin, wiring)

    def _worded(self, value: Value, origin: Origin | None, wiring: Wiring) -> str:
        fault, where = self.faults[value], origin or "the mean of the loss"
        for port in wiring.ports:
            if port.value is value:
                return f"it starts in {where}, whose input {port.name!r} holds {fault}"
        for name, parameter in wiring.parameters.items():
            if parameter is value:
                return f"it starts in {where}, whose parameter {name!r} holds {fault}"
        return f"it starts in {where}, which gave {fault} from finite inputs"


class _TracingProgram:
    def __init__(self, computation: Computation, faults: dict[Value, str]) -> None:
        self._work, self._faults = computation, faults

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        work, results = self._work, {}
        with np.errstate(over="ignore"):
            typed = [np.asarray(x, value.dtype) for x, value in zip(feeds, work.feeds, strict=True)]
        for value, array in stream(work.graph(), [*typed, *work.stored.values()]):
            if not isinstance(value.op, Constant) and not np.isfinite(array).all():
                self._faults[value] = _NAN if np.isnan(array).any() else _INFINITY
            if value in work.results:
                results[value] = array
        return [results[value] for value in work.results]

    def refresh(self) -> None:
        """Nothing is derived from the stored arrays."""
