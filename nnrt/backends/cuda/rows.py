"""Joining the kernels that work on the same rows, as the parts of a softmax do.

A row is all the cells that one reduction combines. No thread needs another row's values, so a
block can take its rows through every phase.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnrt.backends.cuda.free_sizes import is_free, typical
from nnrt.backends.cuda.printing import BLOCK, WARP, stored_slots
from nnrt.base.arrays import Shape, ceil_div
from nnrt.compiler.addressing import may_overlap, unaliased
from nnrt.compiler.kernels import Access, Expression, Launch, MapKernel
from nnrt.compiler.memory import View, row_major
from nnrt.graph.core import Origin
from nnrt.graph.reductions import Reducer
from nnrt.graph.sizes import hint_of
from nnrt.graph.views import permuted

_SECTOR = 8  # neighbouring floats that one memory transaction brings
_BUSY = 2**17  # threads that fill a large device
_FEW_TERMS, _MANY_TERMS = 4, 32  # for one thread
MOST_TERMS = 4096  # or a float32 sum loses accuracy
_FREE_TERMS = 64  # a row of a free length is shared as if it had at least so many
_MOST_PHASES = 12


class Sharing(NamedTuple):
    """`lanes` threads in each of `parts` blocks share a row."""

    lanes: int
    parts: int = 1

    @classmethod
    def of(cls, rows: int, terms: int, along_rows: bool) -> "Sharing":
        """`along_rows` says that a row's cells are neighbours in memory."""
        rows, terms = typical(rows), max(typical(terms), _FREE_TERMS if is_free(terms) else 0)
        if along_rows:
            lanes, most = min(WARP, _power_of_two(ceil_div(terms, _FEW_TERMS))), BLOCK
        else:
            lanes, most = 1, BLOCK // min(_SECTOR, _power_of_two(rows)) if terms >= WARP else 1
        while lanes < most and terms > lanes * _FEW_TERMS:
            if rows * lanes >= _BUSY and not (along_rows and terms > lanes * _MANY_TERMS // 2):
                break
            lanes *= 2
        is_idle = terms > lanes * _MANY_TERMS and rows * lanes < _BUSY // 2
        if not is_idle and terms <= lanes * MOST_TERMS:
            return cls(lanes)
        if not along_rows:
            lanes = BLOCK // min(WARP, _power_of_two(rows))
        parts = min(ceil_div(_BUSY, rows * lanes), terms // (2 * _FEW_TERMS * lanes), 16 * lanes)
        return cls(lanes, max(parts, ceil_div(terms, lanes * MOST_TERMS)))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class Phase(NamedTuple):
    """`body` for each cell, and then `epilogue` for each row."""

    body: Expression = Expression()
    reductions: tuple[tuple[Reducer, int], ...] = ()
    epilogue: Expression = Expression()

    def mapped(self, change: Callable[[Access], Access]) -> "Phase":
        return self._replace(body=self.body.mapped(change), epilogue=self.epilogue.mapped(change))


@dataclass(frozen=True, eq=False)
class Rows:
    """Every view has the shape `kept + reduced`, and no two reach the same cells in one order."""

    kept: Shape
    reduced: Shape
    along_rows: bool
    phases: Sequence[Phase] = ()
    views: Sequence[View] = ()
    origins: Sequence[Origin | None] = ()
    # The loops of the first reduction, and which of them each axis here is.
    loops: Shape = ()
    order: Sequence[int] = ()

    @classmethod
    def of(cls, launch: Launch) -> "Rows":
        """For a kernel with reductions. Neighbouring threads will read neighbouring cells."""
        kernel = launch.kernel
        assert isinstance(kernel, MapKernel)
        shape, (order, along_rows) = kernel.shape, _memory_order(kernel)
        kept = [axis for axis in order if axis not in kernel.axes]
        reduced = [axis for axis in order if axis in kernel.axes]
        order = kept + reduced
        empty = cls(
            permuted(shape, kept), permuted(shape, reduced), along_rows, loops=shape, order=order
        )
        views = [view.stretched(shape).transposed(order) for view in launch.views]
        phase = Phase(kernel.body, kernel.reductions, kernel.epilogue)
        return empty._with([phase], views, launch.origins)

    @property
    def shape(self) -> Shape:
        return self.kept + self.reduced

    @property
    def sharing(self) -> Sharing:
        return Sharing.of(math.prod(self.kept), math.prod(self.reduced), self.along_rows)

    @property
    def written(self) -> set[int]:
        return stored_slots(*(x for phase in self.phases for x in (phase.body, phase.epilogue)))

    @property
    def passes(self) -> list[list[Phase]]:
        """Phases share one walk along the row until a body needs what an epilogue gives."""
        passes: list[list[Phase]] = [[]]
        for phase in self.phases:
            awaited = stored_slots(*(earlier.epilogue for earlier in passes[-1]))
            if any(access.slot in awaited for access in phase.body.loads()):
                passes.append([])
            passes[-1].append(phase)
        return passes

    def followed_by(self, step: "Launch | Rows") -> "Rows | None":
        """None unless `step` walks the cells that it shares with these rows in the same way."""
        if isinstance(step, Rows):
            fits = step.along_rows == self.along_rows
            fits &= math.prod(step.kept) == math.prod(self.kept)
            fits &= math.prod(step.reduced) == math.prod(self.reduced)
            phases, views = step.phases, [x.reshaped(self.shape) for x in step.views if fits]
        else:
            phases, views = self._restated(step)
        joined = self.extended(phases, views, step.origins) if views else None
        if joined is None or (self.sharing.parts > 1 and len(joined.passes) > 1):
            return None
        return joined

    def extended(
        self,
        phases: Sequence[Phase],
        views: Sequence[View | None],
        origins: Sequence[Origin | None],
    ) -> "Rows | None":
        """With more `phases`, whose slots are `views`, if no thread then needs another's cell."""
        found = [view for view in views if view]
        stores = (store for p in phases for x in (p.body, p.epilogue) for store in x.stores)
        if len(found) < len(views) or any(store.accumulate for store in stores):
            return None
        joined = self._with(phases, found, origins)
        changed = [joined.views[slot] for slot in joined.written]
        crosses = any(a is not b and may_overlap(a, b) for a in changed for b in joined.views)
        return None if crosses or len(joined.phases) > _MOST_PHASES else joined

    def _restated(self, launch: Launch) -> tuple[list[Phase], list[View | None]]:
        """An elementwise kernel, as work on each cell or on each row."""
        kernel, rows = launch.kernel, self.order[: len(self.kept)]
        if not isinstance(kernel, MapKernel):
            return [], []
        per_row = tuple(size if axis in rows else 1 for axis, size in enumerate(self.loops))
        for shape, phase in (
            (self.loops, Phase(kernel.body)),
            (per_row, Phase(epilogue=kernel.body)),
        ):
            if math.prod(shape) == math.prod(kernel.shape):
                views = (view.reshaped(shape) for view in launch.views)
                return [phase], [
                    x and x.stretched(self.loops).transposed(self.order) for x in views
                ]
        return [], []

    def _with(
        self, phases: Sequence[Phase], views: Sequence[View], origins: Sequence[Origin | None]
    ) -> "Rows":
        slots = {view: slot for slot, view in enumerate(self.views)}

        def moved(access: Access) -> Access:
            view = unaliased(views[access.slot]).stretched(self.shape)
            return Access(slots.setdefault(view, len(slots)), view.strides, access.dtype)

        phases = [*self.phases, *(phase.mapped(moved) for phase in phases)]
        return replace(self, phases=phases, views=list(slots), origins=[*self.origins, *origins])


def _distance(step: int) -> tuple[float, bool]:
    """An axis that does not move counts as the outermost."""
    return (math.inf if step == 0 else abs(hint_of(step))), is_free(step)


def _memory_order(kernel: MapKernel) -> tuple[list[int], bool]:
    """The axes as the largest load has them in memory, and whether the last one is reduced."""
    shape = kernel.shape

    def cells(strides: Shape) -> int:
        return math.prod(typical(n) for n, step in zip(shape, strides, strict=True) if step != 0)

    loads = (access.strides for access in kernel.body.loads())
    strides = max(loads, key=cells, default=row_major(shape))
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    axes.sort(key=lambda axis: _distance(strides[axis]), reverse=True)
    along_rows = axes[-1] in kernel.axes
    if along_rows:  # rows that read the same cells then share a block, and so its cache
        axes.sort(key=lambda axis: strides[axis] == 0)
    return axes, along_rows
