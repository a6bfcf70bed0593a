"""Products and convolutions of quantized tensors, as exact products of integers.

With steps a and b, and zeros y and z, the sum of (a - y)(b - z) is
sum(ab) - y sum(b - z) - z sum(a). The second sum is known ahead, and z is usually 0.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nnrt.backends.cpu.dots import INT8, Dot
from nnrt.base.arrays import DType, round_up
from nnrt.compiler.levels import LevelFinder, Levels, shifted
from nnrt.compiler.passes.bounds import OfInput, WholeNumbers
from nnrt.compiler.passes.exact_products import LONGEST_SUM
from nnrt.compiler.passes.folding import known_values
from nnrt.compiler.passes.products import ConvolutionAxes, aligned
from nnrt.compiler.passes.recompute import FREE
from nnrt.compiler.passes.rewriting import rewrite
from nnrt.graph.contraction import Contract, Labels
from nnrt.graph.convolution import Convolve
from nnrt.graph.core import FLOAT32, INT32, Graph, Node, Value
from nnrt.graph.elementwise import Elementwise, cast
from nnrt.graph.reductions import Reduce, total
from nnrt.graph.sizes import is_symbolic
from nnrt.graph.spans import span
from nnrt.graph.views import Place, Reshape, pad, reshape
from nnrt.graph.windows import Windows, padding

_KEEPING_FINITE = {
    *("add", "subtract", "multiply", "negative", "maximum", "minimum", "where", "cast"),
    *("floor", "rint", "sigmoid", "tanh", "erf"),
}


class _Product(NamedTuple):
    """`b` is the weights. Once `extra` rows follow their last summed axis, it is as long as a's."""

    op: Contract
    a: Levels
    b: Levels
    extra: int = 0


def use_integers(
    graph: Graph, fixed: Collection[Value], of_input: OfInput, dot: Dot, watches: bool
) -> Graph:
    """Integers hold no NaN. If it `watches`, it may add an output that is NaN if one was lost."""
    matcher = _Matcher(graph, fixed, of_input, dot)
    products = {
        node: found for node in graph.nodes if (found := matcher.product(node, node.inputs))
    }
    if not products:
        return graph
    # ONNX's integer operators, which come in float64, give a NaN no meaning.
    roots = [found.a.root for node, found in products.items() if node.output.dtype == FLOAT32]
    doubtful = _doubtful(graph, roots, matcher.known) if watches else ()
    graph = _with_narrow_roots(graph, [found.a for found in products.values()], dot.left, doubtful)
    matcher = _Matcher(graph, fixed, of_input, dot)

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if found := matcher.product(node, inputs):
            y = _multiplied(found, dot.left, node.output.dtype, matcher.finder.numbers)
            return reshape(y, node.output.shape)
        return None

    return rewrite(graph, rule)


def _with_narrow_roots(
    graph: Graph, activations: Sequence[Levels], dtype: DType, doubtful: Collection[Value]
) -> Graph:
    """Other readers, such as a residual sum, take the integers too, so no floats are stored."""
    shifts = {x.root: x.shift_for(dtype) for x in activations if x.root.dtype == FLOAT32}

    sums: list[Value] = []

    def rule(node: Node, inputs: Sequence[Value]) -> Value | None:
        if len(node.outputs) > 1 or (shift := shifts.get(node.output)) is None:
            return None
        (root,) = node.copy(inputs)
        if node.output in doubtful:
            sums.append(reshape(total(root, range(root.ndim)), ()))
        steps = cast(shifted(shift, dtype, root), FLOAT32)
        return steps - shift if shift else steps

    graph = rewrite(graph, rule)
    return type(graph)(graph.inputs, [*graph.outputs, sum(sums[1:], sums[0])]) if sums else graph


def _doubtful(graph: Graph, roots: Collection[Value], known: Collection[Value]) -> set[Value]:
    """The roots that may be NaN although the weights and all earlier roots are finite."""
    finite, found = {*known, *roots}, set[Value]()
    for node in graph.nodes:
        op, inputs = node.op, node.inputs
        if isinstance(op, Elementwise):
            is_safe = op.name in _KEEPING_FINITE or (op.name == "divide" and inputs[1] in known)
        else:
            is_safe = isinstance(op, (*FREE, Place, Reduce, Contract, Convolve))
        if is_safe and all(x in finite or x.dtype.kind != "f" for x in inputs):
            finite.update(node.outputs)
        else:
            found.update(node.outputs)
    return found.intersection(roots)


