"""Defaults that depend on a call's first input or other arguments. The builder fills them in."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nnrt.base.arrays import Shape


class Derived(NamedTuple):
    meaning: str
    compute: Callable[[Shape, Mapping[str, Any]], Shape | str]


def _derived(meaning: str, compute: Callable[[Shape, Mapping[str, Any]], Shape | str]) -> Any:
    return Derived(meaning, compute)


def _spatial_rank(shape: Shape, arguments: Mapping[str, Any]) -> int:
    if "kernel" in arguments:
        return len(arguments["kernel"])
    return len(shape[arguments["base_axis"] :]) - 1


SPATIAL_ZEROS = _derived("0 for each spatial axis", lambda x, a: (0,) * _spatial_rank(x, a))
SPATIAL_ONES = _derived("1 for each spatial axis", lambda x, a: (1,) * _spatial_rank(x, a))
KERNEL = _derived("the kernel", lambda x, a: tuple(a["kernel"]))
ALL_AXES = _derived("all axes", lambda x, a: tuple(range(len(x))))
LAST_AXIS = _derived("the last axis", lambda x, a: (len(x) - 1,))
ZEROS = _derived("0 for each axis", lambda x, a: (0,) * len(x))
ONES = _derived("1 for each axis", lambda x, a: (1,) * len(x))
INPUT_SHAPE = _derived("the input's shape", lambda x, a: x)
# nnabla's own default is always "reflect", with which it refuses to load a plain ISTFT.
ISTFT_PADDING = _derived(
    "'reflect' with as_stft_backward, else 'constant'",
    lambda x, a: "reflect" if a["as_stft_backward"] else "constant",
)
