"""Rewriting primitives until each is an ONNX operator, or nearly."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnrt.compiler.passes.decomposition import by_indices, unrolled
from nnrt.compiler.passes.products import as_matrices, convolution_as_product
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.passes.simplify import simplify
from nnrt.exchange.onnx_export import elimination
from nnrt.exchange.onnx_export.operators import (
    INT64,
    Named,
    Operator,
    Stored,
    integers,
    known,
    operator,
    operators,
)
from nnrt.exchange.onnx_export.types import in_supported_types
from nnrt.graph.boxes import BoxAverage
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolutional, Convolve, InputGradient, WeightGradient
from nnrt.graph.core import BOOL, FLOAT32, INT32, Graph, Node, Value, constant
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.elementwise import (
    Elementwise,
    cast,
    clip,
    equal,
    is_nan,
    logical_and,
    logical_or,
    where,
)
from nnrt.graph.fourier import Fourier
from nnrt.graph.gathering import ArgSort, Gather, ScatterAdd, take
from nnrt.graph.indices import Checked, Required, positions
from nnrt.graph.linear_algebra import Cholesky, Determinant, Inverse
from nnrt.graph.reductions import reduce
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.suppression import Survivors
from nnrt.graph.views import (
    Place,
    Reshape,
    Transpose,
    broadcast,
    concatenate,
    full,
    move_axis,
    narrow,
    pad,
    pick,
    reshape,
    transpose,
    whole,
)
from nnrt.graph.windows import Slide, Slides, Windows, counts, kernel_shape, sizes


def lowered(graph: Graph, opset: int) -> Graph:
    graph = rewrite(rewrite(unrolled(graph), _as_primitives), _without_windows)
    graph = rewrite(simplify(graph), lambda node, inputs: _as_operators(node, inputs, opset))
    return rewrite(rewrite(simplify(graph), _levels_rearranged), in_supported_types)


def _levels_rearranged(node: Node, inputs: Sequence[Value]) -> Value | None:
    """A runtime uses an integer kernel only if DequantizeLinear feeds the layer directly."""
    if not isinstance(view := node.op, Reshape | Transpose):
        return None
    x = inputs[0].node.inputs[0] if isinstance(inputs[0].op, Named) else inputs[0]
    if not (isinstance(x.op, Operator) and x.op.type == "DequantizeLinear"):
        return None
    levels, *grid = x.node.inputs
    if not (stored := known(levels)):
        return None
    attributes = dict(x.op.attributes)
    if (axis := attributes.get("axis")) is not None:
        if isinstance(view, Transpose):
            attributes["axis"] = view.axes.index(axis)
        elif (place := _places(x.shape)[axis]) in _places(view.shape):
            attributes["axis"] = _places(view.shape).index(place)
        else:
            return None
    moved = Stored(stored.name, view.evaluate(stored.array))()
    return operator("DequantizeLinear", moved, *grid, dtype=x.dtype, **attributes)


def _places(shape: Sequence[int]) -> list[tuple[int, int]]:
    """For each axis, the product of the sizes before it, and its own."""
    return [(math.prod(shape[:axis]), size) for axis, size in enumerate(shape)]


def _as_primitives(node: Node, inputs: Sequence[Value]) -> Value | None:
    match node.op:
        case WeightGradient() as op:
            return convolution_as_product(op, inputs[0], inputs[1])
        case Required():
            return inputs[0]
        case Checked(limit, negative, _):
            indices = cast(clip(inputs[0], -1, limit) if negative == "skip" else inputs[0], INT32)
            return where(indices < 0, indices + limit, indices) if negative == "wrap" else indices
        case Cumulative("product", axis, reverse):
            return _running_product(inputs[0], axis, reverse)
        case Inverse() if elimination.fits(inputs[0]):
            return elimination.inverse(inputs[0])
        case Determinant(logarithm=True) if elimination.fits(inputs[0]):
            return elimination.log_determinant(inputs[0])
        case Cholesky() if elimination.fits(inputs[0]):
            return elimination.cholesky(inputs[0])
    return None


def _without_windows(node: Node, inputs: Sequence[Value]) -> Value | None:
    if isinstance(op := node.op, Place):
        dense = all(indices.step == 1 for region in op.regions for indices in region)
        if dense and (len(inputs) == 1 or op.joined_axis() is not None):
            return None
        everything = whole(op.shape)
        axes = {i for region in op.regions for i, r in enumerate(region) if r != everything[i]}
        if len(axes) == 1:
            return _interleaved(op, inputs, axes.pop())
    if isinstance(op, Windows) and is_symbolic(op.slides):
        return _free_windows(inputs[0], op.slides)
    return by_indices(node, inputs)


def _free_windows(x: Value, slides: Slides) -> Value:
    """Each axis becomes its windows and their cells, at indices that the file computes."""
    for axis, s in reversed(list(enumerate(slides, 1))):
        starts, cells = (positions((s.count, s.kernel), [i]) for i in (0, 1))
        x = take(x, broadcast(starts * s.stride + cells * s.dilation, (s.count, s.kernel)), axis)
    return transpose(x, (0, *range(1, x.ndim - 1, 2), *range(2, x.ndim - 1, 2), x.ndim - 1))


def _interleaved(place: Place, parts: Sequence[Value], axis: int) -> Value:
    """Join the parts and one cell of fill, and read them out in order."""
    cells = [cell for region in place.regions for cell in region[axis]]
    sources = np.full(place.shape[axis], len(cells))
    sources[cells] = range(len(cells))
    widths = [(0, int(i == axis and len(cells) < len(sources))) for i in range(len(place.shape))]
    return take(pad(concatenate(parts, axis), widths, place.fill), constant(sources, INT32), axis)


def _as_operators(node: Node, inputs: Sequence[Value], opset: int) -> Value | None:
    shape = node.outputs[0].shape
    match node.op:
        case Convolve() | InputGradient() as op:
            return convolution_operator(op, inputs[0], inputs[1], None)
        case Contract() as op:
            return _matrix_product(op, *inputs)
        case Gather(axis):
            return _gather(inputs[0], inputs[1], axis, shape)
        case ScatterAdd(axis, _):
            x, indices = inputs
            zeros, indices = full(shape, 0, x.dtype), broadcast(indices, x.shape)
            return operator("ScatterElements", zeros, indices, x, axis=axis, reduction="add")
        case ArgSort(axis):
            return _argsort(inputs[0], axis)
        case Fourier(rank, inverse):
            return _fourier(inputs[0], rank, inverse, opset)
        case BoxAverage(_, (rows, columns), samples):
            images, indices, boxes = inputs
            y = operator(
                "RoiAlign",
                move_axis(images, -1, 1),
                boxes + 0.5,
                cast(indices, INT64),
                shape=(shape[0], shape[-1], rows, columns),
                output_height=rows,
                output_width=columns,
                sampling_ratio=samples,
                coordinate_transformation_mode="half_pixel",
            )
            return move_axis(y, 1, -1)
        case Survivors() as op if 0 <= op.threshold <= 1:
            return (_greedy_survivors if op.greedy else _pairwise_survivors)(op, *inputs)
        case Elementwise("maximum" | "minimum" as name, dtype) if dtype.kind == "f":
            a, b = inputs  # ONNX's Max and Min do not give the second on a NaN
            return where(a > b if name == "maximum" else a < b, a, b)
        case Elementwise("arctan2", _):
            return _arctan2(*inputs)
    return None


def channels_first(images: Value, slides: Slides) -> tuple[Value, dict[str, Any]]:
    """`images` in ONNX's layout, and the attributes that give these windows over it."""
    return move_axis(images, -1, 1), {
        "kernel_shape": tuple(map(int, kernel_shape(slides))),
        "strides": [s.stride for s in slides],
        "dilations": [s.dilation for s in slides],
        "pads": [*(s.before for s in slides), *map(_end, slides)],
    }


