"""Reductions and running totals."""

import functools
import math
from collections.abc import Callable, Sequence

from nnrt.exchange.onnx_import import algebra
from nnrt.exchange.onnx_import.algebra import axis_in, reduce, retyped, where
from nnrt.exchange.onnx_import.rules.arithmetic import divide, sqrt
from nnrt.exchange.onnx_import.rules.indexing import EXACT_FLOATS
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import support
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, apply, constant, reshape
from nnrt.graph.core import BOOL, FLOAT64

Reduction = Callable[[Tensor, Sequence[int], bool], Tensor]
_total = functools.partial(reduce, "Sum")


def _mean(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    if x.dtype.kind == "f":
        return reduce("Mean", x, axes, keep)
    count = constant(math.prod(x.shape[axis] for axis in axes), INT64)
    return retyped(divide(_total(retyped(x, INT64), axes, keep), count), x.dtype)


def _log_sum_exp(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    top = apply("Unlink", reduce("Max", x, axes))
    top = where(apply("IsInf", top, dtype=BOOL), 0, top)
    y = apply("Log", _total(apply("Exp", x - top), axes, keep))
    return y + reshape(top, y.shape)


def _in_floats(how: Reduction) -> Reduction:
    def for_any_type(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
        floats = x if x.dtype.kind == "f" else retyped(x, FLOAT64)
        return algebra.cast(how(floats, axes, keep), x.dtype)

    return for_any_type


_REDUCTIONS: dict[str, Reduction] = {
    **{kind: functools.partial(reduce, kind) for kind in ("Sum", "Prod", "Max", "Min")},
    "Mean": _mean,
    "L1": lambda x, axes, keep: _total(apply("Abs", x), axes, keep),
    "SumSquare": lambda x, axes, keep: _total(x * x, axes, keep),
    "L2": _in_floats(lambda x, axes, keep: sqrt(_total(x * x, axes, keep))),
    "LogSum": _in_floats(lambda x, axes, keep: apply("Log", _total(x, axes, keep))),
    "LogSumExp": _in_floats(_log_sum_exp),
}


@rule(*(f"Reduce{kind}" for kind in _REDUCTIONS))
def reduction(
    x: Tensor,
    which: Tensor | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int,
    noop_with_empty_axes: int = 0,
    scope: Scope,
) -> Tensor:
    how = _REDUCTIONS[scope.operator.removeprefix("Reduce")]
    chosen = sorted({axis_in(x.ndim, axis) for axis in scope.numbers(which or axes)})
    return how(x, chosen if chosen or noop_with_empty_axes else range(x.ndim), bool(keepdims))


@rule("ArgMax", "ArgMin")
def position(
    x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0, scope: Scope
) -> Tensor:
    kind, axis = scope.operator.removeprefix("Arg"), axis_in(x.ndim, axis)
    support(x.shape[axis] <= EXACT_FLOATS, f"an axis of more than {EXACT_FLOATS} values")
    x = apply("Flip", x, axes=[axis]) if select_last_index else x
    y = apply(kind, x, dtype=INT64, axes=[axis], keep_dims=bool(keepdims), only_index=True)
    return x.shape[axis] - 1 - y if select_last_index else y


@rule("CumSum", "CumProd")
def running(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int, scope: Scope) -> Tensor:
    along = axis_in(x.ndim, scope.number(axis))
    return apply(scope.operator, x, axis=along, exclusive=bool(exclusive), reverse=bool(reverse))
