"""Values that never change, the steps that compute them, and the memory that holds them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from nnrt.base.arrays import Array, DType, Shape, aligned_zeros
from nnrt.base.stored import Stored
from nnrt.compiler.program import DeviceCopies
from nnrt.graph.core import FLOAT32
from nnrt.nnabla.engine.templates import Mask, Template, converting

# A result of a trace, as the number of its step and its own number in that step.
Place = tuple[int, int]
_serials = itertools.count()


class Term:
    """A tensor. It has an `array`, or else is result `number` of a `step`.

    If it has a `home`, the array is that memory's own, and is copied before it changes.
    """

    __slots__ = ("__weakref__", "array", "dtype", "home", "number", "origin", "shape", "step")

    def __init__(
        self, shape: Shape, dtype: DType, step: Step | None, number: int, array: Array | None = None
    ) -> None:
        self.shape, self.dtype, self.step, self.number, self.array = (
            shape,
            dtype,
            step,
            number,
            array,
        )
        self.home: Memory | None = None
        # If a trace computed it without being asked to: what that trace is to keep, and its step.
        self.origin: tuple[set[Place], int] | None = None

    @classmethod
    def of(cls, array: Array) -> Term:
        return cls(array.shape, array.dtype, None, 0, array)

    def seen_as(self, shape: Shape, dtype: DType) -> Term:
        if self.shape == shape and self.dtype == dtype:
            return self
        if self.array is not None and self.dtype != dtype:  # kernels take few types
            return Term.of(self.on_host().astype(dtype).reshape(shape))
        return Step(converting(self.shape, self.dtype, shape, dtype), [self]).result(0)

    def on_host(self) -> Array:
        """Of a term that has been computed."""
        assert self.array is not None
        if self.origin:
            self.origin[0].add((self.origin[1], self.number))
            self.origin = None
        if self.home and self.home.device:
            self.home.device.write_back()
        return self.array


class Step:
    """One use of a template. A backward pass may follow, to the inputs that are `wanted`."""

    __slots__ = (
        "__weakref__",
        "inputs",
        "kept",
        "origin",
        "scalars",
        "serial",
        "template",
        "wanted",
    )

    def __init__(
        self,
        template: Template,
        inputs: Sequence[Term],
        scalars: Sequence[float] = (),
        wanted: Mask = (),
    ) -> None:
        self.template, self.inputs, self.scalars, self.wanted = template, inputs, scalars, wanted
        self.serial = next(_serials)
        self.kept: dict[int, Array] = {}  # results that a trace has computed
        self.origin: tuple[set[Place], int] | None = None  # as for a term, once it has run

    def result(self, number: int) -> Term:
        value = self.template.values[number]
        return Term(value.shape, value.dtype, self, number)


class Memory:
    """Cells that may change. A `value` is newer than the `array`, and waits to be put there.

    State is what lasts from step to step, such as a parameter. Programs work on it in place.
    """

    __slots__ = (
        "__weakref__",
        "_converted",
        "_loan",
        "_reader",
        "array",
        "device",
        "is_listed",
        "is_newer",
        "is_state",
        "shape",
        "stored",
        "value",
        "version",
    )

    def __init__(self, shape: Shape) -> None:
        self.shape, self.version = shape, 0
        self.array: Array | None = None
        self.value: Term | None = None
        self.is_state = self.is_listed = False
        self.stored: Stored | None = None  # once a program holds the array's address
        self.device: DeviceCopies | None = None  # where a copy may be ahead of the array
        self.is_newer = False  # than that copy
        # Weak references: to the terms for the array as it is now, and to the user's view.
        self._reader: Callable[[], Term | None] = _nothing
        self._converted: Callable[[], Term | None] = _nothing
        self._loan: Callable[[], Array | None] = _nothing

    @property
    def is_lent(self) -> bool:
        """Whether the user has a view of the array, and so may read or write it at any time."""
        return self._loan() is not None

    def lend(self) -> Array:
        assert self.array is not None
        if (loan := self._loan()) is None:
            # NumPy ties a view to the array that owns the memory, unless a buffer is in between.
            loan = np.asarray(self.array.data)
            self._loan = weakref.ref(loan)
        return loan

    def reader(self, dtype: DType) -> Term:
        """The array as it is now."""
        array, term = self.array, self._converted()
        assert array is not None
        if array.dtype == dtype and not self.is_lent:
            if (term := self._reader()) is None:
                self.house(term := Term.of(array))
            return term
        if term is None or term.dtype != dtype or not _is_copy(term, self.on_host()):
            term = Term.of(self.on_host().astype(dtype))
            self._converted = weakref.ref(term)
        return term

    def house(self, term: Term) -> None:
        """Make `term` stand for the array."""
        assert self.array is not None
        term.array, term.home, self._reader = (
            self.array.reshape(term.shape),
            self,
            weakref.ref(term),
        )

    def on_host(self) -> Array:
        assert self.array is not None
        if self.device:
            self.device.write_back()
        return self.array

    def before_change(self) -> None:
        """Whatever still needs the present values gets a copy."""
        if term := self._reader():
            term.array, term.home = term.on_host().copy(), None
        self._reader = _nothing
        self.version += 1

    def writable(self, dtype: DType, keeps_values: bool) -> Array:
        """The array, of this type, for the host to change."""
        old = None if self.array is None else self.on_host()
        is_shared = self.stored or self.is_lent or keeps_values
        if old is None or old.dtype != dtype or not is_shared:
            self.abandon_array()
            if keeps_values and old is not None:
                self.array = old.astype(dtype)
            else:
                self.array = np.empty(self.shape, dtype)
        self.before_change()
        self.is_newer = True
        assert self.array is not None
        return self.array

    def abandon_array(self) -> None:
        """Terms and views that use it take it along."""
        if term := self._reader():
            term.home = None
        self._reader = self._loan = _nothing
        self.array = self.stored = self.device = None

    def settle(self) -> None:
        """Put the value, which has been computed, in the array."""
        if value := self.value:
            source = value.on_host()
            if value.home is not self:
                self.writable(value.dtype, False)[...] = source.reshape(self.shape)
            self.value = None

    def pinned(self) -> Stored:
        """The array, at an address that stays."""
        if not self.stored:
            array = aligned_zeros(self.shape)
            if self.array is not None:
                array[...] = self.array
            self.array, self.stored = array, Stored(array)
            if term := self._reader():
                self.house(term)
        return self.stored

    @property
    def can_be_pinned(self) -> bool:
        is_float = self.array is None or self.array.dtype == FLOAT32
        return self.is_state and is_float and not self.is_lent


def _is_copy(term: Term, array: Array) -> bool:
    assert term.array is not None
    return term.array.tobytes() == array.astype(term.dtype, copy=False).tobytes()


def _nothing() -> None:
    return None