def _end(s: Slide) -> int:
    """The padding after the input: as before it if that will do, and one for all free sizes."""
    for end in (s.before, *([0, s.reach - 1] if is_symbolic(s) else [])):
        if (s.before + s.size + end - s.reach) // s.stride + 1 == s.count:
            return int(end)
    return int(s.after)


def convolution_operator(op: Convolutional, x: Value, weights: Value, bias: Value | None) -> Value:
    slides, rank = op.slides, len(op.slides)
    x, attributes = channels_first(x, slides)
    weights = transpose(weights, (rank + 1, rank, *range(rank)))
    kind, shape = "Conv", (x.shape[0], weights.shape[0], *counts(slides))
    if isinstance(op, InputGradient):
        kind, shape = "ConvTranspose", (x.shape[0], weights.shape[1] * op.groups, *sizes(slides))
        spare = [(s.count - 1) * s.stride + s.reach - s.before - s.size for s in slides]
        pairs = zip(spare, slides, strict=True)
        ends = [max(n, min(s.before, n + s.stride - 1), 0) for n, s in pairs]
        extra = [end - n for end, n in zip(ends, spare, strict=True)]
        attributes["pads"][rank:], attributes["output_padding"] = ends, extra
        # Only a lone window, whose stride is free, can need more than the stride allows.
        attributes["strides"] = [max(s.stride, n + 1) for s, n in zip(slides, extra, strict=True)]
    y = operator(kind, x, weights, bias, shape=shape, group=op.groups, **attributes)
    return move_axis(y, 1, -1)


