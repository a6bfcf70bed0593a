"""Rewrites of the graph that suit it to a GPU's kernels and libraries.

cuDNN's true float32 engines take channels first, and otherwise transpose on every call.
"""

import math
from collections.abc import Sequence

import numpy as np

from nnrt.backends.cuda.nccl import densify_messages
from nnrt.backends.cuda.products import (
    Convolution,
    channels_last,
    channels_second,
    crop_strided_pointwise,
    fused_sum,
    is_depthwise,
    is_pointwise,
    lower_contractions,
    lower_convolutions,
    suits_cudnn,
)
from nnrt.backends.cuda.rows import Sharing
from nnrt.backends.cuda.selection import widen
from nnrt.base.ordering import depth_first
from nnrt.compiler.driver import Pass
from nnrt.compiler.kernels import CustomKernel
from nnrt.compiler.passes.exact_products import exact_products_in_parts
from nnrt.compiler.passes.folding import fold_batch_norm
from nnrt.compiler.passes.layout import sink_transposes
from nnrt.compiler.passes.padding import read_inside_padding
from nnrt.compiler.passes.recompute import Reread
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.compiler.passes.sections import Sections
from nnrt.compiler.passes.simplify import merged_reshape, merged_transpose, simplify
from nnrt.compiler.program import Precision
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolutional, WeightGradient
from nnrt.graph.core import FLOAT32, Graph, Node, Value
from nnrt.graph.elementwise import Elementwise, cast, maximum
from nnrt.graph.loop import Loop
from nnrt.graph.reductions import Reduce
from nnrt.graph.sizes import hint_of, is_surely_at_most
from nnrt.graph.views import (
    Reshape,
    Transpose,
    crop,
    inverse,
    long_axes,
    narrow,
    permuted,
    reshape,
    transpose,
    whole,
)
from nnrt.graph.windows import OverlapAdd, Windows

_MOST_GATE_PRODUCTS = 2**24  # beyond this, a tiled product gains more than a launch costs


def passes_for(
    fixed: Sequence[Value], updates: int, cudnn: bool, precision: Precision
) -> list[Pass]:
    dtype = np.dtype(np.float16) if precision == "half" else FLOAT32
    tensor_cores = precision != "float32"

    def choose_layout(graph: Graph) -> Graph:
        if not cudnn or tensor_cores:
            return graph
        graph = crop_strided_pointwise(graph)
        return put_channels_first(graph, updates) if gains_from_channels_first(graph) else graph

    return [
        ("simplify", simplify),
        ("integers", exact_products_in_parts),
        ("layout", lambda graph: sink_transposes(graph, updates)),
        ("batch-norm", lambda graph: fold_batch_norm(graph, fixed)),
        ("layout", choose_layout),
        ("convolutions", lambda graph: lower_convolutions(graph, cudnn, tensor_cores, dtype)),
        ("simplify", simplify),
        ("gates", lambda graph: sum_gates(graph) if dtype == FLOAT32 else graph),
        ("padding", read_inside_padding),
        ("products", lambda graph: square_in_one_pass(widen(lower_contractions(graph, dtype)))),
        ("updates", lambda graph: densify_messages(isolate_updates(simplify(graph), updates))),
    ]


