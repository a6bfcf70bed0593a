"""Activations, arithmetic and random numbers. Most arithmetic is one primitive, and needs none."""

from collections.abc import Sequence
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.exchange.onnx_export.operators import operator
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.graph.core import BOOL, FLOAT32, Value, constant
from nnrt.graph.elementwise import cast
from nnrt.graph.views import full, reshape

_CLIPS = {"ReLU6": (0, 6), "HardTanh": (-1, 1)}
_EXTREMES = {"Maximum2": "Max", "Minimum2": "Min", "MaximumScalar": "Max", "MinimumScalar": "Min"}


def _unary(name: str, kind: str, *passed: str, since: int = 0, **attributes: Any) -> None:
    """`passed` names the function's arguments that are the operator's attributes too."""

    @op_for(name)
    def definition(x: Value, *, arguments: dict[str, Any], opset: int) -> Value:
        only_if(opset >= since)
        return operator(kind, x, **attributes, **{key: arguments[key] for key in passed})


_unary("Abs", "Abs")
_unary("ReLU", "Relu")
_unary("LeakyReLU", "LeakyRelu", "alpha")
_unary("ELU", "Elu", "alpha")
_unary("SoftSign", "Softsign")
_unary("Softmax", "Softmax", "axis")
_unary("LogSoftmax", "LogSoftmax", "axis")
_unary("HardSigmoid", "HardSigmoid", alpha=0.2, beta=0.5)
_unary("Mish", "Mish", since=18)
_unary("GELU", "Gelu", since=20, approximate="tanh")


@op_for(*_CLIPS)
def clipped(x: Value, *, function: str) -> Value:
    return operator("Clip", x, *(constant(bound, x.dtype) for bound in _CLIPS[function]))


@op_for("PReLU")
def prelu(x: Value, slope: Value, *, base_axis: int) -> Value:
    after = x.ndim - 1 - base_axis % x.ndim
    return operator("PRelu", x, reshape(slope, (slope.size, *(1,) * after)))


@op_for("SELU")
def selu(x: Value, *, scale: float, alpha: float) -> Value:
    return operator("Selu", x, alpha=alpha, gamma=scale)


@op_for("SoftPlus")
def softplus(x: Value, *, beta: float) -> Value:
    beta = beta or 1.0
    return operator("Softplus", x * beta) / beta


@op_for("LogSigmoid")
def log_sigmoid(x: Value) -> Value:
    return -operator("Softplus", -x)


@op_for("Maximum2", "Minimum2")
def extreme(a: Value, b: Value, *, function: str, shapes: Sequence[Shape]) -> Value:
    return operator(_EXTREMES[function], a, b, shape=shapes[0])


@op_for("MaximumScalar", "MinimumScalar")
def extreme_with_number(x: Value, *, function: str, val: float) -> Value:
    return operator(_EXTREMES[function], x, constant(val, x.dtype))


@op_for("PowScalar")
def pow_scalar(x: Value, *, val: float) -> Value:
    only_if(val not in (1, 0.5, -0.5, -1))  # these are roots and quotients
    return operator("Pow", x, constant(val, x.dtype))


@op_for("IsNaN", "IsInf")
def is_special(x: Value, *, function: str) -> Value:
    return cast(operator(function, x, dtype=BOOL), x.dtype)


def draw(distribution: str, shape: Shape, seed: int = -1, **attributes: Any) -> Value:
    """The shape comes from a tensor, because an attribute could not follow the batch size."""
    if seed >= 0:
        attributes["seed"] = float(seed)
    like = full(shape, 0, FLOAT32)
    return operator(f"Random{distribution}Like", like, **attributes)


@op_for("Rand")
def rand(*, low: float, high: float, seed: int, shapes: Sequence[Shape]) -> Value:
    return draw("Uniform", shapes[0], seed, low=low, high=high)


@op_for("Randn")
def randn(*, mu: float, sigma: float, seed: int, shapes: Sequence[Shape]) -> Value:
    return draw("Normal", shapes[0], seed) * sigma + mu


@op_for("Dropout")
def dropout(x: Value, *, p: float, seed: int) -> Sequence[Value]:
    """Not ONNX's Dropout, which runtimes remove. nnabla's drops wherever it stands."""
    if p == 0:
        return x, full(x.shape, 1, x.dtype)
    mask = cast(draw("Uniform", x.shape, seed) >= p, x.dtype)
    return x * mask * (1 / (1 - p)), mask
