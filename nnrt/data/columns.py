"""One variable of a dataset: numbers from the CSV itself, or samples that must be decoded."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np

from nnrt.base.arrays import Array, DType, Shape, as_type
from nnrt.base.errors import NnrtError, require
from nnrt.data import boxes
from nnrt.data.arrays import same_but_for_ones
from nnrt.data.recipe import Recipe
from nnrt.data.storage import Budget, Spool

_MOST_PENDING = 3  # batches
_MOST_THREADS = 8
# Decoding a smaller sample is mostly Python, so a second thread would only wait for the first.
_WORTH_THREADS = 2**14


class Column(Protocol):
    divisor: int  # what the stored values of the first row are divided by
    sample_shape: Shape  # of the first row

    def read(self, rows: Array, shape: Shape) -> Array:
        """A new array of these rows, each of `shape`."""

    def prefetch(self, rows: Array, shape: Shape) -> None:
        """Get ready for that `read`."""


class NumberColumn:
    divisor = 1

    def __init__(self, label: str, values: Spool, width: int, is_wide: bool = False) -> None:
        self._dtype = np.dtype("f8" if is_wide else "f4")
        self._label, self._values, self._width = label, values, width
        self.sample_shape: Shape = (width,)

    def read(self, rows: Array, shape: Shape) -> Array:
        require(
            self._width == math.prod(shape),
            f"{self._label}: the network expects shape {shape}, found {self._width} column(s)",
        )
        return self._values.records(rows, self._width, self._dtype).reshape(-1, *shape)

    def prefetch(self, rows: Array, shape: Shape) -> None:
        """Numbers need no decoding."""


class ArrayColumn:
    """Rows that keep their own shape, which the executor checks, as its free axes may differ."""

    divisor = 1

    def __init__(self, values: Array) -> None:
        self._values = values
        self.sample_shape: Shape = values.shape[1:]

    def read(self, rows: Array, shape: Shape) -> Array:
        return np.take(self._values, rows, axis=0)

    def prefetch(self, rows: Array, shape: Shape) -> None:
        """The array is in memory."""


class RenumberedColumn:
    """Class `n` of `source` becomes class `numbers[n]`. A negative label stays as it is."""

    def __init__(self, source: Column, numbers: Sequence[int], place: Callable[[int], str]) -> None:
        self.source, self._numbers, self._place = source, np.array(numbers, np.float32), place
        self.divisor, self.sample_shape = source.divisor, source.sample_shape

    def read(self, rows: Array, shape: Shape) -> Array:
        return self._renumbered(self.source.read(rows, shape), rows)

    def _renumbered(self, values: Array, rows: Array) -> Array:
        labels = values if self.divisor == 1 else (values * self.divisor).round()
        valid = (labels == labels.round()) & (labels < len(self._numbers))
        if not valid.all():
            position = np.unravel_index(np.argmin(valid), valid.shape)
            raise NnrtError(
                f"{self._place(int(rows[position[0]]))}: the header names {len(self._numbers)} "
                f"classes, and none of them is {labels[position]:g}"
            )
        renumbered = self._numbers[labels.clip(0).astype(np.intp)] / np.float32(self.divisor)
        return np.where(labels < 0, values, renumbered)

    def prefetch(self, rows: Array, shape: Shape) -> None:
        self.source.prefetch(rows, shape)


class RenumberedBoxes(RenumberedColumn):
    """Only the first number of a box is its class."""

    def read(self, rows: Array, shape: Shape) -> Array:
        values = self.source.read(rows, shape).reshape(len(rows), -1, boxes.WIDTH)
        values[..., 0] = self._renumbered(values[..., 0], rows)
        return values.reshape(len(rows), *shape)


class Sample(NamedTuple):
    values: Array  # as stored, which takes the least room
    divisor: int = 1
    recipe: Recipe | None = None  # applied after the division
    channel_last: bool = False

    @property
    def form(self) -> tuple[object, ...]:
        return self.values.shape, self.values.dtype, *self[1:]

    def scaled(self, values: Array, out: Array | None = None) -> Array:
        """Its own values, or those of many samples of its form, as the network gets them."""
        if out is not None and out.dtype != np.float32:
            is_scaled = self.divisor != 1 or self.recipe
            out[...] = as_type(self.scaled(values) if is_scaled else values, out.dtype, "a sample")
            return out
        with np.errstate(over="ignore"):
            out = np.asarray(np.divide(values, np.float32(self.divisor), out=out, dtype=np.float32))
        if self.recipe:
            out[...] = self.recipe.applied(out, self.channel_last)
        return out


class DecodedColumn:
    """Keeps as many of the first rows as the budget allows, and decodes the others each time.

    Every pass reads each row once, so no other choice of rows would be found more often.
    """

    def __init__(
        self,
        count: int,
        decode: Callable[[int], Sample],
        label: Callable[[int], str],
        budget: Budget,
        wide: DType | None = None,
    ) -> None:
        self._dtype = np.dtype(np.float32) if wide is None else wide
        self._decode, self._label = decode, label
        self._first = first = decode(0)
        self.divisor, self.sample_shape = first.divisor, first.values.shape
        slots = min(count, max(0, budget.left) // max(1, first.values.nbytes))
        budget.left -= slots * first.values.nbytes
        self._kept = np.empty((slots, *first.values.shape), first.values.dtype)
        self._is_kept = np.zeros(count, bool)
        self._pending: dict[tuple[bytes, Shape], tuple[Array, list[Future[None]]]] = {}
        self._threads = 1
        if first.values.size >= _WORTH_THREADS:
            self._threads = min(_MOST_THREADS, os.cpu_count() or 1)
        self._pool = ThreadPoolExecutor(self._threads, "nnrt-decode")
        self._lock = threading.Lock()

    def read(self, rows: Array, shape: Shape) -> Array:
        with self._lock:
            started = self._pending.pop((rows.tobytes(), shape), None)
        if started is None:
            batch = np.empty((len(rows), *shape), self._dtype)
            self._fill(batch, rows)
            return batch
        batch, parts = started
        for part in parts:
            part.result()
        return batch

    def prefetch(self, rows: Array, shape: Shape) -> None:
        key = rows.tobytes(), shape
        with self._lock:
            if key in self._pending or self._is_kept[rows].all():
                return
            if len(self._pending) == _MOST_PENDING:
                for part in self._pending.pop(next(iter(self._pending)))[1]:
                    part.cancel()
            batch = np.empty((len(rows), *shape), self._dtype)
            shares = (np.array_split(array, self._threads) for array in (batch, rows.copy()))
            parts = [self._pool.submit(self._fill, *share) for share in zip(*shares, strict=True)]
            self._pending[key] = batch, parts

    def _fill(self, batch: Array, rows: Array) -> None:
        shape, usual = batch.shape[1:], self._first.form
        usual_fits = fits(self.sample_shape, shape)
        kept = self._is_kept[rows] & usual_fits
        for position in np.flatnonzero(~kept).tolist():
            row = int(rows[position])
            values = (sample := self._decode(row)).values
            is_usual = usual_fits and sample.form == usual
            if not (is_usual or fits(values.shape, shape)):
                raise NnrtError(
                    f"{self._label(row)}: the network expects shape {shape}, found {values.shape}"
                )
            if is_usual and row < len(self._kept):
                self._kept[row] = values
                self._is_kept[row] = kept[position] = True
            else:
                batch[position] = sample.scaled(values).reshape(shape)
        if kept.all() and len(rows):
            self._first.scaled(self._kept[rows], batch.reshape(len(rows), *self._kept.shape[1:]))
        elif kept.any():
            batch[kept] = self._first.scaled(self._kept[rows[kept]]).reshape(-1, *shape)


def fits(found: Shape, expected: Shape) -> bool:
    """A flat list of values suits any shape of its size. A 56x14 picture is not a 28x28 one."""
    flat = min(sum(size > 1 for size in shape) for shape in (found, expected)) <= 1
    return same_but_for_ones(found, expected) or (flat and math.prod(found) == math.prod(expected))
