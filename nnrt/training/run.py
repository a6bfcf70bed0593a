"""The epoch loop: training as the file describes it, from its datasets to its result files."""

import functools
import math
import time
from typing import NamedTuple, Protocol

from nnrt.base.errors import located, require
from nnrt.data.dataset import RowOrder
from nnrt.factory.initializers import initial_values
from nnrt.factory.network import is_parameter
from nnrt.format.bundle import by_name, find
from nnrt.graph.random import Keys
from nnrt.runtime.contents import Contents
from nnrt.runtime.contexts import Context
from nnrt.training.feeding import Feed, batch_size_for, open_datasets
from nnrt.training.monitor import Monitor
from nnrt.training.optimizer import Optimizer
from nnrt.training.results import ResultFolder
from nnrt.training.trainer import Stepper, with_clock

_ALWAYS_MONITORED = 5  # the first epochs
_DEFAULT_MONITOR_INTERVAL = 10
_DECIDING_MONITOR = "valid_error"


class Epoch(NamedTuple):
    number: int  # from 1
    values: dict[str, float]  # "cost", then each monitor that ran
    seconds: float
    saved_as_best: bool


class Observer(Protocol):
    def stepped(self, epoch: int, cost: float, samples: int) -> None: ...

    def monitoring(self, name: str, share: float) -> None: ...

    def finished(self, epoch: Epoch) -> None: ...


class TrainingRun:
    """Making one checks the model and every dataset, and writes nothing."""

    def __init__(
        self,
        contents: Contents,
        context: Context,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
    ) -> None:
        self._contents, description = contents, contents.description
        stored = set(contents.parameters)
        with located(contents.label):
            sizes = {
                o.name: batch_size or batch_size_for(contents, o) for o in description.optimizer
            }
        self._stepper = stepper = Stepper(contents, context, seed, sizes)
        self.config = stepper.config
        if epochs is not None:
            self.config.max_epoch = epochs
        with located(contents.label):
            require(
                self.config.max_epoch == 0
                or min(self.config.max_epoch, self.config.iter_per_epoch) > 0,
                f"expected max_epoch and iter_per_epoch above 0, found {self.config.max_epoch} "
                f"and {self.config.iter_per_epoch}",
            )
            self._monitors = []
            for name, entry in by_name(description.monitor).items():
                with located(f"monitor {name!r}"):
                    size = batch_size or batch_size_for(contents, entry)
                    self._monitors.append(
                        monitor := Monitor(contents, entry, context.backend, size)
                    )
                    monitor.wiring.initialize(contents.parameters, seed)
            initialize_remaining(contents, seed)
        self.initialized = [name for name in contents.parameters if name not in stored]

        jobs: list[Optimizer | Monitor] = [*stepper.optimizers, *self._monitors]
        self.datasets = open_datasets(contents, [(job.description, job.wiring) for job in jobs])
        self._feeds = {job: Feed((job.description, job.wiring), self.datasets) for job in jobs}
        self.batch_size = max(self._feeds[optimizer].batch_size for optimizer in stepper.optimizers)
        self._orders = {
            name: RowOrder(len(data), find(description.dataset, name, "dataset").shuffle, (seed, i))
            for i, (name, data) in enumerate(self.datasets.items())
        }

    def train(self, folder: ResultFolder, observer: Observer) -> list[Epoch]:
        epochs: list[Epoch] = []
        lowest = math.inf
        for number in range(1, self.config.max_epoch + 1):
            start = time.perf_counter()
            values = {"cost": self._epoch(number, folder, observer)}
            if best := self._is_monitored(number):
                values |= {
                    m.description.name: self._monitor(m, folder, observer) for m in self._monitors
                }
                if self.config.save_best and _DECIDING_MONITOR in values:
                    error = values[_DECIDING_MONITOR]
                    if best := math.isfinite(error) and error <= lowest:
                        lowest = error
            if best:
                folder.write_best()
            folder.write_epoch(number, values)
            epochs.append(Epoch(number, values, time.perf_counter() - start, best))
            observer.finished(epochs[-1])
        if not epochs:
            folder.write_best()
        folder.finish()
        return epochs

    def _is_monitored(self, epoch: int) -> bool:
        interval = self.config.monitor_interval or _DEFAULT_MONITOR_INTERVAL
        return epoch <= _ALWAYS_MONITORED or epoch % interval == 0 or epoch == self.config.max_epoch

    def _epoch(self, number: int, folder: ResultFolder, observer: Observer) -> float:
        """The mean loss over the iterations in which any optimizer was active."""
        stepper, total, counted = self._stepper, 0.0, 0
        for _ in range(self.config.iter_per_epoch):
            feeds = {optimizer: self._feeds[optimizer] for optimizer in stepper.active()}
            # A dataset advances once in an iteration, and all its optimizers get that batch.
            sizes = {name: feed.batch_size for feed in feeds.values() for name in feed.datasets}
            rows = {name: self._orders[name].take(size) for name, size in sizes.items()}
            for optimizer, feed in feeds.items():
                with feed.blaming(rows):
                    total += (loss := stepper.run(optimizer, feed.batch(rows)))
                require(
                    math.isfinite(loss),
                    f"{self._contents.label}: optimizer {optimizer.description.name!r}: the loss "
                    f"became {loss} in epoch {number}, at step {stepper.iteration + 1}; "
                    "check the data, or lower the learning rate",
                )
            stepper.iteration += 1
            counted += bool(feeds)
            cost = total / max(1, counted)
            share = stepper.iteration / (self.config.max_epoch * self.config.iter_per_epoch)
            folder.write_progress(f"Training : cost={cost:.6f} ({share:.2%})")
            observer.stepped(number, cost, max(sizes.values(), default=0))
        return cost

    def _monitor(self, monitor: Monitor, folder: ResultFolder, observer: Observer) -> float:
        name, stepper = monitor.description.name, self._stepper

        def report(share: float, value: float) -> None:
            folder.write_progress(f'Evaluating "{name}" : error={value:.6f} ({share:.2%})')
            observer.monitoring(name, share)

        complete = functools.partial(
            with_clock, wiring=monitor.wiring, config=self.config, iteration=stepper.iteration
        )
        keys = Keys(stepper.keys.seed + stepper.iteration)  # apart from the optimizers' draws
        return monitor.evaluate(self._feeds[monitor], keys, complete, report)


def initialize_remaining(contents: Contents, seed: int) -> None:
    """Give values to the parameters that only other networks use, so that the result runs whole."""
    for network in by_name(contents.description.network).values():
        for variable in network.variable:
            name, shape = variable.name, tuple(variable.shape.dim)
            wanted = is_parameter(variable) and not variable.repeat_id and min(shape, default=1) > 0
            if wanted and name not in contents.parameters:
                with located(f"variable {name!r}"):
                    kind, multiplier = variable.initializer.type, variable.initializer.multiplier
                    contents.parameters[name] = initial_values(kind, multiplier, shape, name, seed)
