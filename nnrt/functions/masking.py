"""Functions that select cells by a mask. Most have an output shape that depends on the data."""

import math
from collections.abc import Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.functions.checks import axis_of, expect_shape, not_nan
from nnrt.functions.registry import Measure, function
from nnrt.graph.autodiff import stop_gradient
from nnrt.graph.core import INT32, Value
from nnrt.graph.elementwise import cast, equal, logical_not, where
from nnrt.graph.gathering import RowRanks, add_rows, argsort, per_row, take
from nnrt.graph.indices import Arange, checked, quotient, required
from nnrt.graph.reductions import total
from nnrt.graph.sizes import is_symbolic, larger, smaller
from nnrt.graph.views import broadcast, full, move_axis, narrow, pad, reshape, stack


@function("BoolFill")
def bool_fill(data: Value, mask: Value, *, value: float = 0.0) -> Value:
    """Put `value` where `mask`, stretched from the last axes, is not zero."""
    return where(equal(broadcast(mask, data.shape), 0), data, not_nan(value, "value"))


@function("BoolGather")
def bool_gather(input: Value, mask: Value, *, measure: Measure, declared: Sequence[Shape]) -> Value:
    """The rows where `mask`, which covers the leading axes, is not zero; each is flattened."""
    expect_shape(mask, input.shape[: mask.ndim], "a mask")
    rest = input.shape[mask.ndim :]
    rows = reshape(input, (mask.size, math.prod(rest)) if rest else (mask.size,))
    return take(rows, true_cells(_is_set(mask), measure, declared_size(declared, 0)))


@function("BoolScatter")
def bool_scatter(input: Value, mask: Value, output: Value | None = None) -> Value:
    """Spread the rows of `input` over the cells where `mask` is not zero, in `output` or zeros."""
    require(input.ndim >= 1, "expected an input with a row for each cell, found a single number")
    y = _spread(input, _is_set(mask), "the number of selected cells")
    if output is None:
        return y
    unset = reshape(equal(mask, 0), mask.shape + (1,) * (input.ndim - 1))
    return where(unset, expect_shape(output, y.shape, "an output"), y)


@function("NonZero", any_type=True)
def nonzero(x: Value, *, measure: Measure, declared: Sequence[Shape]) -> Value:
    """The coordinates of the cells that are not zero, with a row for each axis."""
    require(x.ndim >= 1, "expected an input with at least one axis, found a single number")
    cells = true_cells(_is_set(x), measure, declared_size(declared, 1))
    return cast(stack([coordinate(cells, x.shape, axis) for axis in range(x.ndim)]), x.dtype)


@function("Unique", any_type=True)
def unique(
    x: Value,
    *,
    flatten: bool = True,
    axis: int = 0,
    sorted: bool = True,
    with_index: bool = False,
    with_inverse: bool = False,
    with_counts: bool = False,
    measure: Measure,
    declared: Sequence[Shape],
) -> Value | Sequence[Value]:
    """The distinct cells or slices; flags add their first indices, the inverse and the counts."""
    x, axis = (_flat(x), 0) if flatten else (x, axis_of(x, axis))
    slices, length = move_axis(x, axis, 0), x.shape[axis]
    inverse = RowRanks()(reshape(slices, (length, math.prod(slices.shape[1:]))))
    order = argsort(inverse, 0)
    ranks = take(inverse, order)
    starts = ranks > narrow(pad(ranks, [(1, 0)], -1), 0, 0, length)
    first = take(order, true_cells(starts, measure, declared_size(declared, axis)))
    if not sorted:
        appearance = argsort(first, 0)
        first, inverse = take(first, appearance), take(argsort(appearance, 0), inverse)
    counts = add_rows(full((length,), 1, INT32), inverse, first.size)
    extras = ((first, with_index), (inverse, with_inverse), (counts, with_counts))
    y = stop_gradient(take(x, first, axis))
    return [y, *(cast(extra, x.dtype) for extra, wanted in extras if wanted)]


