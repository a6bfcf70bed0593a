"""C for the primitives that are no loop nest. A routine that refuses its data returns 1."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nnrt.compiler.memory import View
from nnrt.compiler.printer import register_type
from nnrt.exchange.c.text import Body, scaled, summed
from nnrt.graph.core import Operation
from nnrt.graph.cumulative import Cumulative
from nnrt.graph.fourier import Fourier
from nnrt.graph.gathering import ArgSort, Gather, ScatterAdd
from nnrt.graph.indices import Checked, Required
from nnrt.graph.linear_algebra import Cholesky, Determinant, Inverse
from nnrt.graph.suppression import Survivors

Cell = Callable[..., str]  # the indices along the inner axes -> that element, as an lvalue


@contextmanager
def _each(body: Body, views: Sequence[View], inner: Sequence[int] = ()) -> Iterator[list[Cell]]:
    """Loops over all axes but `inner`. The views have one rank, and stretch where they must."""
    outer = [axis for axis in range(len(views[0].shape)) if axis not in inner]
    shape = tuple(max(view.shape[axis] for view in views) for axis in outer)
    strides = [tuple(view.strides[i] * (view.shape[i] > 1) for i in outer) for view in views]

    def cell(slot: int, view: View, offset: str) -> Cell:
        steps = [view.strides[axis] for axis in inner]
        return lambda *at: f"p{slot}[{summed(offset, *map(scaled, at, steps))}]"

    with body.nest("i", shape, strides) as offsets:
        yield list(map(cell, range(len(views)), views, offsets))


def _checked(body: Body, op: Checked, views: Sequence[View]) -> None:
    lowest = {"refuse": "-1", "wrap": f"{-op.limit - 1}", "skip": "-INFINITY"}[op.negative]
    wide = "float" if views[0].buffer.dtype == "float32" and op.limit < 2**24 else "double"
    index = f"index < 0 ? index + {op.limit} : index" if op.negative == "wrap" else "index"
    with _each(body, views) as (x, y):
        body.add(
            f"{wide} number = ({wide}){x()};",
            f"if (!(number > {lowest} && number < {op.limit})) return 1;",
            f"int index = {'number <= -1 ? -1 : ' if op.negative == 'skip' else ''}(int)number;",
            f"{y()} = {index};",
        )


def _required(body: Body, op: Required, views: Sequence[View]) -> None:
    with _each(body, views) as (x, valid, y):
        body.add(f"if (!{valid()}) return 1;", f"{y()} = {x()};")


def _index(body: Body, cell: str, length: int) -> None:
    # Indices from data have been checked already. This only keeps a fault inside the table.
    body.add(f"ptrdiff_t at = {cell};", f"at = at < 0 ? 0 : at < {length} ? at : {length - 1};")


def _gather(body: Body, op: Gather, views: Sequence[View]) -> None:
    with _each(body, views, [op.axis]) as (x, indices, y), body.loop("k", views[2].shape[op.axis]):
        _index(body, indices("k"), views[0].shape[op.axis])
        body.add(f"{y('k')} = {x('at')};")


def _scatter_add(body: Body, op: ScatterAdd, views: Sequence[View]) -> None:
    with _each(body, views, [op.axis]) as (x, indices, y):
        with body.loop("k", op.length):
            body.add(f"{y('k')} = 0;")
        with body.loop("k", views[0].shape[op.axis]):
            _index(body, indices("k"), op.length)
            body.add(f"{y('at')} += {x('k')};")


def _cumulative(body: Body, op: Cumulative, views: Sequence[View]) -> None:
    length = views[0].shape[op.axis]
    wide = "double" if views[0].buffer.dtype.kind == "f" else "unsigned long long"
    start, sign = (0, "+") if op.kind == "sum" else (1, "*")
    at = f"({length - 1} - k)" if op.reverse else "k"
    with _each(body, views, [op.axis]) as (x, y):
        body.add(f"{wide} total = {start};")
        with body.loop("k", length):
            kind = register_type(views[1].buffer.dtype)
            body.add(f"total {sign}= {x(at)};", f"{y(at)} = ({kind})total;")


def _argsort(body: Body, op: ArgSort, views: Sequence[View]) -> None:
    """Heapsort, which needs no memory. The index breaks ties, and NaNs go last."""
    length, is_float = views[0].shape[op.axis], views[0].buffer.dtype.kind == "f"
    with _each(body, views, [op.axis]) as (x, order):

        def before(i: str, j: str) -> str:
            a, b = x(i), x(j)
            nan = f"isnan({b}) ? !isnan({a}) || {i} < {j} : " if is_float else ""
            return f"({nan}{a} < {b} || ({a} == {b} && {i} < {j}))"

        with body.loop("k", length):
            body.add(f"{order('k')} = (int)k;")
        with body.block(f"for (ptrdiff_t top = {length // 2}, end = {length}; end > 1;)"):
            body.add(f"ptrdiff_t hole = top ? --top : --end, moved = {order('hole')};")
            body.add(f"if (hole == end) {order('end')} = {order('0')};", "hole = top;")
            with body.block("for (ptrdiff_t child; (child = 2 * hole + 1) < end; hole = child)"):
                body.add(
                    f"ptrdiff_t last = {order('child')};",
                    f"ptrdiff_t next = child + 1 < end ? {order('(child + 1)')} : last;",
                    f"if {before('last', 'next')} child++, last = next;",
                    f"if {before('last', 'moved')} break;",
                    f"{order('hole')} = (int)last;",
                )
            body.add(f"{order('hole')} = (int)moved;")


def _fourier(body: Body, op: Fourier, views: Sequence[View]) -> None:
    """The plain sum along one axis, with each frequency's phase turned a step at a time."""
    rank, kind = len(views[0].shape), register_type(views[1].buffer.dtype)
    length = views[0].shape[-2]
    angle = (2 if op.inverse else -2) * math.pi / length
    with _each(body, views, [rank - 2, rank - 1]) as (x, y), body.loop("k", length):
        body.add(
            f"double step_c = cos({angle!r} * k), step_s = sin({angle!r} * k);",
            "double c = 1, s = 0, real = 0, imaginary = 0;",
        )
        with body.loop("n", length):
            body.add(
                f"double a = {x('n', '0')}, b = {x('n', '1')}, next = c * step_c - s * step_s;",
                "real += a * c - b * s;",
                "imaginary += a * s + b * c;",
                "s = s * step_c + c * step_s;",
                "c = next;",
            )
        body.add(f"{y('k', '0')} = ({kind})real;", f"{y('k', '1')} = ({kind})imaginary;")


