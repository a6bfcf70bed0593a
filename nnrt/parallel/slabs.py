"""Arrays of which each process holds a slice, and which none ever holds whole."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nnrt.base.arrays import Array, Shape, aligned_zeros
from nnrt.graph.collectives import Group
from nnrt.graph.views import Region, as_index, whole
from nnrt.parallel.cuts import moved, overlap, with_item
from nnrt.parallel.partition import even_spans

_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Slab:
    """How an array of `shape` is divided. It passes through a process in blocks of rows."""

    shape: Shape
    axis: int
    group: Group

    @property
    def index(self) -> tuple[slice, ...]:
        """Of this process's slice."""
        return as_index(self._regions()[self.group.rank])

    @property
    def held_shape(self) -> Shape:
        return tuple(map(len, self._regions()[self.group.rank]))

    def kept_from(self, next_rows: Callable[[Shape], Array]) -> Array:
        """This process's slice of an array that `next_rows` gives in order."""
        held, (own, *rest) = aligned_zeros(self.held_shape), self._regions()[self.group.rank]
        for rows in self._blocks():
            block = next_rows((len(rows), *self.shape[1:]))
            if both := overlap(rows, own):
                place = as_index((moved(both, -own.start),))
                held[place] = block[as_index((moved(both, -rows.start), *rest))]
        return held

    def gathered(self, held: Array) -> Iterator[Array]:
        """Gives the leader each block in turn. The others must iterate too, and get none."""
        rank, regions = self.group.rank, self._regions()
        own = regions[rank][0]
        for rows in self._blocks():
            parts = {
                other: (moved(both, -rows.start), *rest)
                for other, (span, *rest) in enumerate(regions)
                if (both := overlap(rows, span))
            }
            piece = held[:0]
            if rank in parts:
                piece = held[as_index((moved(overlap(rows, own), -own.start),))]
            if rank:
                if piece.size:
                    self.group.exchange(piece.ravel(), ((0, piece.size),), ())
                continue
            sizes = {other: math.prod(map(len, part)) for other, part in parts.items()}
            incoming = tuple(item for item in sizes.items() if item[0])
            cells = np.concatenate([piece.ravel(), self.group.exchange(held.ravel(), (), incoming)])
            block = np.empty((len(rows), *self.shape[1:]), held.dtype)
            for other, part in parts.items():
                first, cells = np.split(cells, [sizes[other]])
                block[as_index(part)] = first.reshape(tuple(map(len, part)))
            yield block

    def _regions(self) -> list[Region]:
        spans = even_spans(self.shape[self.axis], self.group.size)
        return [with_item(whole(self.shape), self.axis, span) for span in spans]

    def _blocks(self) -> list[range]:
        """A vector is one row."""
        count, row = self.shape[0], math.prod(self.shape[1:])
        step = max(1, _CELLS_AT_ONCE // row) if self.shape[1:] else count
        return [range(count)[start : start + step] for start in range(0, count, step)]
