"""Activations, arithmetic and random numbers. Most arithmetic is one primitive, and needs none."""

from collections.abc import Sequence
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.exchange.onnx_export.operators import operator
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.graph.core import BOOL, FLOAT32, Value, constant
from nnrt.graph.elementwise import cast
from nnrt.graph.views import full, reshape


def _unary(name: str, kind: str, since: int = 0, **attributes: Any) -> None:
    @op_for(name)
    def definition(x: Value, *, opset: int) -> Value:
        only_if(opset >= since)
        return operator(kind, x, **attributes)


_unary("Abs", "Abs")
_unary("ReLU", "Relu")
_unary("SoftSign", "Softsign")
_unary("HardSigmoid", "HardSigmoid", alpha=0.2, beta=0.5)
_unary("Mish", "Mish", since=18)
_unary("GELU", "Gelu", since=20, approximate="tanh")


@op_for("ReLU6")
def relu6(x: Value) -> Value:
    return operator("Clip", x, constant(0, x.dtype), constant(6, x.dtype))


@op_for("HardTanh")
def hard_tanh(x: Value) -> Value:
    return operator("Clip", x, constant(-1, x.dtype), constant(1, x.dtype))


@op_for("LeakyReLU")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return operator("LeakyRelu", x, alpha=alpha)


@op_for("PReLU")
def prelu(x: Value, slope: Value, *, base_axis: int) -> Value:
    after = x.ndim - 1 - base_axis % x.ndim
    return operator("PRelu", x, reshape(slope, (slope.size, *(1,) * after)))


@op_for("ELU")
def elu(x: Value, *, alpha: float) -> Value:
    return operator("Elu", x, alpha=alpha)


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


@op_for("Softmax")
def softmax(x: Value, *, axis: int) -> Value:
    return operator("Softmax", x, axis=axis)


@op_for("LogSoftmax")
def log_softmax(x: Value, *, axis: int) -> Value:
    return operator("LogSoftmax", x, axis=axis)


@op_for("Maximum2")
def maximum2(a: Value, b: Value, *, shapes: Sequence[Shape]) -> Value:
    return operator("Max", a, b, shape=shapes[0])


@op_for("Minimum2")
def minimum2(a: Value, b: Value, *, shapes: Sequence[Shape]) -> Value:
    return operator("Min", a, b, shape=shapes[0])


@op_for("MaximumScalar")
def maximum_scalar(x: Value, *, val: float) -> Value:
    return operator("Max", x, constant(val, x.dtype))


@op_for("MinimumScalar")
def minimum_scalar(x: Value, *, val: float) -> Value:
    return operator("Min", x, constant(val, x.dtype))


@op_for("PowScalar")
def pow_scalar(x: Value, *, val: float) -> Value:
    only_if(val not in (1, 0.5, -0.5, -1))  # these are roots and quotients
    return operator("Pow", x, constant(val, x.dtype))


@op_for("IsNaN")
def is_nan(x: Value) -> Value:
    return cast(operator("IsNaN", x, dtype=BOOL), x.dtype)


@op_for("IsInf")
def is_inf(x: Value) -> Value:
    return cast(operator("IsInf", x, dtype=BOOL), x.dtype)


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
