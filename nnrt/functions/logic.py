"""Comparisons, logic and selection. Results are 1 or 0, and any input but 0 is true."""

import math

from nnrt.base.errors import require
from nnrt.functions.checks import expect_shape, not_nan, same_rank
from nnrt.functions.registry import function
from nnrt.graph import elementwise as ops
from nnrt.graph.core import BOOL, INT32, Value
from nnrt.graph.elementwise import cast
from nnrt.graph.gathering import gather
from nnrt.graph.sizes import agree, is_symbolic
from nnrt.graph.views import full, reshape


@function("Equal", any_type=True)
def equal(x0: Value, x1: Value) -> Value:
    """1 where `x0 == x1`, else 0."""
    return cast(ops.equal(x0, same_rank(x0, x1)), x0.dtype)


@function("EqualScalar")
def equal_scalar(x0: Value, *, val: float = 1.0) -> Value:
    """1 where `x0 == val`, else 0."""
    return cast(ops.equal(x0, not_nan(val)), x0.dtype)


@function("NotEqual", any_type=True)
def not_equal(x0: Value, x1: Value) -> Value:
    """1 where `x0 != x1`, else 0."""
    return cast(ops.logical_not(ops.equal(x0, same_rank(x0, x1))), x0.dtype)


@function("NotEqualScalar")
def not_equal_scalar(x0: Value, *, val: float = 1.0) -> Value:
    """1 where `x0 != val`, else 0."""
    return cast(ops.logical_not(ops.equal(x0, not_nan(val))), x0.dtype)


@function("Greater", any_type=True)
def greater(x0: Value, x1: Value) -> Value:
    """1 where `x0 > x1`, else 0."""
    return cast(x0 > same_rank(x0, x1), x0.dtype)


@function("GreaterScalar")
def greater_scalar(x0: Value, *, val: float = 1.0) -> Value:
    """1 where `x0 > val`, else 0."""
    return cast(x0 > not_nan(val), x0.dtype)


@function("GreaterEqual", any_type=True)
def greater_equal(x0: Value, x1: Value) -> Value:
    """1 where `x0 >= x1`, else 0."""
    return cast(x0 >= same_rank(x0, x1), x0.dtype)


@function("GreaterEqualScalar")
def greater_equal_scalar(x0: Value, *, val: float = 1.0) -> Value:
    """1 where `x0 >= val`, else 0."""
    return cast(x0 >= not_nan(val), x0.dtype)


@function("Less", any_type=True)
def less(x0: Value, x1: Value) -> Value:
    """1 where `x0 < x1`, else 0."""
    return cast(x0 < same_rank(x0, x1), x0.dtype)


@function("LessScalar")
def less_scalar(x0: Value, *, val: float = 1.0) -> Value:
    """1 where `x0 < val`, else 0."""
    return cast(x0 < not_nan(val), x0.dtype)


@function("LessEqual", any_type=True)
def less_equal(x0: Value, x1: Value) -> Value:
    """1 where `x0 <= x1`, else 0."""
    return cast(x0 <= same_rank(x0, x1), x0.dtype)


@function("LessEqualScalar")
def less_equal_scalar(x0: Value, *, val: float = 1.0) -> Value:
    """1 where `x0 <= val`, else 0."""
    return cast(x0 <= not_nan(val), x0.dtype)


@function("LogicalAnd", any_type=True)
def logical_and(x0: Value, x1: Value) -> Value:
    """1 where both `x0` and `x1` are true, else 0."""
    return cast(ops.logical_and(cast(x0, BOOL), cast(same_rank(x0, x1), BOOL)), x0.dtype)


@function("LogicalAndScalar")
def logical_and_scalar(x0: Value, *, val: bool) -> Value:
    """1 where both `x0` and `val` are true, else 0."""
    return logical_and(x0, full(x0.shape, val, x0.dtype))


