"""Elementwise arithmetic."""

from nnrt.base.errors import require
from nnrt.functions.registry import function
from nnrt.graph import elementwise as ops
from nnrt.graph.core import Value


def same_rank(x0: Value, x1: Value) -> Value:
    """`x1`, if it may broadcast with `x0`."""
    require(x0.ndim == x1.ndim, f"expected inputs of one rank, found {x0.shape} and {x1.shape}")
    return x1


@function("Add2", "BcAdd2")
def add2(x0: Value, x1: Value) -> Value:
    return x0 + same_rank(x0, x1)


@function("Sub2")
def sub2(x0: Value, x1: Value) -> Value:
    return x0 - same_rank(x0, x1)


@function("Mul2")
def mul2(x0: Value, x1: Value) -> Value:
    return x0 * same_rank(x0, x1)


@function("Div2")
def div2(x0: Value, x1: Value) -> Value:
    return x0 / same_rank(x0, x1)


@function("AddScalar")
def add_scalar(x: Value, *, val: float = 1.0) -> Value:
    return x + val


@function("MulScalar")
def mul_scalar(x: Value, *, val: float = 1.0) -> Value:
    return x * val


@function("RSubScalar")
def r_sub_scalar(x: Value, *, val: float = 1.0) -> Value:
    return val - x


@function("RDivScalar")
def r_div_scalar(x: Value, *, val: float = 1.0) -> Value:
    return val / x


@function("Abs")
def absolute(x: Value) -> Value:
    return ops.absolute(x)


@function("Exp")
def exp(x: Value) -> Value:
    return ops.exp(x)


@function("Log")
def log(x: Value) -> Value:
    return ops.log(x)