class _Matcher:
    def __init__(self, graph: Graph, fixed: Collection[Value], of_input: OfInput, dot: Dot) -> None:
        self.known, self._group = known_values(graph, fixed), dot.group
        self.finder = LevelFinder(WholeNumbers(of_input, self.known))

    def product(self, node: Node, inputs: Sequence[Value]) -> _Product | None:
        op = node.op
        if not isinstance(op, Contract | Convolve) or node.output in self.known:
            return None
        (x, w), is_known = inputs, [value in self.known for value in node.inputs]
        if isinstance(op, Contract) and is_known[0]:
            op, x, w = Contract(op.right, op.left, op.result), w, x
        elif not is_known[1]:
            return None
        if not (a := self.finder.of(x)) or not (b := self.finder.of(w)):
            return None
        found = _Product(op, a, b) if isinstance(op, Contract) else self._windowed(op, a, b)
        return found if found and _is_exact(found) else None

    def _windowed(self, op: Convolve, x: Levels, w: Levels) -> _Product | None:
        """The padding stands for zero, and fills the channels up to what one step takes."""
        channels, outputs = x.shape[-1], w.shape[-1] // op.groups
        extra = round_up(channels, self._group) - channels if op.groups == 1 else 0
        margins = list(zip(x.shape, [*padding(op.slides)[:-1], (0, extra)], strict=True))
        shape = tuple(before + size + after for size, (before, after) in margins)
        a = x.placed(shape, tuple(span(before, size) for size, (before, _) in margins))
        windows = Windows(tuple(slide.padded() for slide in op.slides))
        a = a and a.through(windows, shape := windows.shape(shape))
        a = a and a.through(
            Reshape(shape := (*shape[:-1], op.groups, shape[-1] // op.groups)), shape
        )
        b = w.through(Reshape(shape := (*w.shape[:-1], op.groups, outputs)), shape)
        axes = ConvolutionAxes(len(op.slides), op.groups)
        whole = Contract(axes.windows, axes.weights, axes.result)
        return _Product(whole, a, b, extra) if a and b else None


def _is_exact(product: _Product) -> bool:
    """Whether zeros and scales can leave the sum, and int32 holds it."""
    op, a, b, _ = product
    depth = math.prod(a.shape[op.left.index(label)] for label in op.summed)
    return (
        not is_symbolic(depth)
        and 0 < depth <= LONGEST_SUM
        and a.is_even_along(map(op.left.index, op.summed))
        and b.is_even_along(map(op.right.index, op.summed))
    )


def _multiplied(product: _Product, left: DType, dtype: DType, numbers: WholeNumbers) -> Value:
    op, a, b, extra = product
    a_steps, b_steps = a.steps(left), b.steps(INT8)
    b_steps = pad(b_steps, [(0, extra * (label == op.summed[-1])) for label in op.right])

    def on_result(x: Value, labels: Labels) -> Value:
        """`x` has size 1 on the summed axes."""
        if x.size == 1:
            return reshape(x, ())
        x = aligned(x, labels, op.result + op.summed)
        return reshape(x, x.shape[: len(op.result)])

    def zero(levels: Levels, dtype: DType) -> Value | None:
        shift = levels.shift_for(dtype)
        is_nothing = numbers.bounds(levels.zero) == (-shift, -shift)
        return None if is_nothing else shifted(shift, INT32, levels.zero)

    def summed(x: Value, labels: Labels) -> Value:
        return on_result(total(x, map(labels.index, op.summed)), labels)

    y, weights = op(a_steps, b_steps), cast(b_steps, INT32)
    if (b_zero := zero(b, INT8)) is not None:
        y -= summed(cast(a_steps, INT32), op.left) * on_result(b_zero, op.right)
        weights -= reshape(b_zero, ()) if b_zero.size == 1 else b_zero
    if (a_zero := zero(a, left)) is not None:
        y -= summed(weights, op.right) * on_result(a_zero, op.left)
    pairs = (a.scale, op.left), (b.scale, op.right)
    scales = [on_result(scale, labels) for scale, labels in pairs if scale is not None]
    return cast(y, dtype) * math.prod(scales[1:], start=scales[0]) if scales else cast(y, dtype)
