"""Where programs also look for the normalizations, and for three helpers of theirs."""

from typing import Any

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.functions.normalization import *  # noqa: F403
from nnrt.nnabla.graph.signatures import whole_numbers


def _force_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple | range) else [items]


def _get_axes_excluding(ndim: int, axes: Any) -> list[int]:
    return sorted(set(range(ndim)) - {axis % ndim for axis in whole_numbers(axes)})


def _apply_affine(x: Any, scale: Any = None, bias: Any = None) -> Any:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


__getattr__ = missing_names(__name__)
