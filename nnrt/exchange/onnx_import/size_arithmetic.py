"""nnabla's functions on small arrays of whole numbers and symbolic sizes."""

import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nnrt.base.arrays import Array, DType, ceil_div
from nnrt.graph.sizes import is_symbolic, larger, smaller

MOVES = (
    "Reshape",
    "Transpose",
    "Broadcast",
    "Concatenate",
    "Slice",
    "Gather",
    "Flip",
    "Tile",
    "Where",
    "ScatterNd",
)
_MOST_CELLS = 64


def _less(a: int, b: int) -> int:
    return smaller(1, larger(0, b - a))


def _differs(a: int, b: int) -> int:
    return _less(a, b) + _less(b, a)


# A result of None is not a whole number.
_ELEMENTWISE: dict[str, Callable[..., int | None]] = {
    **dict.fromkeys(("Identity", "Unlink", "Floor", "Ceil", "Round"), lambda x: x),
    "Abs": abs,
    "Add": operator.add,
    "Sub": operator.sub,
    "RSub": lambda x, val: val - x,
    "Mul": operator.mul,
    "Div": lambda a, b: a // b if b != 0 and a // b * b == a else None,
    "Mod": lambda a, b: (a % b if a >= 0 else -(-a % b)) if b > 0 else None,
    "Minimum": smaller,
    "Maximum": larger,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessEqual": lambda a, b: 1 - _less(b, a),
    "GreaterEqual": lambda a, b: 1 - _less(a, b),
    "Equal": lambda a, b: 1 - _differs(a, b),
    "NotEqual": _differs,
    "LogicalNot": lambda x: 1 - x,
    "LogicalAnd": smaller,
    "LogicalOr": larger,
}
_REDUCTIONS = {"Sum": operator.add, "Prod": operator.mul, "Min": smaller, "Max": larger}


def computed(
    kind: str, operands: Sequence[Array], arguments: Mapping[str, Any], dtype: DType
) -> Array | None:
    """None for a function or a type that must wait for the sizes."""
    arrays = [whole for x in operands if (whole := _whole(x)) is not None]
    if len(arrays) < len(operands) or (dtype.kind != "b" and dtype.itemsize < 4):
        return None
    if kind in _REDUCTIONS and not arguments.get("only_index"):
        combine = np.frompyfunc(_REDUCTIONS[kind], 2, 1, identity=None)
        return np.array(combine.reduce(arrays[0], arguments["axes"]), object)
    if not (rule := _ELEMENTWISE.get(kind.removesuffix("Scalar").removesuffix("2"))):
        return None
    result = np.array(np.frompyfunc(rule, len(arrays), 1)(*arrays), object)
    return None if any(x is None for x in result.flat) else result


def rounded(rounding: str, kind: str, operands: Sequence[Array]) -> Array | None:
    """`Floor` or `Ceil` of a size that is scaled in floats, where these make no error."""
    if kind not in ("Mul2", "MulScalar", "Div2") or (sizes := _whole(operands[0])) is None:
        return None
    if operands[1].dtype == object or not (np.isfinite(operands[1]) & (operands[1] > 0)).all():
        return None
    sizes, numbers = np.broadcast_arrays(sizes, operands[1])
    ratios = [Fraction(n) ** (-1 if kind == "Div2" else 1) for n in numbers.ravel().tolist()]
    if max(max(r.numerator, r.denominator) for r in ratios) > 2**10:
        return None
    divide = operator.floordiv if rounding == "Floor" else ceil_div
    pairs = zip(sizes.flat, ratios, strict=True)
    return np.array([divide(size * r.numerator, r.denominator) for size, r in pairs], object)


def _whole(array: Array) -> Array | None:
    cells = array.ravel().tolist() if array.size <= _MOST_CELLS else [0.5]
    if not all(is_symbolic(x) or float(x).is_integer() for x in cells):
        return None
    return np.array([x if is_symbolic(x) else int(x) for x in cells], object).reshape(array.shape)
