"""Finding where a NaN or an infinity came from, by running the step again in NumPy."""

from collections.abc import Sequence

import numpy as np

from nnrt.base.arrays import Array
from nnrt.compiler.program import Computation
from nnrt.graph.core import Constant, Placeholder, Value
from nnrt.graph.evaluation import stream
from nnrt.runtime.bound_network import BoundNetwork

_NAN, _INFINITY = "NaN", "an infinity"


class TracingBackend:
    """Its programs apply no update, and note each value that is not finite."""

    def __init__(self) -> None:
        self.faults: dict[Value, str] = {}
        self._results: Sequence[Value] = ()

    def compile(self, computation: Computation) -> "_TracingProgram":
        self._results = computation.results
        return _TracingProgram(computation, self.faults)

    def cause(self, bound: BoundNetwork) -> str | None:
        """Follow the fault back from a result, so that a mask of -inf elsewhere is not blamed.

        The results of the last program must be the loss and then the gradients.
        """
        loss, spoilt = self._results[0], [x for x in self._results if x in self.faults]
        if not spoilt:
            return None
        value, origin = min(spoilt, key=lambda x: x.node.serial), None
        while True:
            origin = value.node.origin or origin
            earlier = [x for x in value.node.inputs if x in self.faults]
            if not earlier:
                break
            value = min(earlier, key=lambda x: (self.faults[x] != _NAN, x.node.serial))

        fault, place = self.faults[value], origin or "the mean of the loss"
        sources = {port.value: f"input {port.name!r}" for port in bound.ports}
        sources |= {x: f"parameter {name!r}" for name, x in bound.parameters.items()}
        if isinstance(value.op, Placeholder):
            return f"it starts in {place}, whose {sources.get(value, 'input')} holds {fault}"
        part = "the gradient of " if value.node.serial > loss.node.serial else ""
        return f"it starts in {part}{place}, which gave {fault} from finite inputs"


class _TracingProgram:
    def __init__(self, computation: Computation, faults: dict[Value, str]) -> None:
        self._work, self._faults = computation, faults

    def run(self, feeds: Sequence[Array], *sizes: int) -> list[Array]:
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