def _eliminate(body: Body, op: Determinant | Inverse, views: Sequence[View]) -> None:
    """Gauss-Jordan with row pivots; for an inverse, on the matrix beside the identity."""
    x, y = views
    size, kind, inverts = x.shape[1], register_type(y.buffer.dtype), isinstance(op, Inverse)
    logarithm = isinstance(op, Determinant) and op.logarithm
    width = 2 * size if inverts else size
    if not inverts:
        y = View(y.buffer, (*y.shape, 1, 1), (*y.strides, 0, 0))
    body.scratch("m", "float64", size, width)
    with _each(body, [x, y], [1, 2]) as (given, result):
        body.add(f"double total = {0 if logarithm else 1};")
        with body.loop("r", size), body.loop("c", width):
            body.add(f"m[r][c] = c < {size} ? {given('r', 'c')} : c - {size} == r;")
        with body.loop("k", size):
            body.add("ptrdiff_t best = k;")
            with body.loop("r", size, "k + 1"):
                body.add("if (fabs(m[r][k]) > fabs(m[best][k])) best = r;")
            body.add("double pivot = m[best][k];")
            if inverts:
                body.add("if (pivot == 0) total = NAN;")
            elif logarithm:
                body.add("total += log(fabs(pivot));")
            else:
                body.add("total *= best == k ? pivot : -pivot;")
            body.add("if (pivot == 0) break;")
            with body.loop("c", width):
                body.add("double cell = m[best][c];", "m[best][c] = m[k][c];")
                body.add("m[k][c] = cell / pivot;")
            with body.loop("r", size, 0 if inverts else "k + 1"):
                body.add("if (r == k) continue;", "double factor = m[r][k];")
                with body.loop("c", width):
                    body.add("m[r][c] -= factor * m[k][c];")
        if inverts:
            with body.loop("r", size), body.loop("c", size):
                body.add(f"{result('r', 'c')} = ({kind})(total * m[r][{size} + c]);")
        else:
            body.add(f"{result()} = ({kind})total;")


