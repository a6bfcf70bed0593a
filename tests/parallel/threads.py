"""A group whose members are threads, so that many splits can be checked without starting MPI."""

import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nnrt.graph.collectives import rows_in

_REDUCERS = {"sum": np.sum, "max": np.nanmax, "min": np.nanmin}  # MPI may lose a NaN too


class ThreadGroup:
    """It also fails if two members disagree on what the next call is."""

    def __init__(self, rank, size, lines):
        self.rank, self.size, self._lines = rank, size, lines
        self._sums, self.calls = [], []

    def _take(self, other, what):
        theirs, x = self._lines[other, self.rank].get(timeout=10)
        assert theirs == what
        return x

    def _from_all(self, what, x):
        self.calls.append((what[0], x.size))
        for other in range(self.size):
            self._lines[self.rank, other].put((what, x.copy()))
        return [self._take(other, what) for other in range(self.size)]

    def all_reduce(self, kind, x):
        return _REDUCERS[kind](self._from_all((kind, x.shape), x), axis=0).astype(x.dtype)

    def all_gather(self, x, rows):
        return np.concatenate(self._from_all(("gather", rows), x))

    def reduce_scatter(self, x, rows):
        total = sum(self._from_all(("scatter", rows), x))
        return np.split(total, np.cumsum(rows))[self.rank]

    def exchange(self, x, sends, receives):
        self.calls.append(("exchange", sum(rows for _, rows in sends) * x[0].size))
        for other, rows in sends:
            self._lines[self.rank, other].put((("rows", rows), x[:rows].copy()))
            x = x[rows:]
        parts = [self._take(other, ("rows", rows)) for other, rows in receives]
        return np.concatenate(parts or [np.zeros((rows_in(receives), *x.shape[1:]), x.dtype)])

    def begin_sum(self, x):
        self._sums.append(sum(self._from_all(("begin", x.shape), x)))
        return len(self._sums) - 1

    def finish_sum(self, ticket):
        return self._sums[ticket]


def groups(size):
    lines = {(a, b): queue.Queue() for a in range(size) for b in range(size)}
    return [ThreadGroup(rank, size, lines) for rank in range(size)]


def in_each(members, work):
    with ThreadPoolExecutor(len(members)) as pool:
        return list(pool.map(work, members))