@function("PackPaddedSequence")
def pack_padded_sequence(
    padded_sequence: Value,
    lengths: Value,
    *,
    batch_first: bool = False,
    measure: Measure,
    declared: Sequence[Shape],
) -> Sequence[Value]:
    """The steps within `lengths`, step by step, and how many sequences are left at each step."""
    x = padded_sequence
    require(x.ndim >= 2, f"expected axes for the steps and the batch, found shape {x.shape}")
    x = move_axis(x, 1, 0) if batch_first else x
    steps, batch = x.shape[:2]
    lengths = _descending(expect_shape(lengths, (batch,), "lengths"), steps, "lengths")
    live = reshape(Arange(steps, INT32)(), (steps, 1)) < reshape(lengths, (1, batch))
    cells = true_cells(live, measure, declared_size(declared, 0))
    batch_sizes = _flat(total(cast(live, x.dtype), [1]))
    return take(reshape(x, (live.size, *x.shape[2:])), cells), batch_sizes


@function("PadPackedSequence")
def pad_packed_sequence(
    packed_sequence: Value,
    batch_sizes: Value,
    *,
    batch_first: bool = False,
    total_length: int = -1,
    measure: Measure,
    declared: Sequence[Shape],
) -> Sequence[Value]:
    """Undo `pack_padded_sequence`: the sequences, padded with zeros, and their lengths."""
    x, steps = packed_sequence, batch_sizes.size
    require(
        x.ndim >= 1 and batch_sizes.ndim == 1 and steps,
        f"expected rows and a list of batch sizes, found shapes {x.shape} and {batch_sizes.shape}",
    )
    sizes = _descending(batch_sizes, x.shape[0], "batch_sizes")
    guess = _plausible(declared_size(declared, 0 if batch_first else 1), x.shape[0])
    batch = measure(narrow(sizes, 0, 0, 1), guess)
    live = reshape(Arange(batch, INT32)(), (1, batch)) < reshape(sizes, (steps, 1))
    y = _spread(x, live, "the sum of batch_sizes")
    y = pad(y, [(0, larger(total_length - steps, 0))] + [(0, 0)] * x.ndim)
    return move_axis(y, 1, 0) if batch_first else y, _flat(total(cast(live, x.dtype), [0]))


def true_cells(mask: Value, measure: Measure, guess: int) -> Value:
    """The row-major positions of the true cells."""
    count = measure(_count(mask), _plausible(guess, mask.size))
    return narrow(_true_first(mask), 0, 0, count)


def coordinate(cells: Value, shape: Shape, axis: int) -> Value:
    """The index on `axis` of row-major positions."""
    step, count = math.prod(shape[axis + 1 :]), math.prod(shape)
    index = quotient(cells, step, count)
    if math.prod(shape[:axis]) == 1:
        return index
    return index - quotient(cells, step * shape[axis], count) * shape[axis]


def declared_size(declared: Sequence[Shape], axis: int) -> int:
    """The size that the file gives `axis` of the first output, or 0."""
    return declared[0][axis] if declared and axis < len(declared[0]) else 0


def _plausible(guess: int, most: int) -> int:
    return smaller(guess, most) if is_symbolic(guess) or guess > 0 else most


def _flat(x: Value) -> Value:
    return reshape(x, (x.size,))


def _is_set(x: Value) -> Value:
    return logical_not(equal(x, 0))


def _count(mask: Value) -> Value:
    return total(cast(_flat(mask), INT32), [0])


def _true_first(mask: Value) -> Value:
    return argsort(logical_not(_flat(mask)), 0)


def _spread(rows: Value, mask: Value, noun: str) -> Value:
    """Zeros with the first of `rows` at the true cells. `noun` names their count in a refusal."""
    usable = smaller(rows.shape[0], mask.size)
    used = Arange(usable, INT32)() < checked(_count(mask), rows.shape[0] + 1, noun=noun)
    chosen = where(per_row(used, rows), narrow(rows, 0, 0, usable), 0)
    y = add_rows(chosen, narrow(_true_first(mask), 0, 0, usable), mask.size)
    return reshape(y, mask.shape + rows.shape[1:])


def _descending(numbers: Value, most: int, name: str) -> Value:
    counts = checked(numbers, most + 1, noun=f"each of {name}")
    following = narrow(pad(counts, [(0, 1)]), 0, 1, counts.size + 1)
    return required(counts, following <= counts, f"each of {name} must be at least the next")
