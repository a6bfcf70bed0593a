"""Monitors: a network's mean value over every row of its data, each counted once."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnrt.backends.program import Computation
from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.format import model_pb2 as pb
from nnrt.graph.random import Keys
from nnrt.runtime.routine import Draw, Routine
from nnrt.runtime.wiring import Wiring
from nnrt.training.clock import rows_of, with_clock
from nnrt.training.optimizer import unfrozen
from nnrt.training.stepper import Stepper


class Span(NamedTuple):
    """One batch of a pass over the data."""

    positions: Array  # to be taken modulo the number of rows
    real: int  # how many count; the others only fill the batch up


class Monitor:
    def __init__(
        self,
        stepper: Stepper,
        description: pb.Monitor,
        batch_size: int | None,
        *,
        read_only: bool = False,
    ) -> None:
        self.description, self._stepper = description, stepper
        names = [entry.variable_name for entry in description.monitor_variable]
        require(names, "expected a monitor_variable, found none")

        def define(wiring: Wiring) -> Computation:
            values = [wiring.graph.value(name) for name in names]
            writes = {} if read_only else unfrozen(wiring.writes, wiring, stepper.controls)
            return Computation([], values, updates=writes)

        # Monitors often differ only in their dataset, and then share their programs.
        job = pb.Monitor.FromString(description.SerializeToString())
        job.name, job.dataset_name[:] = "", []
        key = (job.SerializeToString(), batch_size, read_only)
        if key not in stepper.monitor_routines:
            wiring = Wiring(stepper.contents, description, names, batch_size)
            parameters, backend = stepper.contents.parameters, stepper.context.backend
            stepper.monitor_routines[key] = Routine(wiring, define, parameters, backend)
        self._routine = stepper.monitor_routines[key]
        self.wiring = wiring = self._routine.wiring
        # Filling the last batch up spares a compilation, if the extra rows can be left out.
        by_row = all(wiring.graph.value(name).shape[:1] == (wiring.rows,) for name in names)
        self._fills_up = by_row and not wiring.writes
        self._length_for = functools.cache(wiring.length_for)

    def spans(self, count: int) -> Iterator[Span]:
        size = self.wiring.rows
        for start in range(0, count, size):
            real = min(size, count - start)
            yield Span(
                np.arange(start, start + (size if self._fills_up else self._length_for(real))), real
            )

    def total(self, data: Mapping[str, ArrayLike], number: int, real: int) -> float:
        """The value of batch `number` of a pass, times its `real` rows."""
        stepper, length = self._stepper, rows_of(data, self.wiring)
        keys = Keys(stepper.keys.seed + stepper.iteration)  # apart from the optimizers' draws
        arrays = self._routine.arrays(
            with_clock(data, self.wiring, stepper.config, stepper.iteration)
        )
        results = self._routine.run(self._routine.variant(arrays), arrays, Draw(keys, number))
        counted = (y[:real] if y.shape[:1] == (length,) else y for y in results)
        with np.errstate(all="ignore"):
            return real * sum(float(y.mean(dtype=np.float64)) for y in counted)
