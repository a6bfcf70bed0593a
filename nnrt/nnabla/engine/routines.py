"""Running a template on NumPy, for traces that are not worth compiling.

The primitives' own NumPy forms are written to be read. A few are slow, and have other forms here.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError
from nnrt.graph.autodiff import CustomGradient
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolutional, Convolve, WeightGradient
from nnrt.graph.core import FLOAT32, Graph, Node, Primitive, Value, scalar_of
from nnrt.graph.elementwise import RULES, Elementwise
from nnrt.graph.reductions import Reduce
from nnrt.graph.views import Reshape
from nnrt.graph.windows import OverlapAdd, Windows, counts, kernel_shape, padding

Form = Callable[..., Array]
_LARGE = 2**11  # cells, from which the time of a form counts for more than its number of calls
_MOST_COPIED = 2**18  # cells of the windows that a convolution takes at a time
_FEW_TERMS = 32


class Routine:
    """A graph's nodes as calls, with nothing left to look up."""

    def __init__(self, graph: Graph, numbers: Sequence[int]) -> None:
        """`numbers` name the outputs."""
        slots = {x: n for n, x in enumerate(graph.inputs)}
        self._constants, self._calls = list[Array](), list[tuple[Form | None, list[int], Node]]()
        for node in (node for node in graph.nodes if not node.inputs):
            slots[node.output] = len(slots)
            self._constants += node.op.run([])
        count = len(slots)
        for node in (node for node in graph.nodes if node.inputs):
            if isinstance(node.op, CustomGradient) or _changes_nothing(node):
                slots[node.output] = slots[node.inputs[0]]
                continue
            self._calls.append((_form(node), [slots[x] for x in node.inputs], node))
            slots.update({y: n for n, y in enumerate(node.outputs, count)})
            count += len(node.outputs)
        self._results = [(n, slots[y]) for n, y in zip(numbers, graph.outputs, strict=True)]

    def run(self, inputs: Sequence[Array]) -> dict[int, Array]:
        arrays = [*inputs, *self._constants]
        try:
            for form, slots, node in self._calls:
                if form:
                    arrays.append(form(*[arrays[n] for n in slots]))
                else:
                    arrays += node.op.run([arrays[n] for n in slots])
        except NnrtError as error:
            raise error.within(node.origin) from None
        return {number: arrays[slot] for number, slot in self._results}


def _changes_nothing(node: Node) -> bool:
    return isinstance(node.op, Reshape) and node.output.shape == node.inputs[0].shape


def _form(node: Node) -> Form | None:
    """None for an operation that must be run as such."""
    op, (y, *_) = node.op, node.outputs
    if not (isinstance(op, Primitive) and y.shape and y.size):  # NumPy gives scalars for no axes
        return None
    if isinstance(op, Elementwise) and op.name != "cast":
        return _elementwise(op.name, y, node.inputs)
    if isinstance(op, Convolutional) and op.groups == 1:
        kinds = {Convolve: _convolved, WeightGradient: _weight_gradient}
        return functools.partial(kinds.get(type(op), _input_gradient), op)
    if isinstance(op, Reduce) and node.inputs[0].size >= _LARGE:
        return _reduction(op, node.inputs[0])
    if isinstance(op, Contract) and y.dtype == FLOAT32 and not op.batch:
        return _matrix_product(op)
    return op.evaluate


def _elementwise(name: str, y: Value, inputs: Sequence[Value]) -> Form:
    if y.dtype.itemsize == 4 and y.size >= _LARGE and name == "where":
        return _selected
    if name in ("maximum", "minimum"):
        first, second = (scalar_of(x) for x in inputs)
        if second is not None and not math.isnan(second):
            return np.fmax if name == "maximum" else np.fmin
        if first is not None and not math.isnan(first):
            return np.maximum if name == "maximum" else np.minimum
    return RULES[name].evaluate


def _selected(condition: Array, if_true: Array, if_false: Array) -> Array:
    """With no branch for the processor to mispredict."""
    first, second = (np.asarray(x).view(np.int32) for x in (if_true, if_false))
    if second.ndim == 0 and second == 0:
        return np.asarray(first * condition).view(if_true.dtype)
    return np.asarray((first ^ second) * condition ^ second).view(if_true.dtype)


