"""Epochs over data that a Python caller holds: arrays, or an iterable of batches."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, Shape, as_numbers, ceil_div
from nnrt.base.errors import listing, located, require
from nnrt.data.arrays import require_unsigned_labels
from nnrt.data.dataset import RowOrder
from nnrt.training.classes import check_labels, labels_of
from nnrt.training.epochs import Ending, EpochLoop, Observer, Stopper, Turn
from nnrt.training.finetune_jobs import add_monitor
from nnrt.training.history import DECIDING_MONITOR
from nnrt.training.monitor import Monitor
from nnrt.training.stepper import Stepper, rows_of

Batch = Mapping[str, ArrayLike]
Data = Batch | Iterable[Batch]


def training_epochs(
    stepper: Stepper,
    data: Data,
    epochs: int,
    batch_size: int | None,
    steps: int | None,
    shuffle: bool,
) -> Iterator[Iterable[Batch]]:
    """The batches of each epoch."""
    if isinstance(data, Mapping):
        networks = [optimizer.bound for optimizer in stepper.optimizers]
        arrays, count = _columns(data, {n: x for w in networks for n, x in w.inputs.items()})
        for name, kind in (pair for bound in networks for pair in labels_of(bound).items()):
            if name in arrays:
                check_labels(name, kind, arrays[name])
                require_unsigned_labels(name, [arrays[name]])
        size = batch_size or max(bound.rows for bound in networks)
        order = RowOrder(count, shuffle, (stepper.keys.seed, stepper.iteration))
        stream: Iterator[Batch] = (_taken(arrays, order.take(size)) for _ in itertools.count())
        steps = steps or ceil_div(count, size)
    else:
        _require_batches(data, passes=1 if steps else epochs)
        if steps is None:
            return (_checked(data) for _ in range(epochs))
        stream = _checked(data) if isinstance(data, Iterator) else _repeated(data)
    return (itertools.islice(stream, steps) for _ in range(epochs))


class Validation:
    """The file's `valid_error` monitor or, without one, the first optimizer's loss at inference."""

    def __init__(self, stepper: Stepper, data: Data, epochs: int, batch_size: int | None) -> None:
        model = stepper.model
        if not (description := model.description.monitors.get(DECIDING_MONITOR)):
            own = replace(model.description, networks=dict(model.description.networks), monitors={})
            model = replace(model, description=own)  # so that the monitor is not saved
            description = add_monitor(model, DECIDING_MONITOR)
        with located(f"monitor {description.name!r}"):
            # Held-out rows must not reach the running statistics.
            self._monitor = Monitor(stepper, description, batch_size, read_only=True, model=model)
            self._monitor.bound.initialize(model.parameters, stepper.keys.seed)
        self._data = data
        with located("valid"):
            if isinstance(data, Mapping):
                self._arrays, self._count = _columns(data, self._monitor.bound.inputs)
            else:
                _require_batches(data, passes=epochs)

    def error(self) -> float:
        total, count = 0.0, 0
        with located("valid"):
            for number, (batch, real) in enumerate(self._batches()):
                total, count = total + self._monitor.total(batch, number, real), count + real
            require(count, "expected at least one batch, found none")
        return total / count

    def _batches(self) -> Iterator[tuple[Batch, int]]:
        if isinstance(self._data, Mapping):
            for positions, real, _ in self._monitor.spans(self._count):
                yield _taken(self._arrays, positions % self._count), real
        else:
            for batch in _checked(self._data):
                yield batch, rows_of(batch, self._monitor.bound)


class Fitting(EpochLoop):
    """With patience and validation, the model ends with the parameters of its best epoch."""

    def __init__(
        self,
        stepper: Stepper,
        stopper: Stopper,
        epochs: int,
        passes: Iterator[Iterable[Batch]],
        validation: Validation | None,
    ) -> None:
        super().__init__(stepper, stopper, epochs, Observer())
        self._passes, self._validation, self._best = passes, validation, dict[str, Array]()
        self._began = stepper.iteration

    def fit(self) -> list[dict[str, float]]:
        self.run()
        self.stepper.model.parameters.update(self._best)
        return [epoch.values for epoch in self.history]

    def _steps(self) -> Iterator[list[Turn]]:
        self._began = self.stepper.iteration
        for batch in next(self._passes):
            yield [Turn(optimizer, batch) for optimizer in self.stepper.active()]
            if self.stopper.due():  # a caller still gets the figures of what was done
                return

    def _validate(self, number: int) -> dict[str, float] | Ending | None:
        if self.stepper.iteration == self._began:  # an iterator has run out
            require(self.history, "expected at least one batch, found none")
            return Ending.COMPLETED
        self.stepper.require_finite_parameters()
        return {DECIDING_MONITOR: self._validation.error()} if self._validation else None

    def _after_epoch(self) -> None:
        if self.keeps_lowest and self.history[-1].saved_as_best:
            self._best = dict(self.stepper.model.parameters)


def _columns(data: Batch, wanted: Mapping[str, Shape]) -> tuple[dict[str, Array], int]:
    """The arrays that the network takes, and their common number of rows."""
    arrays = {name: as_numbers(data[name], f"input {name!r}") for name in data if name in wanted}
    require(arrays, f"expected the inputs {listing(sorted(wanted))}, found {listing(data)}")
    counts = {len(array) if array.ndim else 0 for array in arrays.values()}
    shapes = ", ".join(f"{array.shape} in {name!r}" for name, array in arrays.items())
    require(
        len(counts) == 1 and 0 not in counts,
        f"expected the same number of rows in each array, and at least one; found {shapes}",
    )
    for name, array in arrays.items():
        if array.ndim == 1 and wanted[name][1:] == (1,):  # labels, as scikit-learn has them
            arrays[name] = array[:, None]
    return arrays, counts.pop()


def _taken(arrays: Mapping[str, Array], rows: Array) -> Batch:
    return {name: array[rows] for name, array in arrays.items()}


def _require_batches(data: object, passes: int) -> None:
    require(
        isinstance(data, Iterable),
        f"expected arrays by name or an iterable of batches, found {type(data).__name__}",
    )
    require(
        passes <= 1 or not isinstance(data, Iterator),
        f"an iterator can be read only once, and {passes} epochs would each read it whole; "
        "pass a list, or for training data give steps_per_epoch",
    )


def _checked(batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        require(
            isinstance(batch, Mapping),
            f"expected each batch to map input names to arrays, found {type(batch).__name__}",
        )
        yield batch


def _repeated(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Pass after pass, until one is empty."""
    while (first := next(rest := _checked(batches), None)) is not None:
        yield first
        yield from rest
