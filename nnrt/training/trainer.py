"""Training from Python."""

from collections.abc import Iterable, Mapping

from numpy.typing import ArrayLike

from nnrt.base.errors import require
from nnrt.runtime.contexts import Context
from nnrt.runtime.model_data import ModelData
from nnrt.training import fitting
from nnrt.training.controls import Controls
from nnrt.training.stepper import Stepper
from nnrt.training.stopping import Stopper


class Trainer:
    """Updates a model's parameters from data that the caller supplies. See `Model.trainer`."""

    def __init__(
        self, model: ModelData, context: Context, seed: int | None, controls: Controls
    ) -> None:
        self._stepper = Stepper(model, context, seed, controls)

    @property
    def ctx(self) -> str:
        """The context in use, which is what `auto` chose."""
        return self._stepper.context.name

    def step(self, data: Mapping[str, ArrayLike]) -> float:
        """One iteration of the file's optimizers. Returns their summed loss before the update.

        An optimizer whose loss is NaN or infinite changes nothing.
        """
        return self._stepper.step(data)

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
        return fitting.fit(stepper, passes, validation, stopper)
