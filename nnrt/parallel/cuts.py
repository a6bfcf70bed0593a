"""The ways to compute a part of a primitive's result from parts of its inputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnrt.base.arrays import Array, ceil_div
from nnrt.graph.contraction import Contract
from nnrt.graph.convolution import Convolve, InputGradient, WeightGradient
from nnrt.graph.core import INT32, Constant, Node, Primitive, Value, constant
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.elementwise import Elementwise
from nnrt.graph.gathering import ArgSort, Gather, ScatterAdd
from nnrt.graph.indices import Checked, Required
from nnrt.graph.reductions import Reduce, Reducer
from nnrt.graph.views import (
    Broadcast,
    Place,
    Reshape,
    Slice,
    Transpose,
    broadcast,
    crop,
    full,
    narrow,
    pad,
    reshape,
    whole,
)
from nnrt.graph.windows import OverlapAdd, Slide, Windows

T = TypeVar("T")
Sliding = Convolve | InputGradient | WeightGradient | Windows | OverlapAdd


class Need(NamedTuple):
    """The indices of an input's `axis` that a span of a cut reads."""

    axis: int
    span: Callable[[range], range] = lambda span: span


class Cut(NamedTuple):
    """A way to share out an index of `length`.

    It is the result's `axis` or, with None, one that `reducer` takes out of the result.
    """

    axis: int | None
    length: int
    needs: Sequence[Need | None]  # None: the whole input
    # (a span, the parts that it needs) -> its result. An empty part is None.
    build: Callable[[range, Sequence[Any]], Value]
    reducer: Reducer = "sum"


def cuts(node: Node) -> Iterator[Cut]:
    """For a sliding window, those of the spatial axes come first."""
    match op := node.op:
        case Elementwise() | Checked() | Required():
            yield from _side_by_side(node)
        case Cumulative() | ArgSort():
            yield from _side_by_side(node, op.axis)
        case Gather() | ScatterAdd():
            yield from _side_by_side(node, op.axis)
            yield from _by_table(node, op)
        case Reduce(kind, axes):
            yield from _side_by_side(node, *axes)
            for axis in axes:
                yield Cut(None, node.inputs[0].shape[axis], [Need(axis)], _same(node), kind)
        case Contract():
            for label, length in op.sizes(*(x.shape for x in node.inputs)).items():
                sides = (op.left, op.right)
                needs = [Need(side.index(label)) if label in side else None for side in sides]
                kept = op.result.index(label) if label in op.result else None
                yield Cut(kept, length, needs, _same(node))
        case Convolve() | InputGradient() | WeightGradient() | Windows() | OverlapAdd():
            yield from (_spatial(node, op, index) for index in range(len(op.slides)))
            if isinstance(op, WeightGradient):
                yield Cut(None, node.inputs[0].shape[0], [Need(0), Need(0)], _same(node))
            else:
                yield Cut(0, node.output.shape[0], [Need(0), None][: len(node.inputs)], _same(node))
        case Reshape():
            yield from _reshaped(node.inputs[0], node.output)
        case Transpose() | Broadcast() | Slice() | Place():
            yield from (_rearranged(node, axis) for axis in range(node.output.ndim))


def with_item(items: Sequence[T], index: int, item: T) -> tuple[T, ...]:
    return (*items[:index], item, *items[index + 1 :])


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def moved(indices: range, by: int) -> range:
    return range(indices.start + by, indices.stop + by, indices.step)


def fitted(x: Value, axis: int, held: range, wanted: range) -> Value:
    """The `wanted` indices of `axis`, of which `x` has the `held` ones. The others are zeros."""
    both = overlap(held, wanted)
    widths = (both.start - wanted.start, wanted.stop - both.stop)
    kept = narrow(x, axis, both.start - held.start, both.stop - held.start)
    return pad(kept, with_item([(0, 0)] * x.ndim, axis, widths))


def _same(node: Node) -> Callable[[range, Sequence[Value]], Value]:
    return lambda span, parts: Node(node.op, parts).output


def _unless_stretched(x: Value, axis: int) -> Need | None:
    return Need(axis) if x.shape and x.shape[axis] > 1 else None


def _side_by_side(node: Node, *entangled: int) -> Iterator[Cut]:
    for axis, length in enumerate(node.output.shape):
        if axis not in entangled:
            yield Cut(axis, length, [_unless_stretched(x, axis) for x in node.inputs], _same(node))


def _filled(y: Value, axis: int, span: range, fill: float = 0) -> Value:
    return full(with_item(y.shape, axis, len(span)), fill, y.dtype)


def _rearranged(node: Node, axis: int) -> Cut:
    y, cut = node.output, partial(Cut, axis, node.output.shape[axis])
    match op := node.op:
        case Transpose(axes):
            return cut([Need(axes[axis])], _same(node))
        case Broadcast():
            return cut(
                [_unless_stretched(node.inputs[0], axis)],
                lambda span, parts: broadcast(parts[0], with_item(y.shape, axis, len(span))),
            )
        case Slice(region):

            def read(span: range) -> range:
                ends = region[axis][span[0]], region[axis][span[-1]]
                return range(min(ends), max(ends) + 1)

            def sliced(span: range, parts: Sequence[Value]) -> Value:
                indices = moved(region[axis][span.start : span.stop], -read(span).start)
                return crop(parts[0], with_item(region, axis, indices))

            return cut([Need(axis, read)], sliced)

    assert isinstance(op, Place)

    def placed(span: range, parts: Sequence[Value | None]) -> Value:
        shape, regions = with_item(y.shape, axis, len(span)), []
        for region in op.regions:
            if inside := _positions_within(region[axis], span):
                indices = moved(region[axis][inside.start : inside.stop], -span.start)
                regions.append(with_item(region, axis, indices))
        present = [part for part in parts if part is not None]
        if regions == [whole(shape)]:
            return present[0]
        if not regions:
            return _filled(y, axis, span, op.fill)
        return Place(shape, tuple(regions), op.fill)(*present)

    return cut([Need(axis, partial(_positions_within, r[axis])) for r in op.regions], placed)


