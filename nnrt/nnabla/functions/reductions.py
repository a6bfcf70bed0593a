"""Reductions, which take their axes as NumPy's do, and clipping."""

from typing import Any

import numpy as np

from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.graph import tensors
from nnrt.nnabla.graph.indexing import is_tensor, reshaped, stretched
from nnrt.nnabla.graph.signatures import apply

__all__ = [
    "clip_by_norm", "clip_by_value", "dot", "max_", "mean", "min_", "norm", "prod", "reduce",
    "sum_",
]  # fmt: skip


def sum_(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return apply("Sum", x, axes=axis, keep_dims=keepdims)


def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return apply("Mean", x, axes=axis, keep_dims=keepdims)


def prod(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return apply("Prod", x, axes=axis, keep_dims=keepdims)


def norm(x: Any, p: float | None = None, axis: Any = None, keepdims: bool = False) -> Any:
    return apply("Norm", x, p=p, axes=axis, keep_dims=keepdims)


def max_(
    x: Any,
    axis: Any = None,
    keepdims: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Any:
    return apply(
        "Max", x, axes=axis, keep_dims=keepdims, with_index=with_index, only_index=only_index
    )


def min_(
    x: Any,
    axis: Any = None,
    keepdims: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Any:
    return apply(
        "Min", x, axes=axis, keep_dims=keepdims, with_index=with_index, only_index=only_index
    )


def reduce(x: Any, op: str = "sum") -> Any:
    if op not in ("sum", "mean"):
        raise UsageError(f"op must be 'sum' or 'mean', found {op!r}")
    return apply(f"Reduce{op.title()}", x)


def clip_by_value(x: Any, min: Any, max: Any) -> Any:
    """Each bound is a number, a variable or an NdArray."""
    for kind, bound in (("Maximum", min), ("Minimum", max)):
        if is_tensor(bound):
            x = apply(f"{kind}2", x, bound)
        else:
            x = apply(f"{kind}Scalar", x, val=tensors.as_number(bound))
    return x


def clip_by_norm(x: Any, clip_norm: Any, axis: Any = None) -> Any:
    """`x`, scaled down where its length over `axis` is more than `clip_norm`."""
    length = norm(x, 2, axis, keepdims=True)
    if is_tensor(clip_norm):
        limit = reshaped(clip_norm, (1,) * (x.ndim - clip_norm.ndim) + clip_norm.shape)
        return x * limit / apply("Maximum2", length, limit)
    if clip_norm <= 0:
        raise UsageError(f"clip_norm must be positive, found {clip_norm}")
    return x * clip_norm / apply("MaximumScalar", length, val=clip_norm)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    """NumPy's. A variable or an NdArray given as `out` becomes the result."""
    if not (is_tensor(a) or is_tensor(b)):
        return np.dot(a, b, out if isinstance(out, np.ndarray) else None)
    if not (is_tensor(a) and is_tensor(b)):
        y = a * b
    elif a.ndim and b.ndim:
        y = tensors.dot(a, b)
    else:
        y = stretched(a, a.shape or b.shape) * stretched(b, a.shape or b.shape)
    if out is None:
        return y
    if out.shape != y.shape or out._storage.data.dtype not in (None, np.float32):
        raise UsageError(f"`out` must hold float32 of shape {y.shape}, found {out!r}")
    (out.copy_from if out._node is None else out.rewire_on)(y)
    return out
