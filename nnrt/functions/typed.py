"""Functions on exact integers and booleans, for networks that come from a format with types.

nnabla's files hold only floats. Such a network means the same either way while its integers stay
under 2 ** 24 and do not overflow, and while no NaN occurs: here a maximum passes one on.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnrt.base.arrays import DType, Shape
from nnrt.functions import FUNCTIONS
from nnrt.functions.checks import other_axes
from nnrt.functions.registry import Definition, Result, Stateful
from nnrt.graph.autodiff import with_gradient
from nnrt.graph.core import FLOAT32, FLOAT64, Value, constant
from nnrt.graph.elementwise import (
    absolute,
    cast,
    elementwise,
    equal,
    is_nan,
    maximum,
    minimum,
    power,
    rint,
    where,
)
from nnrt.graph.gathering import argsort, gather
from nnrt.graph.reductions import Reducer, first_position, reduce
from nnrt.graph.views import permuted, reshape


def apply_typed(
    kind: str, inputs: Sequence[Value], arguments: Mapping[str, Any], types: Sequence[DType]
) -> Stateful:
    """As `Definition.apply`, with outputs of `types`."""
    inputs = typed_operands(kind, inputs)
    forms = _KEEPING_NAN if inputs and inputs[0].dtype.kind == "f" else _FOR_INTEGERS
    definition = Definition(forms[kind]) if kind in forms else FUNCTIONS[kind]
    result = definition.apply(inputs, {**arguments, "float_type": types[0]})
    return result._replace(outputs=list(map(cast, result.outputs, types)))


def typed_operands(kind: str, inputs: Sequence[Value]) -> list[Value]:
    """The inputs, in the one type that the function computes in."""
    traits = FUNCTIONS[kind].traits
    types = [x.dtype for i, x in enumerate(inputs) if i != traits.selector] or [FLOAT32]
    dtype = np.result_type(*types)
    if not (traits.any_type or (kind in _FOR_INTEGERS and dtype.kind != "f")):
        dtype = FLOAT64 if FLOAT64 in types else FLOAT32
    return [x if i == traits.selector else cast(x, dtype) for i, x in enumerate(inputs)]


def _quotient(a: Value, b: Value) -> Value:
    """Of a multiple of `b`. A second step mends what the first loses of a 64-bit number."""

    def estimate(rest: Value, share: float) -> Value:
        return cast(rint(cast(rest, FLOAT64) / cast(b, FLOAT64) * share), a.dtype)

    if a.dtype.itemsize < 8:
        return estimate(a, 1)
    first = estimate(a, 1 - 2**-48)  # never too large, so the rest is not negative if unsigned
    return first + estimate(a - first * b, 1)


def _power(a: Value, b: Value) -> Value:
    y = power(a, absolute(b))
    return where(b < 0, where(equal(absolute(a), 1), y, 0), y)


def _extreme(kind: Reducer, x: Value, *, axes: Shape, keep_dims: bool, only_index: bool) -> Value:
    y = reduce(kind, x, axes)
    if only_index:
        y = first_position(equal(x, y), axes, math.prod(permuted(x.shape, axes)) - 1)
    return y if keep_dims else reshape(y, permuted(x.shape, other_axes(x, axes)))


def _sort(x: Value, *, axis: int, reverse: bool) -> list[Value]:
    """The values and their indices. Flipping all bits reverses the order of any integers."""
    order = argsort(x ^ constant(~np.zeros((), x.dtype), x.dtype) if reverse else x, axis)
    return [gather(x, order, axis), order]


def _shift(x: Value, shift: Value, *, direction: str) -> Value:
    """A distance that is negative or past the width leaves only what the sign fills in."""
    last = 8 * x.dtype.itemsize - 1
    fits = cast(shift, f"u{x.dtype.itemsize}") <= last
    moved = elementwise(f"shift_{direction.lower()}", x, where(fits, shift, last))
    keeps_sign = direction == "RIGHT" and x.dtype.kind == "i"
    return moved if keeps_sign else where(fits, moved, 0)


def _relu(x: Value) -> Value:
    return with_gradient(maximum(0, x), [x], lambda dy, y, x: [where(y > 0, dy, 0)])


# Of two operands, `maximum` and `minimum` give the second if either is NaN.
_KEEPING_NAN: dict[str, Callable[..., Result]] = {
    "ReLU": _relu,
    "MaximumScalar": lambda x, *, val: maximum(val, x),
    "MinimumScalar": lambda x, *, val: minimum(val, x),
    "Maximum2": lambda a, b: where(is_nan(a), a, maximum(a, b)),
    "Minimum2": lambda a, b: where(is_nan(a), a, minimum(a, b)),
}
_FOR_INTEGERS: dict[str, Callable[..., Result]] = {
    "Div2": _quotient,
    "Pow2": _power,
    "Max": partial(_extreme, "max"),
    "Min": partial(_extreme, "min"),
    "Sort": _sort,
    "BitShift": _shift,
}