def _cholesky(body: Body, op: Cholesky, views: Sequence[View]) -> None:
    size, kind = views[0].shape[1], register_type(views[1].buffer.dtype)
    body.scratch("m", "float64", size, size)
    with _each(body, views, [1, 2]) as (x, y):
        body.add("bool positive = true;")
        with body.loop("r", size), body.loop("c", "r + 1"):
            body.add(f"double rest = {x('r', 'c')};")
            with body.loop("k", "c"):
                body.add("rest -= m[r][k] * m[c][k];")
            body.add("if (r == c && !(rest > 0)) positive = false;")
            body.add("m[r][c] = r == c ? sqrt(rest) : rest / m[c][c];")
        with body.loop("r", size), body.loop("c", size):
            body.add(f"{y('r', 'c')} = !positive ? NAN : c <= r ? ({kind})m[r][c] : 0;")


def _survivors(body: Body, op: Survivors, views: Sequence[View]) -> None:
    """Takes the best box that is still waiting, and marks those that it hides."""
    kind, count = register_type(views[0].buffer.dtype), views[2].shape[2]
    body.scratch("waiting", "bool", count)
    body.scratch("hidden", "bool", count)

    def corner(slot: int, box: str, side: int) -> str:
        return f"p{slot}[{summed(*map(scaled, ('n', box, str(side)), views[slot].strides))}]"

    def area(box: str) -> str:
        return " * ".join(f"({corner(1, box, i)} - {corner(0, box, i)})" for i in range(2))

    def cell(slot: int, box: str) -> str:
        return f"p{slot}[{summed(*map(scaled, ('n', 'c', box), views[slot].strides))}]"

    with body.loop("n", views[2].shape[0]), body.loop("c", views[2].shape[1]):
        with body.loop("k", count):
            body.add(f"waiting[k] = {cell(3, 'k')};", f"hidden[k] = {cell(4, 'k')} = false;")
        with body.block(f"for (ptrdiff_t kept = 0; kept != {min(op.limit, count)};)"):
            body.add("ptrdiff_t best = -1;")
            with body.loop("k", count):
                better = f"{cell(2, 'k')} > {cell(2, 'best')}"
                body.add(f"if (waiting[k] && (best < 0 || {better})) best = k;")
            body.add("if (best < 0) break;", "waiting[best] = false;")
            body.add(f"{cell(4, 'best')} = !hidden[best];", "kept += !hidden[best];")
            with body.loop("k", count):
                body.add("if (!waiting[k]) continue;", f"{kind} shared = 1;")
                for side in range(2):
                    low, high = ([corner(i, box, side) for box in ("best", "k")] for i in range(2))
                    overlap = f"({kind})(fmin({', '.join(high)}) - fmax({', '.join(low)}))"
                    body.add(f"shared *= ({kind})fmax(0, {overlap});")
                body.add(f"{kind} joint = {area('best')} + {area('k')} - shared;")
                with body.block(f"if (shared / joint > ({kind}){op.threshold!r})"):
                    body.add("waiting[k] = false;" if op.greedy else "hidden[k] = true;")


ROUTINES: dict[type[Operation], Callable[[Body, Any, Sequence[View]], None]] = {
    Checked: _checked,
    Required: _required,
    Gather: _gather,
    ScatterAdd: _scatter_add,
    Cumulative: _cumulative,
    ArgSort: _argsort,
    Fourier: _fourier,
    Determinant: _eliminate,
    Inverse: _eliminate,
    Cholesky: _cholesky,
    Survivors: _survivors,
}
