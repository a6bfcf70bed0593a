"""Resampling one axis by a table that is known when the graph is built."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.graph.core import INT32, Value, constant
from nnrt.graph.elementwise import where
from nnrt.graph.gathering import gather
from nnrt.graph.views import Place, Region, broadcast, crop, reshape, whole

# A table that splits into this many regular runs is read through slices, which fuse.
_MAX_RUNS = 16


class Taps(NamedTuple):
    """Output `i` is the sum over `t` of `weights[t, i] * x[cells[t, i]]`."""

    cells: Array
    weights: Array


def along(table: Array, x: Value, axis: int) -> Value:
    """A table with one entry for each cell of `axis`, ready to combine with `x`."""
    dtype = {"f": x.dtype, "b": table.dtype}.get(table.dtype.kind, INT32)
    return constant(table.reshape([-1 if i == axis else 1 for i in range(x.ndim)]), dtype)


def repeated(x: Value, axis: int, count: int) -> Value:
    """Each cell of `axis`, `count` times over."""
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    if count == 1:
        return x
    copies = broadcast(reshape(x, (*before, 1, *after)), (*before, count, *after))
    return reshape(copies, (*before[:-1], before[-1] * count, *after))


def resample(x: Value, axis: int, taps: Taps) -> Value:
    """A cell whose weight is 0 is not read, so its NaN or infinity does not spread."""
    used = taps.weights.any(axis=1)
    cells, weights = taps.cells[used], taps.weights[used]
    size, count = x.shape[axis], cells.shape[1]
    copies = max(1, count // size)
    if (weights == 1).all() and np.array_equal(cells, [np.arange(size * copies) // copies]):
        return repeated(x, axis, copies)

    runs = _runs(cells)
    if runs is None:
        return _blend([gather(x, along(row, x, axis), axis) for row in cells], weights, axis)
    parts = []
    for run in runs:
        outputs = slice(run.start, run.stop, run.step)
        terms = [_strided(x, axis, row[outputs]) for row in cells]
        parts.append(_blend(terms, weights[:, outputs], axis))
    if len(parts) == 1:
        return parts[0]
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return Place(shape, tuple(_region(x, axis, run) for run in runs))(*parts)


def _region(x: Value, axis: int, indices: range) -> Region:
    return (*whole(x.shape[:axis]), indices, *whole(x.shape[axis + 1 :]))


def _strided(x: Value, axis: int, cells: Array) -> Value:
    """The evenly spaced `cells` of `axis`."""
    first, last = int(cells[0]), int(cells[-1])
    step = (last - first) // max(1, len(cells) - 1) or 1
    part = crop(x, _region(x, axis, range(first, last + step, step)))
    return broadcast(part, (*x.shape[:axis], len(cells), *x.shape[axis + 1 :]))


def _blend(terms: list[Value], weights: Array, axis: int) -> Value:
    products = []
    for term, row in zip(terms, weights, strict=True):
        if (row == 1).all():
            products.append(term)
        elif row.any():
            product = term * (float(row[0]) if np.ptp(row) == 0 else along(row, term, axis))
            products.append(
                product if row.all() else where(along(row != 0, term, axis), product, 0)
            )
    return functools.reduce(operator.add, products)


def _runs(cells: Array) -> list[range] | None:
    """The fewest runs of outputs in which every tap's cells are evenly spaced, if they are few."""
    best = None
    for period in range(1, min(cells.shape[1], _MAX_RUNS) + 1):
        limit = _MAX_RUNS if best is None else len(best) - 1
        if period <= limit:
            best = _runs_with_period(cells, period, limit) or best
    return best


def _runs_with_period(cells: Array, period: int, limit: int) -> list[range] | None:
    runs: list[range] = []
    for phase in range(period):
        outputs = range(phase, cells.shape[1], period)
        steps = np.diff(cells[:, phase::period])
        while outputs:
            if len(runs) == limit:
                return None
            changed = (steps != steps[:, :1]).any(axis=0)
            length = 1 + int(changed.argmax()) if changed.any() else len(outputs)
            runs.append(outputs[:length])
            outputs, steps = outputs[length:], steps[:, length:]
    return runs
