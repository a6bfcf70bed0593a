"""Activations."""

import math

from nnrt.functions.checks import axis_of, expect_shape, finite
from nnrt.functions.registry import function
from nnrt.graph import elementwise as ops
from nnrt.graph.autodiff import stop_gradient, with_gradient
from nnrt.graph.core import Value
from nnrt.graph.reductions import reduce, total
from nnrt.graph.views import concatenate, reshape


@function("ReLU")
def relu(x: Value) -> Value:
    """`x` where it is positive, else 0."""
    return ops.maximum(x, 0)


@function("ReLU6")
def relu6(x: Value) -> Value:
    """`x`, clipped to the range from 0 to 6."""
    y = ops.clip(x, 0, 6)
    # Testing the result alone spares training a copy of the input.
    return with_gradient(y, [x], lambda dy, y, x: [ops.where(y > 0, ops.where(y < 6, dy, 0), 0)])


@function("LeakyReLU")
def leaky_relu(x: Value, *, alpha: float = 0.1) -> Value:
    """`x` where it is positive, else `alpha * x`."""
    return ops.where(x > 0, x, finite(alpha, "alpha") * x)


@function("PReLU")
def prelu(x0: Value, x1: Value, *, base_axis: int = 1) -> Value:
    """`x0`, times the slope `x1` where negative: one slope, or one per index of `base_axis`."""
    axis = axis_of(x0, base_axis, "base_axis")
    if x1.size != 1:
        expect_shape(x1, (x0.shape[axis],), "one slope or slopes")
    slope = reshape(x1, [x1.size if i == axis else 1 for i in range(x0.ndim)])
    return ops.where(x0 < 0, slope * x0, x0)


@function("CReLU")
def crelu(x: Value, *, axis: int = 1) -> Value:
    """ReLU of `x` and of `-x`, joined along `axis`."""
    return concatenate([relu(x), ops.where(x <= 0, -x, 0)], axis_of(x, axis))


@function("ELU")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    """`alpha * (exp(x) - 1)` where `x` is negative, else `x`."""
    return ops.where(x < 0, finite(alpha, "alpha") * _negative_expm1(x), x)


@function("SELU")
def selu(x: Value, *, scale: float = 1.05070098735548, alpha: float = 1.673263242354377) -> Value:
    """`scale` times ELU, with defaults that keep the mean at 0 and the variance at 1."""
    return finite(scale, "scale") * ops.where(x > 0, x, finite(alpha, "alpha") * _negative_expm1(x))


@function("CELU")
def celu(x: Value, *, alpha: float = 1.0, axis: int = 1) -> Value:
    """ELU of `x` and of `-x`, joined along `axis`."""
    return concatenate([elu(x, alpha=alpha), elu(-x, alpha=alpha)], axis_of(x, axis))


@function("HardSigmoid")
def hard_sigmoid(x: Value) -> Value:
    """`0.2 * x + 0.5`, clipped to the range from 0 to 1."""
    return (ops.clip(x, -2.5, 2.5) + 2.5) * 0.2  # in this order, the kinks and the ends are exact


@function("HardTanh")
def hard_tanh(x: Value) -> Value:
    """`x`, clipped to the range from -1 to 1."""
    return ops.clip(x, -1, 1)


@function("SoftPlus")
def softplus(x: Value, *, beta: float = 1.0) -> Value:
    """`log(1 + exp(beta * x)) / beta`. A `beta` of 0, as in old files, means 1."""
    beta = finite(beta, "beta") or 1.0
    z = x * beta
    y = relu(z) + _log1p(ops.exp(-ops.absolute(z)))
    return with_gradient(y / beta, [x], lambda dy, y, x: [dy * ops.sigmoid(x * beta)])


@function("LogSigmoid")
def log_sigmoid(x: Value) -> Value:
    """`log(sigmoid(x))`, without overflow."""
    return -softplus(-x)


@function("SoftSign")
def softsign(x: Value) -> Value:
    """`x / (1 + abs(x))`."""

    def gradient(dy: Value, y: Value, x: Value) -> list[Value]:
        divisor = 1 + ops.absolute(x)
        return [dy / (divisor * divisor)]  # the derived form cancels for large inputs

    return with_gradient(x / (1 + ops.absolute(x)), [x], gradient)


@function("TanhShrink")
def tanh_shrink(x: Value) -> Value:
    """`x - tanh(x)`."""
    return x - ops.tanh(x)


@function("Mish")
def mish(x: Value) -> Value:
    """`x * tanh(softplus(x))`."""

    def gate(x: Value) -> tuple[Value, Value]:
        """tanh(softplus(x)) and its slope, from one exponential. Past 20 they are 1 and 0."""
        e = ops.exp(ops.minimum(20, x))
        n = e * (e + 2)
        return n / (n + 2), ops.where(x > 20, 0, 4 * (n - e) / (n + 2) / (n + 2))

    def gradient(dy: Value, y: Value, x: Value) -> list[Value]:
        opening, slope = gate(x)
        return [dy * (opening + x * slope)]

    return with_gradient(x * gate(x)[0], [x], gradient)


@function("Sinc")
def sinc(x: Value) -> Value:
    """`sin(x) / x`, and 1 at 0."""
    # Near 0 the gradients of the quotient cancel, so a series takes over.
    near = ops.absolute(x) < 0.25
    small, large = ops.where(near, x, 0), ops.where(near, 1, x)
    square = small * small
    series = 1 - square / (10 * 11)
    for k in (8, 6, 4, 2):
        series = 1 - square * series / (k * (k + 1))
    return ops.where(near, series, ops.sin(large) / large)


@function("Sigmoid")
def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return ops.sigmoid(x)


@function("Tanh")
def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    return ops.tanh(x)


@function("Swish")
def swish(x: Value) -> Value:
    """`x * sigmoid(x)`."""
    return x * ops.sigmoid(x)


@function("GELU")
def gelu(x: Value) -> Value:
    """The Gaussian error linear unit, in its tanh form."""
    # (1 + tanh(u)) / 2 = sigmoid(2u)
    return x * ops.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


@function("Softmax")
def softmax(x: Value, *, axis: int = -1) -> Value:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    axes = [axis_of(x, axis)]
    powers = ops.exp(x - reduce("max", x, axes))
    y = powers / total(powers, axes)
    return with_gradient(y, [x], lambda dy, y, x: [y * (dy - total(dy * y, axes))])


@function("LogSoftmax")
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    """The logarithm of the softmax along `axis`, without overflow."""
    axes = [axis_of(x, axis)]
    shifted = x - stop_gradient(reduce("max", x, axes))
    # The largest cell's 1 stays out of the sum, which would otherwise round small terms away.
    is_top = ops.equal(shifted, 0)
    ties = total(ops.cast(is_top, x.dtype), axes) - 1
    y = shifted - _log1p(total(ops.where(is_top, 0, ops.exp(shifted)), axes) + ties)
    return with_gradient(y, [x], lambda dy, y, x: [dy - ops.exp(y) * total(dy, axes)])


def _log1p(x: Value) -> Value:
    """The quotient restores what the sum rounded away."""
    rounded = 1 + x
    return ops.log(rounded) + (x - (rounded - 1)) / rounded


def _negative_expm1(x: Value) -> Value:
    """exp(min(x, 0)) - 1, by a form that keeps its precision near 0."""
    x = ops.minimum(0, x)
    t = ops.tanh(0.5 * x)
    return with_gradient(2 * t / (1 - t), [x], lambda dy, y, x: [dy * ops.exp(x)])
