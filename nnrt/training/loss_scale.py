"""Dynamic loss scaling, which keeps small gradients from vanishing in float16."""

import numpy as np

from nnrt.base.arrays import Array
from nnrt.functions import FUNCTIONS
from nnrt.graph.core import Value, placeholder
from nnrt.graph.elementwise import equal, logical_and, logical_or, maximum, minimum, where
from nnrt.graph.reductions import sum_to
from nnrt.runtime.bound_network import BoundNetwork
from nnrt.runtime.model_data import ModelData

FIRST_SCALE, LARGEST_SCALE = 2.0**15, 2.0**24
STEPS_TO_GROW = 2000


def can_scale(bound: BoundNetwork) -> bool:
    kinds = {call.function.type for call in bound.graph.calls}
    return not any(FUNCTIONS[kind].traits.sees_gradient_size for kind in kinds)


class LossScale:
    """Its state is among the model's buffers, which checkpoints hold."""

    def __init__(self, model: ModelData, optimizer: str) -> None:
        self.factor, self._good_steps = placeholder(()), placeholder(())
        start = {self.factor: ("loss scale", FIRST_SCALE), self._good_steps: ("good steps", 0)}
        self.stored: dict[Value, Array] = {
            value: model.buffers.setdefault(
                (f"{name} of optimizer {optimizer}", ()), np.array(number, np.float32)
            )
            for value, (name, number) in start.items()
        }

    def judge(self, gradients: list[Value], finite_loss: Value) -> tuple[Value, dict[Value, Value]]:
        """Whether to apply this step, and the next state."""
        # Zero, unless a gradient holds an infinity or a NaN.
        fits = equal(sum((sum_to(g * 0, ()) for g in gradients), start=self.factor * 0), 0)
        count = where(fits, self._good_steps + 1, 0)
        grown = where(count < STEPS_TO_GROW, self.factor, minimum(self.factor * 2, LARGEST_SCALE))
        changes = {
            self.factor: where(fits, grown, maximum(self.factor / 2, 1)),
            self._good_steps: where(count < STEPS_TO_GROW, count, 0),
        }
        # Unscaled gradients that are not finite are a divergence, which must come to light.
        applies = logical_and(finite_loss, logical_or(fits, self.factor <= 1))
        return applies, {old: where(finite_loss, new, old) for old, new in changes.items()}