@function("LogicalOr", any_type=True)
def logical_or(x0: Value, x1: Value) -> Value:
    """1 where at least one of `x0` and `x1` is true, else 0."""
    return cast(ops.logical_or(cast(x0, BOOL), cast(same_rank(x0, x1), BOOL)), x0.dtype)


@function("LogicalOrScalar")
def logical_or_scalar(x0: Value, *, val: bool) -> Value:
    """1 where at least one of `x0` and `val` is true, else 0."""
    return logical_or(x0, full(x0.shape, val, x0.dtype))


@function("LogicalXor", any_type=True)
def logical_xor(x0: Value, x1: Value) -> Value:
    """1 where exactly one of `x0` and `x1` is true, else 0."""
    return cast(cast(x0, BOOL) ^ cast(same_rank(x0, x1), BOOL), x0.dtype)


@function("LogicalXorScalar")
def logical_xor_scalar(x0: Value, *, val: bool) -> Value:
    """1 where exactly one of `x0` and `val` is true, else 0."""
    return logical_xor(x0, full(x0.shape, val, x0.dtype))


@function("LogicalNot", any_type=True)
def logical_not(x0: Value) -> Value:
    """1 where `x0` is 0, else 0."""
    return cast(ops.equal(x0, 0), x0.dtype)


@function("IsNaN")
def isnan(x0: Value) -> Value:
    """1 where `x0` is NaN, else 0."""
    return cast(ops.is_nan(x0), x0.dtype)


@function("IsInf")
def isinf(x0: Value) -> Value:
    """1 where `x0` is infinite, else 0."""
    return cast(_is_infinite(x0), x0.dtype)


@function("ResetNaN")
def reset_nan(x0: Value, *, val: float = 0.0) -> Value:
    """`x0`, with `val` in place of each NaN."""
    return ops.where(ops.is_nan(x0), not_nan(val), x0)


@function("ResetInf")
def reset_inf(x0: Value, *, val: float = 0.0) -> Value:
    """`x0`, with `val` in place of each infinity."""
    return ops.where(_is_infinite(x0), not_nan(val), x0)


@function("Where", any_type=True, selector=0)
def where(condition: Value, x_true: Value, x_false: Value) -> Value:
    """`x_true` where `condition` is true, else `x_false`. `condition` matches the leading axes."""
    expect_shape(x_false, x_true.shape, "x_false")
    require(
        agree(condition.shape, x_true.shape[: condition.ndim]),
        f"condition must match the leading axes of {x_true.shape}, found {condition.shape}",
    )
    aligned = reshape(condition, condition.shape + (1,) * (x_true.ndim - condition.ndim))
    return ops.where(cast(aligned, BOOL), x_true, x_false)


@function("SearchSorted")
def searchsorted(sorted_sequence: Value, values: Value, *, right: bool = False) -> Value:
    """Where each value fits in the sorted last axis: before its equals, or after with `right`."""
    require(
        min(sorted_sequence.ndim, values.ndim)
        and agree(sorted_sequence.shape[:-1], values.shape[:-1]),
        "the sequence and the values need a last axis, and may differ only there; "
        f"found shapes {sorted_sequence.shape} and {values.shape}",
    )
    length = sorted_sequence.shape[-1]
    require(length < 2**30, f"the sequence must be shorter than {2**30}, found {length}")
    count = full(values.shape, 0, INT32)
    bits = 30 if is_symbolic(length) else length.bit_length()
    for bit in reversed(range(bits)):  # a binary search, one bit at a time
        trial = ops.minimum(count + 2**bit, length)
        probe = gather(sorted_sequence, trial - 1, values.ndim - 1)
        passed = ops.logical_or(probe <= values if right else probe < values, ops.is_nan(values))
        count = ops.where(passed, trial, count)
    return cast(count, values.dtype)


def _is_infinite(x: Value) -> Value:
    return ops.equal(ops.absolute(x), math.inf)
