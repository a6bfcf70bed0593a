"""Operators that make tensors from attributes and shapes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Array, DType, ceil_div, working_type
from nnrt.base.errors import require
from nnrt.base.limits import check_memory
from nnrt.exchange.onnx_import.algebra import broadcast, counting, equal, retyped, unsqueeze
from nnrt.exchange.onnx_import.rules.registry import Scope, rule
from nnrt.exchange.onnx_import.source import element_type
from nnrt.exchange.onnx_import.tensors import INT64, Tensor, apply, constant, reshape
from nnrt.graph.core import FLOAT32
from nnrt.graph.sizes import hint_of, is_symbolic, larger


@rule("Constant")
def from_attribute(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    found = [constant(x) for x in (value, sparse_value) if x is not None]
    found += [constant(x, FLOAT32) for x in (value_float, value_floats) if x is not None]
    found += [constant(x, INT64) for x in (value_int, value_ints) if x is not None]
    require(len(found) == 1, f"expected one value, found {len(found)}")
    return found[0]


@rule("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None, scope: Scope) -> Tensor:
    number = constant(0, FLOAT32) if value is None else constant(value.reshape(()))
    return broadcast(number, tuple(scope.sizes(shape)))


@rule("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], INT64)


@rule("Size")
def size_of(x: Tensor) -> Tensor:
    return constant(x.size, INT64)


@rule("Range")
def steps(
    start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1, scope: Scope
) -> Tensor:
    first, last, step = map(scope.size, (start, limit, delta))
    require(step, "delta must not be 0")
    if is_symbolic((first, last, step)) and (whole := _in_whole_numbers(last, first, step)):
        end, origin, stride = whole
        length, stride = (end - origin, stride) if stride > 0 else (origin - end, -stride)
        cells = counting(larger(0, ceil_div(length, stride)), 0, 1, start.dtype)
        cells = cells if step == 1 else cells * reshape(delta, ())
        return cells if first == 0 else cells + reshape(start, ())
    if start.dtype.kind == "f":
        count = math.ceil(start.dtype.type(last - first) / start.dtype.type(step))
    else:
        count = len(range(first, last, step))
    check_memory(8 * count)
    return constant(first + np.arange(max(0, count)) * step, start.dtype)


def _in_whole_numbers(*numbers: Any) -> list[int] | None:
    """Sizes and floats, all times one small power of two that leaves no fraction."""
    for scale in (2**n for n in range(9)):
        if all(is_symbolic(x) or float(x * scale).is_integer() for x in numbers):
            return [x * scale if is_symbolic(x) else int(x * scale) for x in numbers]
    return None


@rule("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    rows, columns = x.shape
    check_memory(8 * hint_of(x.size))
    on_diagonal = equal(counting(rows, 0, 2, INT64) + k, counting(columns, 1, 2, INT64))
    return retyped(on_diagonal, _chosen_type(dtype, x))


def _form(
    x: Tensor | None, *, shape: Sequence[int] = (), dtype: int | None = None
) -> dict[str, Any]:
    """The shape and type of a random tensor, from `x` or from the attributes."""
    return {"shape": x.shape if x else shape, "dtype": _chosen_type(dtype, x)}


@rule("RandomNormal", "RandomNormalLike", like=_form)
def random_normal(x: Tensor | None = None, *, mean: float, scale: float, **form: Any) -> Tensor:
    return apply("Randn", mu=mean, sigma=scale, **_form(x, **form))


@rule("RandomUniform", "RandomUniformLike", like=_form)
def random_uniform(x: Tensor | None = None, *, low: float, high: float, **form: Any) -> Tensor:
    return apply("Rand", low=low, high=high, **_form(x, **form))


@rule("Bernoulli")
def bernoulli(chances: Tensor, *, dtype: int | None = None) -> Tensor:
    return retyped(random_uniform(chances, low=0, high=1) < chances, _chosen_type(dtype, chances))


@rule("Multinomial")
def multinomial(logits: Tensor, *, dtype: int, sample_size: int, seed: float = -1) -> Tensor:
    """The class that is largest once each has Gumbel noise."""
    shape = (logits.shape[0], sample_size, logits.shape[1])
    noise = apply("Rand", dtype=logits.dtype, shape=shape, seed=int(seed))
    scores = unsqueeze(logits, 1) - apply("Log", apply("Log", noise + 2**-25) * -1 + 2**-25)
    return apply("Max", scores, dtype=element_type(dtype), axes=[2], only_index=True)


def _chosen_type(code: int | None, like: Tensor | None) -> DType:
    return working_type(element_type(code)) if code else like.dtype if like else FLOAT32
