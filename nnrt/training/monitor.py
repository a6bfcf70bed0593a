"""Monitors: a network's mean value over every row of its dataset, each counted once."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from nnrt.backends.program import Backend, Computation
from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.format import model_pb2 as pb
from nnrt.graph.random import Keys
from nnrt.runtime.contents import Contents
from nnrt.runtime.routine import Draw, Routine
from nnrt.runtime.wiring import Wiring, runs_at
from nnrt.training.feeding import Feed


class Monitor:
    def __init__(
        self, contents: Contents, description: pb.Monitor, backend: Backend, batch_size: int | None
    ) -> None:
        self.description = description
        names = [entry.variable_name for entry in description.monitor_variable]
        require(names, "expected a monitor_variable, found none")
        self._wire = functools.partial(Wiring, contents, description, names)
        self.wiring = self._wire(batch_size)
        self._runs_at = functools.cache(functools.partial(runs_at, self._wire))

        def define(wiring: Wiring) -> Computation:
            return Computation(
                [], [wiring.graph.value(name) for name in names], updates=wiring.writes
            )

        self._routine = Routine(self.wiring, self._wire, define, contents.parameters, backend)

    def evaluate(
        self,
        feed: Feed,
        keys: Keys,
        complete: Callable[[Mapping[str, Array]], Mapping[str, ArrayLike]],
        report: Callable[[float, float], None],
    ) -> float:
        """`complete` adds what no dataset gives. `report` gets the share done and the value."""
        size = feed.batch_size
        count = max(map(len, feed.datasets.values()), default=size)
        total = 0.0
        for step, start in enumerate(range(0, count, size)):
            real = min(size, count - start)
            # A network with a pinned batch size is filled up, and the extra rows are left out.
            length = real if real == size or self._runs_at(real) else size
            rows = {
                name: np.arange(start, start + length) % len(d) for name, d in feed.datasets.items()
            }
            arrays = self._routine.arrays(complete(feed.batch(rows)))
            with feed.blaming(rows):
                results = self._routine.run(self._routine.variant(arrays), arrays, Draw(keys, step))
            for result in results:
                counted = result[:real] if result.shape[:1] == (length,) else result
                with np.errstate(all="ignore"):
                    total += real * float(counted.mean(dtype=np.float64))
            report((start + real) / count, total / (start + real))
        return total / count
