"""The training step: every optimizer of a file, in order."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array
from nnrt.base.errors import located, require
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import by_name
from nnrt.graph.random import Keys
from nnrt.runtime.contents import Contents
from nnrt.runtime.contexts import Context
from nnrt.runtime.routine import Draw
from nnrt.runtime.wiring import Wiring
from nnrt.training.optimizer import Optimizer


class Trainer:
    """Updates a model's parameters from batches that the caller supplies. See `Model.trainer`."""

    def __init__(self, contents: Contents, context: Context, seed: int | None) -> None:
        self._context = context
        self._stepper = Stepper(contents, context, seed)

    @property
    def ctx(self) -> str:
        """The context in use, which is what `auto` chose."""
        return self._context.name

    def step(self, data: Mapping[str, ArrayLike]) -> float:
        """One iteration of the file's optimizers. Returns their summed loss before the update."""
        return float(self._stepper.step(data))


class Stepper:
    """What `Trainer` and the epoch loop share."""

    def __init__(
        self,
        contents: Contents,
        context: Context,
        seed: int | None,
        batch_sizes: Mapping[str, int | None] | None = None,
    ) -> None:
        self._contents, self.keys = contents, Keys(seed)
        self.iteration = 0
        self.config = pb.TrainingConfig()
        self.config.CopyFrom(contents.description.training_config)
        self.optimizers: list[Optimizer] = []
        with located(contents.label):
            descriptions = by_name(contents.description.optimizer)
            require(descriptions, "expected an optimizer to train with, found none")
            for name, description in descriptions.items():
                with located(f"optimizer {name!r}"):
                    size = (batch_sizes or {}).get(name)
                    self.optimizers.append(Optimizer(contents, description, context.backend, size))
            for optimizer in self.optimizers:
                optimizer.wiring.initialize(contents.parameters, seed or 0)

    def active(self) -> list[Optimizer]:
        return [optimizer for optimizer in self.optimizers if optimizer.is_active(self.iteration)]

    def step(self, data: Mapping[str, ArrayLike]) -> float:
        loss = sum(self.run(optimizer, data) for optimizer in self.active())
        self.iteration += 1
        return loss

    def run(self, optimizer: Optimizer, data: Mapping[str, ArrayLike]) -> float:
        """One optimizer's part of the current iteration."""
        draw = Draw(self.keys, self.iteration, self.optimizers.index(optimizer))
        with located(self._contents.label):
            loss = optimizer.step(
                with_clock(data, optimizer.wiring, self.config, self.iteration), draw
            )
        self._contents.parameters.made_up.clear()
        return loss


CLOCK_NAMES = ("%iter", "%max_iter", "%epoch", "%epochf", "%max_epoch", "%progress")


def with_clock(
    data: Mapping[str, ArrayLike], wiring: Wiring, config: pb.TrainingConfig, iteration: int
) -> Mapping[str, ArrayLike]:
    """Add the inputs whose data names ask how far training has come."""
    wanted = [port for port in wiring.ports if port.name in CLOCK_NAMES]
    if not wanted:
        return data
    per_epoch = max(1, config.iter_per_epoch)
    last = config.max_epoch * per_epoch
    numbers = (
        iteration,
        last,
        iteration // per_epoch,
        iteration / per_epoch,
        config.max_epoch,
        iteration / max(1, last),
    )
    clock = dict(zip(CLOCK_NAMES, numbers, strict=True))
    rows = wiring.rows_in({name: np.shape(array) for name, array in data.items()})
    filled: dict[str, Array] = {
        port.name: np.full(port.shape_at(rows), clock[port.name]) for port in wanted
    }
    return {**filled, **data}