def sum_gates(graph: Graph) -> Graph:
    """A small product that is cut into gates becomes a sum for each, so a turn is one kernel."""
    sections, gates, operands = Sections(graph), {}, {}

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if isinstance(op := node.op, Contract):
            columns = op.columns
            is_plain = not op.batch and op.result == op.rows + columns
            is_plain &= op.right == op.summed + columns and op.left == op.rows + op.summed
            width = math.prod(node.output.shape[len(op.rows) :])
            if is_plain and hint_of(inputs[0].size * width) <= _MOST_GATE_PRODUCTS:
                cuts = sections.of(node.output, width)
                gates.update({cut: (node, number, len(cuts)) for cut, number in cuts.items()})
                a, b = inputs
                depth = b.size // width
                operands[node] = reshape(a, (a.size // depth, depth)), reshape(b, (depth, width))
        elif node in gates:
            product, number, count = gates[node]
            a, b = operands[product]
            units = b.shape[1] // count
            b = narrow(b, 1, number * units, (number + 1) * units)
            return reshape(fused_sum(Contract((0, 1), (1, 2), (0, 2)), a, b), node.output.shape)
        return None

    return rewrite(graph, rule)


def square_in_one_pass(graph: Graph) -> Graph:
    """Where blocks share a sum of squares about a mean, it need not wait for that mean.

    It is taken about the first cell, in float64, and then moved. Batch normalization thus gets both
    its statistics from one kernel.
    """

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        op = node.op
        if not (isinstance(op, Reduce) and op.kind == "sum" and inputs[0].dtype == FLOAT32):
            return None
        factors = _operands(inputs[0], "multiply")
        if len(set(factors)) != 1 or not (parts := _operands(factors[0], "subtract")):
            return None
        (x, centre), rows = parts, node.output.size
        last = max(axis for axis, size in enumerate(inputs[0].shape) if size != 1)
        if (x.shape, centre.shape) != (inputs[0].shape, node.output.shape):
            return None
        terms = math.prod(x.shape[axis] for axis in op.axes)
        if not is_surely_at_most(1, terms) or Sharing.of(rows, terms, last in op.axes).parts == 1:
            return None
        if not _follows_from_sum(centre, x):
            return None
        first = crop(x, whole(centre.shape))
        offsets = cast(x - first, np.float64)
        shift = cast(centre, np.float64) - cast(first, np.float64)
        squares = op(offsets * offsets) + shift * (shift * terms - 2 * op(offsets))
        return cast(maximum(0, squares), FLOAT32)

    return rewrite(graph, rule)


def _operands(y: Value, name: str) -> Sequence[Value]:
    return y.node.inputs if isinstance(y.op, Elementwise) and y.op.name == name else ()


def _follows_from_sum(centre: Value, x: Value) -> bool:
    """It is then not finite wherever a cell is not, and the result is NaN either way."""
    small = depth_first([centre], lambda y: y.node.inputs if y.size == centre.size else ())
    return any(
        isinstance(y.op, Reduce) and y.op.kind == "sum" and x in y.node.inputs for y in small
    )


def isolate_updates(graph: Graph, updates: int) -> Graph:
    """Keep the solver out of the kernels that compute gradients, so one launch can do it all."""
    sums = [node for node in graph.nodes if isinstance(node.op, CustomKernel | Reduce | Loop)]
    wanted = [*graph.outputs[: len(graph.outputs) - updates], *(x for n in sums for x in n.inputs)]
    last = set(sums).difference(Graph(graph.inputs, wanted).nodes)

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        return Reread()(*node.copy(inputs)) if node in last else None

    return rewrite(graph, rule) if updates else graph


def gains_from_channels_first(graph: Graph) -> bool:
    """Whether cuDNN would transpose more cells than the layers that prefer channels last touch.

    Those are the 1x1 convolutions, which are then plain products, and the depthwise ones.
    """
    balance = 0
    for node in graph.nodes:
        if isinstance(op := node.op, Convolutional):
            other = node.inputs[1] if isinstance(op, WeightGradient) else node.output
            sign = 1 if _is_for_cudnn(node) and not is_pointwise(op) else -1
            balance += sign * hint_of(node.inputs[0].size + other.size)
    return balance > 0


def put_channels_first(graph: Graph, updates: int) -> Graph:
    """In the convolutions that cuDNN takes, and in all that lies between them."""

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if not (isinstance(op := node.op, Convolutional) and _is_for_cudnn(node)):
            return None
        (a, b), rank = inputs, node.output.ndim
        image, weights = channels_second(range(rank)), (rank - 1, rank - 2, *range(rank - 2))
        second, result = (image, weights) if isinstance(op, WeightGradient) else (weights, image)
        y = Convolution(op, channels_first=True)(transpose(a, image), transpose(b, second))
        return transpose(y, inverse(result))

    return sink_transposes(rewrite(graph, rule), updates, otherwise=_through_pooling)


def _is_for_cudnn(node: Node) -> bool:
    assert isinstance(node.op, Convolutional)
    return suits_cudnn(node.op) and not is_depthwise(node) and node.output.dtype == FLOAT32


def _through_pooling(node: Node, inputs: Sequence[Value]) -> Value | None:
    """Move a transpose past the windows of a pooling, and past the reshapes around them."""
    if not (inputs and isinstance((x := inputs[0]).op, Transpose)):
        return None
    if isinstance(node.op, Reshape) and long_axes(node.output) == long_axes(x):
        shape = node.output.shape
        stored = iter(axis for axis, size in zip(x.op.axes, x.shape, strict=True) if size != 1)
        places = [next(stored) if size != 1 else -1 for size in shape]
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
