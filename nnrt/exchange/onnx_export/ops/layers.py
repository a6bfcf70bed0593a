"""Dense layers, convolutions and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from nnrt.base.arrays import Shape
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.exchange.onnx_export.operators import operator
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.exchange.onnx_export.rewrites import channels_first, convolution_operator
from nnrt.functions import layers
from nnrt.functions.registry import Definition
from nnrt.functions.sliding import as_images
from nnrt.graph.convolution import Convolutional
from nnrt.graph.core import Graph, Value, placeholder
from nnrt.graph.loop import inline
from nnrt.graph.views import move_axis, reshape
from nnrt.graph.windows import Slide, counts


@op_for("Affine")
def affine(
    x: Value, weight: Value, bias: Value | None = None, *, base_axis: int, shapes: Sequence[Shape]
) -> Value:
    only_if(x.dtype.kind == "f")
    (features, *units), outer = weight.shape, x.shape[:base_axis]
    width = math.prod(units)
    x, weight = reshape(x, (*outer, features)), reshape(weight, (features, width))
    bias = None if bias is None else reshape(bias, (width,))
    if len(outer) == 1:
        y = operator("Gemm", x, weight, bias, shape=(*outer, width))
    else:
        y = layers.add_bias(operator("MatMul", x, weight, shape=(*outer, width)), bias, (width,))
    return reshape(y, shapes[0])


def _convolution(name: str, definition: Callable[..., Value]) -> None:
    @op_for(name)
    def with_bias(
        x: Value, weight: Value, bias: Value | None = None, *, arguments: dict[str, Any]
    ) -> Value:
        """The function with no bias is one primitive between views. Its operator takes the bias."""
        slots = [placeholder(value.shape, value.dtype) for value in (x, weight)]
        plain = Graph(slots, Definition(definition).apply(slots, arguments).outputs)
        biased = rewrite(
            plain,
            lambda node, inputs: (
                convolution_operator(node.op, inputs[0], inputs[1], bias)
                if isinstance(node.op, Convolutional)
                else None
            ),
        )
        return inline(biased, [x, weight])[0]


_convolution("Convolution", layers.convolution)
_convolution("DepthwiseConvolution", layers.depthwise_convolution)
_convolution("Deconvolution", layers.deconvolution)
_convolution("DepthwiseDeconvolution", layers.depthwise_deconvolution)


@op_for("GlobalAveragePooling")
def global_average_pooling(x: Value, *, shapes: Sequence[Shape]) -> Value:
    only_if(x.ndim >= 3)
    y = operator("GlobalAveragePool", x, shape=x.shape[:2] + (1,) * (x.ndim - 2))
    return reshape(y, shapes[0])


@op_for("MaxPooling")
def max_pooling(x: Value, *, arguments: dict[str, Any], shapes: Sequence[Shape]) -> Value:
    return _pool("MaxPool", x, _slides(x, arguments, shapes[0]), arguments["channel_last"])


@op_for("AveragePooling")
def average_pooling(x: Value, *, arguments: dict[str, Any], shapes: Sequence[Shape]) -> Value:
    slides = _slides(x, arguments, shapes[0])
    counted = arguments["including_pad"] and any(s.before for s in slides)
    # nnabla counts the padding, but not what a window hangs over beyond it.
    only_if(not counted or all(s.after <= s.before for s in slides))
    return _pool("AveragePool", x, slides, arguments["channel_last"], count_include_pad=counted)


@op_for("SumPooling")
def sum_pooling(x: Value, *, arguments: dict[str, Any], shapes: Sequence[Shape]) -> Value:
    slides = _slides(x, arguments, shapes[0])
    y = _pool("AveragePool", x, slides, arguments["channel_last"], count_include_pad=True)
    return y * math.prod(arguments["kernel"])


def _slides(x: Value, arguments: dict[str, Any], result: Shape) -> tuple[Slide, ...]:
    kernel, end = arguments["kernel"], x.ndim - arguments["channel_last"]
    only_if(len(kernel) <= min(3, x.ndim - 1))
    axes = range(end - len(kernel), end)
    rows = zip(axes, kernel, arguments["stride"] or kernel, arguments["pad"], strict=True)
    slides = tuple(Slide(x.shape[axis], k, s, 1, p, result[axis]) for axis, k, s, p in rows)
    only_if(all(s.before < s.kernel <= s.padded().size and s.after < s.kernel for s in slides))
    return slides


def _pool(
    kind: str, x: Value, slides: tuple[Slide, ...], channel_last: bool, **attributes: Any
) -> Value:
    images, restore = as_images(x, len(slides), channel_last)
    images, window = channels_first(images, slides)
    del window["dilations"]  # they are all 1, and AveragePool had none before opset 19
    shape = (*images.shape[:2], *counts(slides))
    return restore(move_axis(operator(kind, images, shape=shape, **window, **attributes), 1, -1))