def _matrix_product(op: Contract, a: Value, b: Value) -> Value:
    size = op.sizes(a.shape, b.shape)
    a = as_matrices(a, op.left, op.batch, op.rows, op.summed)
    b = as_matrices(b, op.right, op.batch, op.summed, op.columns)
    order = op.batch + op.rows + op.columns
    y = operator("MatMul", a, b, shape=(*a.shape[:-1], b.shape[-1]))
    return transpose(reshape(y, (size[label] for label in order)), map(order.index, op.result))


def _gather(x: Value, indices: Value, axis: int, shape: tuple[int, ...]) -> Value:
    if indices.size == indices.shape[axis]:
        return operator("Gather", x, reshape(indices, (indices.size,)), shape=shape, axis=axis)
    x = broadcast(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :]))
    return operator("GatherElements", x, broadcast(indices, shape), shape=shape, axis=axis)


def _argsort(x: Value, axis: int) -> Value:
    x = where(is_nan(x), math.inf, x) if x.dtype.kind == "f" else cast(x, INT64)
    types = [(x.shape, x.dtype), (x.shape, INT64)]
    _, order = operators("TopK", [x, integers([x.shape[axis]])], types, axis=axis, largest=0)
    return cast(order, INT32)


def _running_product(x: Value, axis: int, reverse: bool) -> Value:
    """Each step doubles the number of cells that a result has seen."""
    size, seen = int(x.shape[axis]), 1
    while seen < size:
        start = seen if reverse else 0
        widths = [(seen - start, start) if i == axis else (0, 0) for i in range(x.ndim)]
        x = x * pad(narrow(x, axis, start, start + size - seen), widths, 1)
        seen *= 2
    return x


def _fourier(x: Value, rank: int, inverse: bool, opset: int) -> Value:
    y = reshape(x, (x.size // math.prod(x.shape[-1 - rank :]), *x.shape[-1 - rank :]))
    for axis in range(1, rank + 1):
        if opset >= 20:
            y = operator("DFT", y, None, integers(axis), inverse=inverse)
        else:
            y = operator("DFT", y, axis=axis, inverse=inverse)
    return reshape(y * math.prod(y.shape[1:-1]) if inverse else y, x.shape)


def _arctan2(y: Value, x: Value) -> Value:
    def negative(z: Value) -> Value:
        return z + 1 / z < 0  # true of -0 too

    a, b = operator("Abs", y), operator("Abs", x)
    # Two zeros, or two infinities, have no quotient.
    angle = operator("Atan", where(equal(a, b), cast(a > 0, a.dtype), a / b))
    angle = where(negative(x), math.pi - angle, angle)
    return where(negative(y), -angle, angle)


def _greedy_survivors(
    op: Survivors, low: Value, high: Value, scores: Value, candidates: Value
) -> Value:
    kept = operator(
        "NonMaxSuppression",
        concatenate([low, high], 2),
        where(candidates, scores, -math.inf),
        integers([op.limit]),
        constant([op.threshold], FLOAT32),
        constant([-math.inf], FLOAT32),
        shape=(scores.size, 3),  # at most
        dtype=INT64,
    )
    ones = cast(operator("Gather", kept, integers(0), shape=(scores.size,), axis=1) >= 0, FLOAT32)
    return cast(operator("ScatterND", full(scores.shape, 0, FLOAT32), kept, ones), BOOL)


def _pairwise_survivors(
    op: Survivors, low: Value, high: Value, scores: Value, candidates: Value
) -> Value:
    """Axis 2 has the boxes that may drop those on axis 3."""
    images, _, boxes = scores.shape
    assert op.limit >= boxes

    def crossed(x: Value) -> tuple[Value, Value]:
        x = x if x.ndim == 3 else reshape(x, (images, 1, boxes))
        return reshape(x, (*x.shape, 1)), reshape(x, (*x.shape[:2], 1, boxes))

    sides, overlaps = [], []
    for axis in (0, 1):
        start, end = pick(low, axis, 2), pick(high, axis, 2)
        (a, b), (c, d) = crossed(start), crossed(end)
        sides.append(end - start)
        overlaps.append(operator("Relu", where(c < d, c, d) - where(a > b, a, b)))
    shared, areas = overlaps[0] * overlaps[1], crossed(sides[0] * sides[1])
    close = shared / (areas[0] + areas[1] - shared) > op.threshold
    mine, theirs = crossed(scores)
    earlier = positions(close.shape, [2]) < positions(close.shape, [3])
    better = logical_or(mine > theirs, logical_and(equal(mine, theirs), earlier))
    drops = logical_and(logical_and(close, better), crossed(candidates)[0])
    dropped = reshape(reduce("max", cast(drops, FLOAT32), [2]), scores.shape)
    return logical_and(candidates, equal(dropped, 0))
