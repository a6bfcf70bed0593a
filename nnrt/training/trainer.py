"""Training from Python."""

from collections.abc import Iterable, Mapping, Sequence
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from nnrt.base.arrays import Array, as_numbers
from nnrt.base.errors import NnrtError, no_such, require
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.training import fitting
from nnrt.training.controls import Controls
from nnrt.training.epochs import Stopper
from nnrt.training.stepper import Stepper


class Trainer:
    """Updates a model's parameters from data that the caller supplies. See `Model.trainer`."""

    def __init__(
        self, model: ModelData, context: Context, seed: int | None, controls: Controls
    ) -> None:
        self._stepper = Stepper(model, context, seed, controls)
        self._last: tuple[dict[str, Array], dict[str, Array], object] | None = None

    @property
    def ctx(self) -> str:
        """The context in use, which is what `auto` chose."""
        return self._stepper.context.name

    @property
    def learning_rate(self) -> float:
        """The first optimizer's, before its schedule. Setting it sets every optimizer's."""
        return self._stepper.optimizers[0].rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        Controls(learning_rate=rate)  # which refuses a senseless one
        for optimizer in self._stepper.optimizers:
            optimizer.rate = float(np.float32(rate))

    @overload
    def step(self, data: Mapping[str, ArrayLike]) -> float: ...

    @overload
    def step(
        self, data: Mapping[str, ArrayLike], outputs: Sequence[str]
    ) -> tuple[float, dict[str, Array]]: ...

    def step(
        self, data: Mapping[str, ArrayLike], outputs: Sequence[str] | None = None
    ) -> float | tuple[float, dict[str, Array]]:
        """One iteration of the file's optimizers. Returns their summed loss before the update.

        With `outputs`, it also returns those variables of the same pass. An optimizer whose loss
        is NaN or infinite changes nothing.
        """
        result = self._stepper.step(data, _names(outputs or ()))
        return result[0] if outputs is None else result

    def forward(self, data: Mapping[str, ArrayLike], outputs: Sequence[str]) -> dict[str, Array]:
        """These variables of the training network, for a loss of the caller's. Nothing changes."""
        self._last = None
        require(outputs, "forward needs the name of at least one variable")
        copies = {name: as_numbers(x, f"input {name!r}").copy() for name, x in data.items()}
        results = self._stepper.forward(copies, _names(outputs))
        self._last = copies, results, self._state()
        return results

    def update(self, gradients: Mapping[str, ArrayLike]) -> None:
        """Take a step from the gradients of the last `forward`'s results. Omitted ones are 0."""
        if self._last is None or self._last[2] != self._state():
            raise NnrtError("update must follow forward, with no change of the parameters between")
        data, results, _ = self._last
        if unknown := [name for name in gradients if name not in results]:
            raise no_such("output", unknown, results)
        zeros = {name: np.zeros(y.shape) for name, y in results.items()}
        self._stepper.follow(data, {**zeros, **gradients})

    def _state(self) -> object:
        return self._stepper.iteration, self._stepper.model.parameters.version

    def fit(
        self,
        data: Mapping[str, ArrayLike] | Iterable[Mapping[str, ArrayLike]],
        *,
        valid: Mapping[str, ArrayLike] | Iterable[Mapping[str, ArrayLike]] | None = None,
        epochs: int = 1,
        batch_size: int | None = None,
        steps_per_epoch: int | None = None,
        shuffle: bool = True,
        patience: int | None = None,
        time_limit: float | None = None,
    ) -> list[dict[str, float]]:
        """Train on whole arrays by input name, or on an iterable of batches.

        Returns each epoch's `cost`, and its `valid_error` if there are `valid` data. An epoch is
        one pass, or `steps_per_epoch` batches. `batch_size` and `shuffle` apply to arrays.

        Training stops early after `time_limit` seconds, or after `patience` epochs with no lower
        `valid_error` (without `valid`, no lower cost). With `patience` and `valid`, the model ends
        with the parameters of its best epoch. A loss that is not finite raises `NnrtError`.
        """
        counts = {"epochs": epochs, "batch_size": batch_size, "steps_per_epoch": steps_per_epoch}
        for name, count in counts.items():
            require(count is None or count >= 1, f"{name} must be at least 1, found {count}")
        stepper, stopper, validation = self._stepper, Stopper(patience, time_limit), None
        passes = fitting.training_epochs(
            stepper, data, epochs, batch_size, steps_per_epoch, shuffle
        )
        if valid is not None:
            validation = fitting.Validation(stepper, valid, epochs, batch_size)
        return fitting.Fitting(stepper, stopper, epochs, passes, validation).fit()


def _names(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))
