"""The memory behind a variable's data or gradient, as the user and as functions see it."""

from __future__ import annotations

import weakref

import numpy as np

from nnrt.base.arrays import Array, DType, Shape
from nnrt.graph.core import FLOAT32
from nnrt.nnabla.engine import templates
from nnrt.nnabla.engine.scheduler import backlog, flush
from nnrt.nnabla.engine.terms import Memory, Step, Term
from nnrt.nnabla.engine.traces import is_known
from nnrt.nnabla.errors import GraphError


class Buffer(Memory):
    """It starts as zeros. One that `is_transient` is computed only if something asks for it."""

    __slots__ = ("_filling", "is_cleared", "is_divided", "is_transient", "is_zeroing")

    def __init__(self, shape: Shape, is_transient: bool = False) -> None:
        super().__init__(shape)
        self.is_transient, self.is_cleared = is_transient, False
        self.is_divided = False  # whether other buffers lie over its array
        self.is_zeroing = False  # whether nothing has touched it since `fill(0)` was asked for
        self._filling: float | None = None  # which is newer than the array

    def part(self, cells: Array) -> Buffer:
        """For a part of its loan. To each buffer, the other is a user who holds a view."""
        buffer = Buffer(cells.shape)
        buffer.array, buffer._loan = cells, weakref.ref(cells)
        self.is_divided = buffer.is_divided = True
        return buffer

    @property
    def dtype(self) -> DType | None:
        """None until it holds anything."""
        if self.value:
            return self.value.dtype
        return None if self.array is None or self._filling is not None else self.array.dtype

    @property
    def is_zero(self) -> bool:
        """Whether it is known to be, without looking at any cell."""
        is_empty = self.array is None and self._filling is None
        return not self.value and (is_empty or self._filling == 0)

    def term(self, shape: Shape, dtype: DType = FLOAT32) -> Term:
        """What it holds now."""
        term = self.value
        if term is None:
            self._require_values()
            if self.is_state and self.array is None and self._filling is None:
                self.pinned()  # so that the first step has the structure of all others
            if self.array is None or self._filling is not None:
                term = Step(templates.filling(shape), [], [self._filling or 0]).result(0)
            else:
                if self.is_state and self.array.dtype != dtype and not self.is_lent:
                    self.writable(dtype, keeps_values=True)
                term = self.reader(dtype)
        return term if term.shape == shape and term.dtype is dtype else term.seen_as(shape, dtype)

    def assign(self, term: Term) -> None:
        self.value, self._filling = term, None
        self.is_cleared = self.is_zeroing = False
        if not self.is_transient or self.is_lent:
            backlog.add(self)

    def add(self, term: Term) -> None:
        if not self.is_zero:
            term = Step(templates.adding(term.shape), [self.term(term.shape), term]).result(0)
        self.assign(term)

    def fill(self, number: float) -> None:
        self.value, self._filling = None, number
        self.is_cleared = self.is_zeroing = False
        if self.is_divided:
            self.on_loan()
        elif self.is_lent:  # as in nnabla, the user's view keeps what it has
            self.on_host()
            self.abandon_array()
            self.is_state = False  # its address would be another in each step

    def zero(self) -> None:
        self.fill(0)
        self.is_zeroing = True

    def keep(self) -> None:
        """From now on it is computed with all other work."""
        self.is_transient = False
        if self.value and self.value.array is None:
            backlog.add(self)

    def clear(self) -> None:
        self.value = self._filling = None
        self.is_cleared = True

    def read(self) -> Array:
        """The values, for a caller that neither changes nor keeps them."""
        self._require_values()
        self._compute()
        if self.value:
            return self.value.on_host().reshape(self.shape)
        if self.array is None or self._filling is not None:
            return np.full(self.shape, self._filling or 0, FLOAT32)
        return self.on_host()

    def on_loan(self, dtype: DType | None = None, keeps_values: bool = True) -> Array:
        """The array, for the user to read and write for as long as they hold it."""
        if keeps_values and self.value:
            self._compute()
            self.settle()
        elif keeps_values:
            self._require_values()
        filling = 0 if self.array is None and self._filling is None else self._filling
        is_filled = keeps_values and filling is not None
        dtype = dtype or (FLOAT32 if self.array is None else self.array.dtype)
        array = self.writable(dtype, keeps_values and not is_filled)
        if is_filled:
            array[...] = filling
        self.value = self._filling = None
        self.is_cleared = self.is_zeroing = False
        return self.lend()

    def _compute(self) -> None:
        if self.value and not is_known(self.value):
            flush(self.value)

    def _require_values(self) -> None:
        if self.is_cleared:
            raise GraphError(
                "these values have been cleared, as clear_buffer=True asks. To keep them, set "
                "`persistent = True` on their variable"
            )
