"""Where programs also look for the normalizations, and for two helpers with axes."""

from typing import Any

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.functions.normalization import *  # noqa: F403
from nnrt.nnabla.graph.signatures import whole_numbers


def _force_list(axes: Any) -> list[int]:
    return list(whole_numbers(axes))


def _get_axes_excluding(ndim: int, axes: Any) -> list[int]:
    return sorted(set(range(ndim)) - {axis % ndim for axis in whole_numbers(axes)})


__getattr__ = missing_names(__name__)
