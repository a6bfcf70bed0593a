"""Activations."""

import math

from nnrt.functions.checks import axis_of
from nnrt.functions.registry import function
from nnrt.graph import elementwise as ops
from nnrt.graph.autodiff import stop_gradient, with_gradient
from nnrt.graph.core import Value
from nnrt.graph.reductions import reduce, total


@function("ReLU")
def relu(x: Value) -> Value:
    return ops.maximum(x, 0)


@function("ReLU6")
def relu6(x: Value) -> Value:
    y = ops.minimum(relu(x), 6)
    # Testing the result alone spares training a copy of the input.
    return with_gradient(y, [x], lambda dy, y, x: [ops.where(y > 0, ops.where(y < 6, dy, 0), 0)])


@function("LeakyReLU")
def leaky_relu(x: Value, *, alpha: float = 0.1) -> Value:
    return ops.where(x > 0, x, alpha * x)


@function("Sigmoid")
def sigmoid(x: Value) -> Value:
    return ops.sigmoid(x)


@function("Tanh")
def tanh(x: Value) -> Value:
    return ops.tanh(x)


@function("Swish")
def swish(x: Value) -> Value:
    return x * ops.sigmoid(x)


@function("GELU")
def gelu(x: Value) -> Value:
    """The tanh form, using (1 + tanh(u)) / 2 = sigmoid(2u)."""
    return x * ops.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


@function("Softmax")
def softmax(x: Value, *, axis: int = -1) -> Value:
    axes = [axis_of(x, axis)]
    powers = ops.exp(x - reduce("max", x, axes))
    y = powers / total(powers, axes)
    return with_gradient(y, [x], lambda dy, y, x: [y * (dy - total(dy * y, axes))])


@function("LogSoftmax")
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    axes = [axis_of(x, axis)]
    shifted = x - stop_gradient(reduce("max", x, axes))
    return shifted - ops.log(total(ops.exp(shifted), axes))
