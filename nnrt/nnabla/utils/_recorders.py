"""Functions that pass a tensor on, and note its range: the least value in `m`, the most in `M`."""

from typing import Any

import numpy as np

from nnrt.nnabla import functions as F
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.function import PythonFunction
from nnrt.nnabla.parameter import get_parameter, get_parameter_or_create

__all__ = [
    "AbsMaxRecorderCallback", "MaxMaxRecorderCallback", "MaxMvaRecorderCallback",
    "MinMaxMinMaxRecorderCallback", "MinMaxMvaRecorderCallback",
]  # fmt: skip

_ROUNDINGS: dict[str, np.ufunc] = {"CEIL": np.ceil, "ROUND": np.rint, "FLOOR": np.floor}
_DECAY = 0.99


class _Recorder(PythonFunction):
    def __init__(self, kind: "_Callback", is_training: bool) -> None:
        super().__init__()
        self._kind, self._is_training = kind, is_training

    @property
    def name(self) -> str:
        return self._kind.name()

    def min_outputs(self) -> int:
        return 1

    def setup_impl(self, inputs: list[Variable], outputs: list[Variable]) -> None:
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs: list[Variable], outputs: list[Variable]) -> None:
        (x, *ends), kind = (each.data for each in inputs), self._kind
        outputs[0].data.copy_from(x)
        if not self._is_training:
            return
        for letter, end in zip(kind.ends, ends, strict=True):
            extreme, further = (F.min, F.minimum2) if letter == "m" else (F.max, F.maximum2)
            seen = extreme(F.abs(x) if kind.is_absolute else x, keepdims=True)
            end.copy_from(
                end * _DECAY + seen * (1 - _DECAY) if kind.averages else further(end, seen)
            )

    def backward_impl(
        self,
        inputs: list[Variable],
        outputs: list[Variable],
        propagate_down: list[bool],
        accum: list[bool],
    ) -> None:
        if propagate_down[0]:
            inputs[0].grad += outputs[0].grad


class _Callback:
    """A kind of recorder. There is one range for a whole tensor, so `axes` has no part in it."""

    ends = "M"
    averages = False  # or else it keeps the extremes
    is_absolute = False

    def name(self) -> str:
        return type(self).__name__.removesuffix("Callback")

    def __call__(self, x: Variable, axes: Any = (1,), training: bool = True, name: str = "") -> Any:
        shape = (1,) * x.ndim
        ends = [get_parameter_or_create(f"{end}-{name}", shape, None, False) for end in self.ends]
        return _Recorder(self, training)(x, *ends)

    @classmethod
    def get_scale_zeropoint(
        cls,
        x: Variable,
        axes: Any = (1,),
        narrow_range: bool = False,
        round_method: str = "NOTROUND",
        name: str = "",
    ) -> tuple[Variable, Variable] | tuple[None, None]:
        """For eight bits. They are None if no range, or an empty one, was recorded as `name`."""
        ends = [end.d for letter in cls.ends if (end := get_parameter(f"{letter}-{name}"))]
        if not ends or not (width := ends[1] - ends[0] if ends[1:] else 2 * abs(ends[0])).all():
            return None, None
        scale = width / (254 if narrow_range else 255)
        if round_method != "NOTROUND":
            scale = 2 ** _ROUNDINGS[round_method](np.log2(scale))
        zero = get_parameter_or_create(f"zeropoint-{name}", scale.shape, None, False)
        return get_parameter_or_create(f"scale-{name}", scale.shape, scale, False), zero


class MinMaxMinMaxRecorderCallback(_Callback):
    """The least and the most of all batches."""

    ends = "mM"


class MinMaxMvaRecorderCallback(_Callback):
    """Moving averages of each batch's least and most."""

    ends, averages = "mM", True


class AbsMaxRecorderCallback(_Callback):
    """The largest magnitude of all batches."""

    is_absolute = True


class MaxMaxRecorderCallback(_Callback):
    """The most of all batches."""


class MaxMvaRecorderCallback(_Callback):
    """A moving average of each batch's most."""

    averages = True
