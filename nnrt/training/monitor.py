"""Monitors: a network's mean value over every row of its data, each counted once."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array
from nnrt.base.errors import require
from nnrt.compiler.program import Computation
from nnrt.graph.random import Keys
from nnrt.graph.reductions import mean
from nnrt.network.description import MonitorSpec
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.routine import Draw, Routine
from nnrt.training.optimizer import unfrozen
from nnrt.training.stepper import Stepper, rows_of

_MOST_JOINT_BATCHES = 8


class Span(NamedTuple):
    """This process's batch in one step of a pass over the data."""

    positions: Array  # to be taken modulo the number of rows
    real: int  # how many count; the others only fill the batch up
    done: int  # the rows that all processes have counted after this step


class Monitor:
    def __init__(
        self,
        stepper: Stepper,
        description: MonitorSpec,
        batch_size: int | None,
        *,
        read_only: bool = False,
        model: ModelData | None = None,
    ) -> None:
        """`model` may be a copy of the stepper's with a network of its own, on the same state."""
        self.description, self._stepper, communicator = description, stepper, stepper.communicator
        names = description.roots
        require(names, "expected a monitor_variable, found none")
        controls = stepper.controls  # as `define` must not hold the stepper, which holds it

        def define(bound: BoundNetwork) -> Computation:
            values = communicator.values(bound, names)
            if not communicator.holds_whole_network:  # or a divided map would be gathered
                values = [mean(y, range(1, y.ndim)) for y in values]
            writes = {} if read_only else unfrozen(bound.writes, bound, controls)
            return Computation([], values, updates=communicator.averaged(bound, writes))

        # Monitors often differ only in their dataset, and then share their programs.
        key = (repr(replace(description, name="", datasets=[])), batch_size, read_only)
        if key not in stepper.monitor_routines:
            bound = communicator.bound(model or stepper.model, description, names, batch_size)
            parameters, backend = stepper.model.parameters, stepper.context.backend
            stepper.monitor_routines[key] = Routine(bound, define, parameters, backend)
        self._routine = stepper.monitor_routines[key]
        self.bound = bound = self._routine.bound
        # Filling the last batch up spares a compilation, if the extra rows can be left out.
        by_row = all(bound.graph.value(name).shape[:1] == (bound.rows,) for name in names)
        self._fills_up = by_row and not bound.writes
        # State depends on how the last rows are batched, so they stay together if they are few.
        self._joint_batches = min(communicator.batches, _MOST_JOINT_BATCHES) if bound.writes else 1
        self._length_for = functools.cache(bound.length_for)

    def spans(self, count: int) -> Iterator[Span]:
        """All processes take as many steps as each other, on batches of one size."""
        size, communicator, done = self.bound.rows, self._stepper.communicator, 0
        while done < count:
            if self._fills_up or done + size * communicator.batches <= count:
                start = done + size * communicator.batch_index
                done = min(count, done + size * communicator.batches)
                yield Span(np.arange(start, start + size), min(size, max(0, count - start)), done)
            else:  # all run the same rows, and one counts them
                start, rows = done, min(count - done, size * self._joint_batches)
                length = self._length_for(rows)
                positions, done = np.arange(start, start + length), start + min(rows, length)
                yield Span(positions, 0 if communicator.batch_index else done - start, done)

    def total(self, data: Mapping[str, ArrayLike], number: int, real: int) -> float:
        """The value of batch `number` of a pass, times its `real` rows."""
        stepper, length = self._stepper, rows_of(data, self.bound)
        keys = Keys(stepper.keys.seed + stepper.iteration)  # apart from the optimizers' draws
        arrays = self._routine.arrays(stepper.with_clock(data, self.bound))
        results = self._routine.run(arrays, Draw(keys, number))
        if not real:
            return 0.0
        counted = (y[:real] if y.shape[:1] == (length,) else y for y in results)
        with np.errstate(all="ignore"):
            return real * sum(float(y.mean(dtype=np.float64)) for y in counted)
