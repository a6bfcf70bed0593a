"""The training step: every optimizer of a file, in order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, as_numbers
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.format.solver_state import read_state
from nnrt.graph.random import Keys
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.contexts import Context
from nnrt.runtime.jobs import variables_by_name
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.routine import Draw, Routine
from nnrt.training.checkpoint import without_run_state
from nnrt.training.communicator import ALONE, Communicator
from nnrt.training.controls import Controls
from nnrt.training.optimizer import Optimizer

# The data names that ask how far training has come.
CLOCK_NAMES = ("%iter", "%max_iter", "%epoch", "%epochf", "%max_epoch", "%progress")


class DivergenceError(NnrtError):
    """The loss or a parameter is no longer finite."""


def steps_for(epoch_length: int, batches: int) -> int:
    """The steps in an epoch, if each takes `batches` of the batches that the file counts."""
    return min(epoch_length, max(1, epoch_length // batches))


def rows_of(data: Mapping[str, ArrayLike], bound: BoundNetwork) -> int:
    """The batch size of `data`."""
    names = (name for name in bound.inputs if name in data)
    return bound.rows_in({n: as_numbers(data[n], f"input {n!r}").shape for n in names})


class Stepper:
    """What `Trainer` and the epoch loop share."""

    def __init__(
        self,
        model: ModelData,
        context: Context,
        seed: int | None,
        controls: Controls,
        batch_sizes: Mapping[str, int | None] | None = None,
        communicator: Communicator = ALONE,
    ) -> None:
        self.model, self.context, self.keys = model, context, Keys(seed)
        self.controls, self.iteration, self.communicator = controls, 0, communicator
        self.config = replace(model.description.training)
        self.config.iter_per_epoch = steps_for(self.config.iter_per_epoch, communicator.batches)
        self.optimizers: list[Optimizer] = []
        self.monitor_routines: dict[object, Routine] = {}
        with located(model.label):
            descriptions = model.description.optimizers
            require(descriptions, "expected an optimizer to train with, found none")
            for name, description in descriptions.items():
                with located(f"optimizer {name!r}"):
                    size = (batch_sizes or {}).get(name)
                    optimizer = Optimizer(model, description, context, size, controls, communicator)
                    self.optimizers.append(optimizer)
            names = (name for each in self.optimizers for name in each.bound.parameters)
            controls.require_matches(dict.fromkeys(names))
            require(
                not controls.freeze or any(optimizer.trained for optimizer in self.optimizers),
                f"freezing {listing(controls.freeze)} leaves no parameter to train; name only the "
                "layers that are to stay as they are",
            )
            # A stored state belongs to the parameters that it was saved with.
            self.restored = [] if model.parameters.version > 0 else self._restore_solvers()
            for optimizer in self.optimizers:
                optimizer.bound.initialize(model.parameters, seed or 0)
        model.attachments = without_run_state(model.attachments)
        for description in model.description.optimizers.values():
            description.solver.states = b""

    def _restore_solvers(self) -> list[str]:
        """Returns the optimizers for which the model holds a state."""
        restored = []
        for memory in (optimizer.memory for optimizer in self.optimizers):
            if state := read_state(memory.id, self.model.description, self.model.attachments):
                memory.restore(state, {})
                restored.append(memory.id.name)
        return restored

    @property
    def compilations(self) -> int:
        return sum(optimizer.compilations for optimizer in self.optimizers)

    def active(self) -> list[Optimizer]:
        return [optimizer for optimizer in self.optimizers if optimizer.is_active(self.iteration)]

    def step(
        self, data: Mapping[str, ArrayLike], outputs: Sequence[str] = ()
    ) -> tuple[float, dict[str, Array]]:
        """One iteration, with the same data for every optimizer."""
        total, found = 0.0, dict[str, Array]()
        source, variables = self._holder(outputs) if outputs else (None, [])
        for optimizer in self.active():
            loss, arrays = self.run(optimizer, data, variables if optimizer is source else ())
            total, found = total + loss, found | dict(zip(outputs, arrays, strict=False))
        self.iteration += 1
        return total, found

    def forward(self, data: Mapping[str, ArrayLike], outputs: Sequence[str]) -> dict[str, Array]:
        optimizer, variables = self._holder(outputs)
        with located(self.model.label):
            arrays = optimizer.forward(*self._arguments(optimizer, data), variables)
        return dict(zip(outputs, arrays, strict=True))

    def follow(self, data: Mapping[str, ArrayLike], gradients: Mapping[str, ArrayLike]) -> None:
        """One iteration of the optimizer that `forward` chooses for these names."""
        optimizer, variables = self._holder(list(gradients))
        given = dict(zip(variables, gradients.values(), strict=True))
        with located(self.model.label):
            optimizer.step(*self._arguments(optimizer, data), list(given), given)
        self.model.parameters.made_up.clear()
        self.iteration += 1

    def _holder(self, names: Sequence[str]) -> tuple[Optimizer, list[str]]:
        """The first active optimizer whose network has these variables, or executors' outputs."""
        jobs = self.model.description.executors.values()
        public = {name: x for job in jobs for name, x in job.outputs.items()}
        problem = NnrtError("no optimizer is active at this step")
        for optimizer in self.active():
            network = optimizer.bound.network
            wanted = [public[n] if public.get(n) in network.variables else n for n in names]
            try:
                known = variables_by_name(network, optimizer.description, wanted)
                return optimizer, [known[name] for name in wanted]
            except NnrtError as error:
                problem = error
        raise problem.within(self.model.label)

    def run(
        self, optimizer: Optimizer, data: Mapping[str, ArrayLike], outputs: Sequence[str] = ()
    ) -> tuple[float, list[Array]]:
        """One optimizer's part of the current iteration."""
        with located(self.model.label):
            results = optimizer.step(*self._arguments(optimizer, data), outputs)
        self.model.parameters.made_up.clear()
        return results

    def run_checked(self, optimizer: Optimizer, data: Mapping[str, ArrayLike], epoch: int) -> float:
        """As `run`, but refuses a loss that is not finite."""
        if not math.isfinite(loss := self.run(optimizer, data)[0]):
            raise DivergenceError(
                f"{self.model.label}: optimizer {optimizer.description.name!r}: "
                f"the loss became {loss} in epoch {epoch}, at step {self.iteration + 1}: "
                f"{self.explain(optimizer, data)}"
            )
        return loss

    def explain(self, optimizer: Optimizer, data: Mapping[str, ArrayLike]) -> str:
        if not self.communicator.holds_whole_network:
            return "a run in one process can name the function where it starts"
        causes = self.communicator.collect(optimizer.explain(*self._arguments(optimizer, data)))
        harmless = "the loss and gradients are finite in NumPy, so the step is probably too large"
        return next(filter(None, causes), harmless)

    def spoilt_parameters(self) -> list[str]:
        """An update can spoil weights, statistics or its own state while its loss is finite."""
        stored = self.model.parameters.stored
        spoilt = []
        for each in self.optimizers:
            bound, written = each.bound, each.bound.graph.writes
            changing = [*each.trained, *(name for name in written if name in bound.parameters)]
            arrays = {name: stored[name].array for name in changing}
            arrays |= {name: bound.buffer(name) for name in written if name in bound.preset}
            spoilt += [name for name, array in arrays.items() if not np.isfinite(array).all()]
        spoilt = spoilt or [name for each in self.optimizers for name in each.memory.spoilt()]
        everywhere = self.communicator.collect(spoilt)
        return list(dict.fromkeys(name for names in everywhere for name in names))

    def require_finite_parameters(self) -> None:
        if names := self.spoilt_parameters():
            raise DivergenceError(
                f"{self.model.label}: after step {self.iteration}, "
                f"NaN or infinity is in {listing(names, most=3)}"
            )

    def _arguments(
        self, optimizer: Optimizer, data: Mapping[str, ArrayLike]
    ) -> tuple[Mapping[str, ArrayLike], Draw]:
        draw = Draw(self.keys, self.iteration, self.optimizers.index(optimizer))
        return self.with_clock(data, optimizer.bound), draw

    def with_clock(
        self, data: Mapping[str, ArrayLike], bound: BoundNetwork
    ) -> Mapping[str, ArrayLike]:
        """Add the inputs that `CLOCK_NAMES` fill."""
        wanted = [port for port in bound.ports if port.name in CLOCK_NAMES]
        if not wanted:
            return data
        step, epochs = self.iteration, self.config.max_epoch
        length = max(1, self.config.iter_per_epoch)
        last = epochs * length
        numbers = step, last, step // length, step / length, epochs, step / max(1, last)
        clock, rows = dict(zip(CLOCK_NAMES, numbers, strict=True)), rows_of(data, bound)
        filled = {x.name: np.full(x.shape_at(rows), float(clock[x.name])) for x in wanted}
        return {**filled, **data}