def _positions_within(indices: range, span: range) -> range:
    """The positions in `indices` of those that lie in `span`."""
    if indices.step < 0:
        backward = _positions_within(indices[::-1], span)
        return range(len(indices) - backward.stop, len(indices) - backward.start)
    start, stop = (ceil_div(end - indices.start, indices.step) for end in (span.start, span.stop))
    return overlap(range(start, stop), range(len(indices)))


def _reshaped(x: Value, y: Value) -> Iterator[Cut]:
    """An axis can be followed to the one that has as many cells in front of it."""
    sources = {math.prod(x.shape[:axis]): axis for axis, size in enumerate(x.shape) if size > 1}
    for axis, size in enumerate(y.shape):
        if size > 1 and (source := sources.get(math.prod(y.shape[:axis]))) is not None:
            yield _regrouped(x, source, y, axis)


def _regrouped(x: Value, source: int, y: Value, axis: int) -> Cut:
    old_step, new_step = math.prod(x.shape[source + 1 :]), math.prod(y.shape[axis + 1 :])

    def read(span: range) -> range:
        return range(span.start * new_step // old_step, ceil_div(span.stop * new_step, old_step))

    def build(span: range, parts: Sequence[Value]) -> Value:
        (part,), rows, shape = parts, read(span), with_item(y.shape, axis, len(span))
        if part.size > math.prod(shape):
            cells = reshape(part, (math.prod(y.shape[:axis]), len(rows) * old_step))
            first = span.start * new_step - rows.start * old_step
            part = narrow(cells, 1, first, first + len(span) * new_step)
        return reshape(part, shape)

    return Cut(axis, y.shape[axis], [Need(source, read)], build)


def _reached(slide: Slide, windows: range) -> range:
    """The cells that `windows` span, padding included."""
    first, last = (index * slide.stride - slide.before for index in (windows[0], windows[-1]))
    return range(first, last + slide.reach)


def _cells_read(slide: Slide, windows: range) -> range:
    return overlap(_reached(slide, windows), range(slide.size))


def _windows_touching(slide: Slide, cells: range) -> range:
    start = ceil_div(cells.start + slide.before - slide.reach + 1, slide.stride)
    stop = ceil_div(cells.stop + slide.before, slide.stride)
    return overlap(range(start, stop), range(slide.count))


def _spatial(node: Node, op: Sliding, index: int) -> Cut:
    """A tile keeps the image's padding where it has the image's edge, and has a halo elsewhere."""
    slide, axis, y = op.slides[index], 1 + index, node.output

    def over(cells: range, windows: range) -> Primitive:
        before = cells.start - _reached(slide, windows).start
        local = slide._replace(size=len(cells), before=before, count=len(windows))
        return replace(op, slides=with_item(op.slides, index, local))

    def slid(windows: range, parts: Sequence[Value]) -> Value:
        if cells := _cells_read(slide, windows):
            return over(cells, windows)(*parts)
        is_summed = isinstance(op, WeightGradient)
        return full(y.shape, 0, y.dtype) if is_summed else _filled(y, axis, windows)

    def spread(span: range, parts: Sequence[Value]) -> Value:
        if not (windows := _windows_touching(slide, span)):
            return _filled(y, axis, span)
        cells = _reached(slide, windows)
        if isinstance(op, InputGradient):  # it drops its padding itself
            cells = range(max(cells.start, span.start), span.stop)
        return fitted(over(cells, windows)(*parts), axis, cells, span)

    halo, count = Need(axis, partial(_cells_read, slide)), len(node.inputs)
    if isinstance(op, WeightGradient):
        return Cut(None, slide.count, [halo, Need(axis)], slid)
    if isinstance(op, Convolve | Windows):
        return Cut(axis, slide.count, [halo, None][:count], slid)
    touching = Need(axis, partial(_windows_touching, slide))
    return Cut(axis, slide.size, [touching, None][:count], spread)


def _by_table(node: Node, op: Gather | ScatterAdd) -> Iterator[Cut]:
    """Resampling reads at indices that are known when the graph is built."""
    indices, axis, y = node.inputs[1], op.axis, node.output
    if not isinstance(indices.op, Constant) or indices.size != indices.shape[axis]:
        return
    table = indices.op.evaluate().ravel()

    def as_indices(part: Array) -> Value:
        return constant(part.reshape(with_item(indices.shape, axis, len(part))), INT32)

    def read(span: range) -> range:
        if isinstance(op, Gather):
            cells = table[span.start : span.stop]
        else:
            (cells,) = np.nonzero((span.start <= table) & (table < span.stop))
        return range(int(cells.min()), int(cells.max()) + 1) if len(cells) else range(0)

    def build(span: range, parts: Sequence[Value]) -> Value:
        if not (cells := read(span)):
            return _filled(y, axis, span)
        if isinstance(op, Gather):
            return op(parts[0], as_indices(table[span.start : span.stop] - cells.start))
        places, spare = table[cells.start : cells.stop] - span.start, len(span)
        places = np.where((places >= 0) & (places < spare), places, spare)
        return narrow(ScatterAdd(axis, spare + 1)(parts[0], as_indices(places)), axis, 0, spare)

    yield Cut(axis, y.shape[axis], [Need(axis, read), None], build)
