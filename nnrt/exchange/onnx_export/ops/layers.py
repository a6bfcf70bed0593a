"""Dense, convolutional and recurrent layers, pooling and normalization."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.exchange.onnx_export.operators import operator, operators
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.exchange.onnx_export.rewrites import channels_first, convolution_operator
from nnrt.functions import layers
from nnrt.functions.checks import axes_of
from nnrt.functions.normalization import scale_and_shift
from nnrt.functions.registry import Definition
from nnrt.functions.sliding import as_images
from nnrt.graph.convolution import Convolutional
from nnrt.graph.core import Graph, Value, constant, placeholder
from nnrt.graph.loop import inline
from nnrt.graph.views import concatenate, move_axis, narrow, pad, pick, reshape, stack, transpose
from nnrt.graph.windows import Slide, counts

_GATES = {"RNN": (0,), "LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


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


def _gamma_and_beta(
    parameters: tuple[Value, ...], arguments: dict[str, Any]
) -> tuple[Value | None, Value | None]:
    given = iter(parameters)
    beta, gamma = (None if arguments.get(no) else next(given) for no in ("no_bias", "no_scale"))
    return gamma, beta


def _filled(pair: tuple[Value | None, Value | None], shape: Shape) -> list[Value]:
    """ONNX needs both a scale and a shift."""
    return [
        constant(np.full(shape, neutral), np.float32) if x is None else reshape(x, shape)
        for x, neutral in zip(pair, (1, 0), strict=True)
    ]


@op_for("BatchNormalization", "SyncBatchNormalization")
def batch_normalization(x: Value, *parameters: Value, arguments: dict[str, Any]) -> Value:
    only_if(not arguments["batch_stat"] and x.ndim >= 2)
    (axis,) = axes_of(x, arguments["axes"])
    shape = (x.shape[axis],)
    y = operator(
        "BatchNormalization",
        move_axis(x, axis, 1),
        *_filled(_gamma_and_beta(parameters, arguments), shape),
        *(reshape(statistic, shape) for statistic in parameters[-2:]),
        epsilon=arguments["eps"],
    )
    return move_axis(y, 1, axis)


@op_for("FusedBatchNormalization")
def fused_batch_normalization(x: Value, *others: Value, arguments: dict[str, Any]) -> Value:
    y = batch_normalization(x, *others[:4], arguments=arguments)
    return operator("Relu", sum(others[4:], start=y))


@op_for("LayerNormalization")
def layer_normalization(
    x: Value, *parameters: Value, arguments: dict[str, Any], opset: int
) -> Value:
    kept = sorted(axes_of(x, arguments["batch_axis"]))
    axis = len(kept)
    only_if(opset >= 17 and kept == list(range(axis)) and axis < x.ndim)
    pair = _filled(_gamma_and_beta(parameters, arguments), x.shape[axis:])
    return operator("LayerNormalization", x, *pair, axis=axis, epsilon=arguments["eps"])


def _require_images(x: Value, arguments: dict[str, Any]) -> None:
    axes = axes_of(x, (*arguments["batch_axis"], arguments["channel_axis"]))
    only_if(axes == (0, 1) and x.ndim >= 3)


@op_for("InstanceNormalization")
def instance_normalization(x: Value, *parameters: Value, arguments: dict[str, Any]) -> Value:
    _require_images(x, arguments)
    only_if(all(each.size == x.shape[1] for each in parameters))
    pair = _filled(_gamma_and_beta(parameters, arguments), x.shape[1:2])
    return operator("InstanceNormalization", x, *pair, epsilon=arguments["eps"])


@op_for("GroupNormalization")
def group_normalization(
    x: Value, *parameters: Value, arguments: dict[str, Any], opset: int
) -> Value:
    _require_images(x, arguments)
    groups, eps = arguments["num_groups"], arguments["eps"]
    pair = _gamma_and_beta(parameters, arguments)
    if opset >= 21:  # before, the operator had one scale for each group
        scales = _filled(pair, x.shape[1:2])
        return operator("GroupNormalization", x, *scales, num_groups=groups, epsilon=eps)
    # The form that PyTorch writes, which runtimes know.
    rows = reshape(x, (x.shape[0], groups, x.size // x.shape[0] // groups))
    y = operator("InstanceNormalization", rows, *_filled((None, None), (groups,)), epsilon=eps)
    return scale_and_shift(reshape(y, x.shape), *pair)


@op_for("RNN")
def rnn(x: Value, h: Value, *weights: Value, nonlinearity: str) -> Sequence[Value]:
    return _layers("RNN", x, [h], weights, activations=[nonlinearity.title()] * h.shape[1])


@op_for("LSTM")
def lstm(x: Value, h: Value, c: Value, *weights: Value) -> Sequence[Value]:
    return _layers("LSTM", x, [h, c], weights)


@op_for("GRU")
def gru(x: Value, h: Value, *weights: Value) -> Sequence[Value]:
    return _layers("GRU", x, [h], weights, linear_before_reset=1)


def _layers(
    kind: str, x: Value, states: list[Value], parameters: Sequence[Value], **attributes: Any
) -> Sequence[Value]:
    depth, directions, batch, units = states[0].shape
    weights = [parameters[0], *(pick(parameters[1], i) for i in range(depth - 1))]
    biases = parameters[1 + (depth > 1) :]
    finals = []
    for layer, weight in enumerate(weights):
        steps, _, features = x.shape
        weight = reshape(weight, (directions, len(_GATES[kind]) * units, features + units))
        weight = _reordered(kind, weight, units)
        halves = narrow(weight, 2, 0, features), narrow(weight, 2, features, features + units)
        bias = _bias(kind, pick(biases[0], layer), units) if biases else None
        first = [pick(state, layer) for state in states]
        y, *final = operators(
            kind,
            [x, *halves, bias, None, *first],
            [((steps, directions, batch, units), x.dtype), *((h.shape, h.dtype) for h in first)],
            hidden_size=units,
            direction="bidirectional" if directions == 2 else "forward",
            **attributes,
        )
        x = reshape(transpose(y, (0, 2, 1, 3)), (steps, batch, directions * units))
        finals.append(final)
    return x, *map(stack, zip(*finals, strict=True))


def _reordered(kind: str, x: Value, units: int) -> Value:
    return concatenate([narrow(x, 1, i * units, (i + 1) * units) for i in _GATES[kind]], 1)


def _bias(kind: str, bias: Value, units: int) -> Value:
    """The input's biases and then the state's, of which nnabla has only the GRU's last."""
    bias = reshape(bias, (bias.shape[0], bias.size // bias.shape[0]))
    own = _reordered(kind, bias, units)
    if kind == "GRU":
        last = pad(narrow(bias, 1, 3 * units, 4 * units), [(0, 0), (2 * units, 0)])
        return concatenate([own, last], 1)
    return pad(own, [(0, 0), (0, own.shape[1])])
