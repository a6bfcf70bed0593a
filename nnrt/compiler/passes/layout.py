"""Choosing layouts for the whole graph.

Convolution and pooling work with channels last, so their functions transpose on the way in and
out. Moving each transpose past the nodes after it makes the pairs meet and cancel.
"""

from collections.abc import Sequence

from nnrt.compiler.passes.rewriting import Rule, merge_repeats, rewrite
from nnrt.compiler.passes.simplify import merged_reshape, merged_transpose, merged_view
from nnrt.graph.core import Graph, Node, Value
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.reductions import Reduce, reduce
from nnrt.graph.sizes import hint_of
from nnrt.graph.views import Place, Reshape, Slice, Transpose, crop, inverse, permuted, whole

Axes = tuple[int, ...]

_DEEPEST_PULL = 32


def sink_transposes(
    graph: Graph, updates: int = 0, only_unopposed: bool = False, otherwise: Rule | None = None
) -> Graph:
    """The last `updates` outputs replace stored arrays, so their arithmetic keeps its layout.

    Once layouts are chosen, the transposes that remain are where two meet. `only_unopposed` leaves
    those, or a second run would turn everything back. `otherwise` moves them past more nodes.
    """
    pinned = set(graph.outputs[len(graph.outputs) - updates :])
    for node in reversed(graph.nodes):
        if isinstance(node.op, Elementwise) and node.output in pinned:
            pinned.update(value for value in node.inputs if value.shape == node.output.shape)
    pulled: dict[tuple[Value, Axes], Value] = {}

    def pull(x: Value, axes: Axes, depth: int = 0) -> Value:
        """Transpose `x`, by computing it in the new order if it is elementwise."""
        if not x.shape:
            return x
        if (x, axes) not in pulled:
            moved = merged_transpose(x, axes)
            reordered = isinstance(moved.op, Transpose)
            if reordered and isinstance(x.op, Elementwise) and depth < _DEEPEST_PULL:
                moved = x.op(*(pull(value, axes, depth + 1) for value in x.node.inputs))
            pulled[x, axes] = moved
        return pulled[x, axes]

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        op = node.op
        if otherwise and (replacement := otherwise(node, inputs)) is not None:
            return replacement
        if isinstance(op, Transpose) and (source := _undone(inputs[0], op.axes)) is not None:
            return merged_reshape(source, node.output.shape)
        if isinstance(op, Transpose | Reshape):
            return merged_view(node, inputs[0])
        if not isinstance(op, (Elementwise, Reduce, Slice, Place)):
            return None
        if isinstance(op, Place) and op.regions == (whole(op.shape),):
            return None  # `contiguous`
        if isinstance(op, Place) and only_unopposed and node.output.dtype.kind in "iu":
            return None  # an integer product needs its channels side by side
        axes = _dominant_order(inputs, only_unopposed)
        if axes is None or (isinstance(op, Elementwise) and node.output in pinned):
            return None
        back = inverse(axes)
        sources = [pull(value, back) for value in inputs]
        match op:
            case Reduce(kind, reduced):
                result = reduce(kind, sources[0], permuted(axes, reduced))
            case Slice(region):
                result = crop(sources[0], permuted(region, back))
            case Place(shape, regions, fill):
                moved = tuple(permuted(region, back) for region in regions)
                result = Place(permuted(shape, back), moved, fill)(*sources)
            case _:
                result = op(*sources)
        return merged_transpose(result, axes)

    return merge_repeats(rewrite(graph, rule))


def _undone(x: Value, axes: Axes) -> Value | None:
    """If `x` is a flattened image with its channels moved first, and `axes` moves them back."""
    if not isinstance(x.op, Reshape) or not isinstance((image := x.node.inputs[0]).op, Transpose):
        return None
    rank = image.ndim
    is_pair = image.op.axes == (0, rank - 1, *range(1, rank - 1)) and axes == (
        0,
        *range(2, x.ndim),
        1,
    )
    return image.node.inputs[0] if is_pair and x.shape[:2] == image.shape[:2] else None


def _dominant_order(inputs: Sequence[Value], unanimous: bool) -> Axes | None:
    """The transpose of the first of the largest inputs that has one."""
    if not any(isinstance(x.op, Transpose) for x in inputs):
        return None
    largest = max((value.size for value in inputs), key=hint_of)
    orders = [
        x.op.axes if isinstance(x.op, Transpose) else None for x in inputs if x.size == largest
    ]
    return None if unanimous and len(set(orders)) > 1 else next(filter(None, orders), None)
