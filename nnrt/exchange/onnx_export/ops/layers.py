"""Dense, convolutional and recurrent layers, pooling and normalization."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.compiler.passes.rewriting import replace_all
from nnrt.exchange.onnx_export.operators import operator, operators
from nnrt.exchange.onnx_export.ops.registry import only_if, op_for
from nnrt.exchange.onnx_export.rewrites import channels_first, convolution_operator
from nnrt.functions import FUNCTIONS, layers
from nnrt.functions.checks import axes_of, last_axes
from nnrt.functions.normalization import scale_and_shift
from nnrt.functions.sliding import as_images
from nnrt.graph.convolution import Convolutional
from nnrt.graph.core import FLOAT32, Graph, Value, constant, placeholder
from nnrt.graph.loop import inline
from nnrt.graph.sizes import is_surely_at_most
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


@op_for("Convolution", "DepthwiseConvolution", "Deconvolution", "DepthwiseDeconvolution")
def convolution(
    x: Value, weight: Value, bias: Value | None = None, *, function: str, arguments: dict[str, Any]
) -> Value:
    """The function with no bias is one primitive between views. Its operator takes the bias."""
    slots = [placeholder(value.shape, value.dtype) for value in (x, weight)]
    plain = Graph(slots, FUNCTIONS[function].apply(slots, arguments).outputs)
    with_bias = replace_all(plain, Convolutional, partial(convolution_operator, bias=bias))
    return inline(with_bias, [x, weight])[0]


@op_for("GlobalAveragePooling")
def global_average_pooling(x: Value, *, shapes: Sequence[Shape]) -> Value:
    only_if(x.ndim >= 3)
    y = operator("GlobalAveragePool", x, shape=x.shape[:2] + (1,) * (x.ndim - 2))
    return reshape(y, shapes[0])


@op_for("MaxPooling", "AveragePooling", "SumPooling")
def pooling(
    x: Value, *, function: str, arguments: dict[str, Any], shapes: Sequence[Shape]
) -> Value:
    slides = _slides(x, arguments, shapes[0])
    images, restore = as_images(x, len(slides), arguments["channel_last"])
    images, attributes = channels_first(images, slides)
    del attributes["dilations"]  # they are all 1, and AveragePool had none before opset 19
    if function == "SumPooling":
        attributes["count_include_pad"] = True
    elif function == "AveragePooling":
        counted = arguments["including_pad"] and any(s.before for s in slides)
        # nnabla counts the padding, but not what a window hangs over beyond it.
        only_if(not counted or all(is_surely_at_most(s.after, s.before) for s in slides))
        attributes["count_include_pad"] = counted
    kind = "MaxPool" if function == "MaxPooling" else "AveragePool"
    y = operator(kind, images, shape=(*images.shape[:2], *counts(slides)), **attributes)
    y = restore(move_axis(y, 1, -1))
    return y * math.prod(arguments["kernel"]) if function == "SumPooling" else y


def _slides(x: Value, arguments: dict[str, Any], result: Shape) -> tuple[Slide, ...]:
    kernel = arguments["kernel"]
    only_if(len(kernel) <= min(3, x.ndim - 1))
    axes = last_axes(x, kernel, arguments["channel_last"], "the kernel")
    rows = zip(axes, kernel, arguments["stride"] or kernel, arguments["pad"], strict=True)
    slides = tuple(Slide(x.shape[axis], k, s, 1, p, result[axis]) for axis, k, s, p in rows)
    only_if(all(s.before < s.kernel <= s.padded().size and s.after < s.kernel for s in slides))
    return slides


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
    only_if(opset >= 17 and kept == list(range(axis)) and axis < x.ndim and x.dtype == FLOAT32)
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


@op_for(*_GATES)
def recurrent(
    x: Value, *others: Value, function: str, arguments: dict[str, Any]
) -> Sequence[Value]:
    count = 2 if function == "LSTM" else 1
    states, parameters = others[:count], others[count:]
    depth, directions, batch, units = states[0].shape
    weights = [parameters[0], *(pick(parameters[1], i) for i in range(depth - 1))]
    biases = parameters[1 + (depth > 1) :]
    attributes: dict[str, Any] = {"linear_before_reset": 1} if function == "GRU" else {}
    if function == "RNN":
        attributes["activations"] = [arguments["nonlinearity"].title()] * directions
    finals = []
    for layer, weight in enumerate(weights):
        steps, _, features = x.shape
        weight = reshape(weight, (directions, len(_GATES[function]) * units, features + units))
        weight = _reordered(function, weight, units)
        halves = narrow(weight, 2, 0, features), narrow(weight, 2, features, features + units)
        bias = _bias(function, pick(biases[0], layer), units) if biases else None
        first = [pick(state, layer) for state in states]
        y, *final = operators(
            function,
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
