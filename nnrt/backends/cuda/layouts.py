"""Putting channels first, which is how cuDNN's true float32 engines take images.

Given channels last, they transpose their operands and their result on every call.
"""

from collections.abc import Sequence

from nnrt.backends.cuda.products import (
    AnyConvolution,
    Convolution,
    channels_last,
    channels_second,
    is_depthwise,
    is_pointwise,
    suits_cudnn,
)
from nnrt.compiler.passes.layout import sink_transposes
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.passes.simplify import merged_reshape, merged_transpose
from nnrt.graph.convolution import WeightGradient
from nnrt.graph.core import FLOAT32, Graph, Node, Value
from nnrt.graph.views import Reshape, Transpose, inverse, long_axes, permuted, reshape, transpose
from nnrt.graph.windows import OverlapAdd, Windows


def gains_from_channels_first(graph: Graph) -> bool:
    """Whether cuDNN would transpose more cells than the layers that prefer channels last touch.

    Those are the 1x1 convolutions, which are then plain products, and the depthwise ones.
    """
    balance = 0
    for node in graph.nodes:
        if isinstance(op := node.op, AnyConvolution):
            images = (
                node.inputs if isinstance(op, WeightGradient) else (node.inputs[0], node.output)
            )
            sign = 1 if _is_for_cudnn(node) and not is_pointwise(op) else -1
            balance += sign * sum(x.size for x in images)
    return balance > 0


def put_channels_first(graph: Graph, updates: int) -> Graph:
    """In the convolutions that cuDNN takes, and in all that lies between them."""

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if not (isinstance(op := node.op, AnyConvolution) and _is_for_cudnn(node)):
            return None
        (a, b), rank = inputs, node.output.ndim
        image, weights = channels_second(range(rank)), (rank - 1, rank - 2, *range(rank - 2))
        second, result = (image, weights) if isinstance(op, WeightGradient) else (weights, image)
        y = Convolution(op, channels_first=True)(transpose(a, image), transpose(b, second))
        return transpose(y, inverse(result))

    return sink_transposes(rewrite(graph, rule), updates, otherwise=_through_pooling)


def _is_for_cudnn(node: Node) -> bool:
    assert isinstance(node.op, AnyConvolution)
    return suits_cudnn(node.op) and not is_depthwise(node) and node.output.dtype == FLOAT32


def _through_pooling(node: Node, inputs: Sequence[Value]) -> Value | None:
    """Move a transpose past the windows of a pooling, and past the reshapes around them."""
    if not (inputs and isinstance((x := inputs[0]).op, Transpose)):
        return None
    if isinstance(node.op, Reshape) and long_axes(node.output) == long_axes(x):
        shape = node.output.shape
        stored = iter(axis for axis, size in zip(x.op.axes, x.shape, strict=True) if size > 1)
        places = [next(stored) if size > 1 else -1 for size in shape]
        order = sorted(range(len(shape)), key=places.__getitem__)
        source = merged_reshape(x.node.inputs[0], permuted(shape, order))
        return merged_transpose(source, inverse(order))
    if isinstance(node.op, Windows | OverlapAdd):
        images = merged_transpose(x, channels_second(range(x.ndim)))
        if not isinstance(images.op, Transpose):  # each channel is then an image of its own
            batch, channels, *rest = images.shape
            y = node.op(merged_reshape(images, (batch * channels, *rest, 1)))
            y = reshape(y, (batch, channels, *y.shape[1:-1]))
            return merged_transpose(y, channels_last(range(y.ndim)))
    return None