def _matrix_product(op: Contract) -> Form:
    if not len(op.left) == len(op.right) == len(op.result) == 2:
        return op.evaluate
    turns = op.left[0] in op.summed, op.right[1] in op.summed, op.result[0] in op.right

    def product(a: Array, b: Array) -> Array:
        a, b = a.T if turns[0] else a, b.T if turns[1] else b
        return b.T @ a.T if turns[2] else a @ b

    return product


def _reduction(op: Reduce, x: Value) -> Form:
    """NumPy is slow over short axes, such as a window's, so those are taken a slice at a time."""
    lengths = [x.shape[axis] for axis in op.axes]
    if math.prod(lengths) > _FEW_TERMS or x.dtype.kind == "b":
        return op.evaluate
    combine = {"sum": np.add, "max": np.maximum, "min": np.minimum}[op.kind]
    places = (dict(zip(op.axes, place, strict=True)) for place in np.ndindex(*lengths))
    slices = [
        tuple(slice(at[n], at[n] + 1) if n in at else slice(None) for n in range(x.ndim))
        for at in places
    ]
    return lambda cells: functools.reduce(combine, (cells[index] for index in slices))


def _in_blocks(op: Convolutional, images: int, channels: int) -> list[slice]:
    cells = math.prod(counts(op.slides)) * math.prod(kernel_shape(op.slides)) * channels
    length = max(1, _MOST_COPIED // cells)
    return [slice(start, start + length) for start in range(0, images, length)]


def _windows(op: Convolutional, x: Array) -> Array:
    """A row for each window."""
    widths = padding(op.slides)
    if any(map(any, widths)):
        shape = [
            before + size + after for size, (before, after) in zip(x.shape, widths, strict=True)
        ]
        inside = tuple(slice(n, n + size) for size, (n, _) in zip(x.shape, widths, strict=True))
        (padded := np.zeros(shape, x.dtype))[inside] = x
        x = padded
    cells = Windows(tuple(slide.padded() for slide in op.slides)).evaluate(np.ascontiguousarray(x))
    rows = len(x) * math.prod(counts(op.slides))
    if x.shape[-1] < 4:  # copying is quicker along the picture than along so few channels
        rank = 1 + len(op.slides)
        return cells.transpose([*range(rank, cells.ndim), *range(rank)]).reshape(-1, rows).T
    return cells.reshape(rows, -1)


def _convolved(op: Convolutional, x: Array, w: Array) -> Array:
    y = np.empty((len(x), *counts(op.slides), w.shape[-1]), x.dtype)
    matrix = w.reshape(-1, w.shape[-1])
    for block in _in_blocks(op, len(x), x.shape[-1]):
        np.matmul(_windows(op, x[block]), matrix, y[block].reshape(-1, w.shape[-1]))
    return y


def _weight_gradient(op: Convolutional, x: Array, dy: Array) -> Array:
    blocks = _in_blocks(op, len(x), x.shape[-1])
    total = sum(_windows(op, x[n]).T @ dy[n].reshape(-1, dy.shape[-1]) for n in blocks)
    return np.reshape(total, (*kernel_shape(op.slides), x.shape[-1], dy.shape[-1]))


def _input_gradient(op: Convolutional, dy: Array, w: Array) -> Array:
    slides, channels = op.slides, w.shape[-2]
    if all(s.stride == 1 and s.before < s.reach for s in slides):  # a convolution again
        turned = [
            s._replace(size=s.count, before=s.reach - 1 - s.before, count=s.size) for s in slides
        ]
        flipped = np.flip(w, tuple(range(len(slides)))).swapaxes(-1, -2)
        return _convolved(Convolve(tuple(turned), 1), dy, flipped)
    spread, matrix = OverlapAdd(tuple(s.padded() for s in slides)), w.reshape(-1, w.shape[-1]).T
    parts = [
        spread.evaluate(
            (dy[n].reshape(-1, len(matrix)) @ matrix).reshape(*dy[n].shape[:-1], *w.shape[:-1])
        )
        for n in _in_blocks(op, len(dy), channels)
    ]
    return np.concatenate(parts)[:, *(slice(s.before, s.before + s.size) for s in slides)]
