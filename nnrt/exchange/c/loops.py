"""Fused kernels as C loops."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from nnrt.base.arrays import DType, Shape
from nnrt.compiler import printer
from nnrt.compiler.kernels import Access, Expression, MapKernel
from nnrt.exchange.c.text import Body, scaled, summed
from nnrt.graph.reductions import Reducer, neutral
from nnrt.graph.views import permuted

_WIDEST_TILE = 32
_LANES = 4  # of the narrowest vector unit


def write_kernel(body: Body, kernel: MapKernel) -> None:
    if kernel.reductions:
        _write_reduction(body, kernel)
        return
    accesses = kernel.body.accesses()
    with _walk(body, "i", kernel.shape, range(len(kernel.shape)), accesses) as offsets:
        _evaluate(body, kernel.body, offsets)


def _write_reduction(body: Body, kernel: MapKernel) -> None:
    """A tile of neighbouring results grows together, in a loop that a compiler can vectorize."""
    kept = [axis for axis, size in enumerate(kernel.shape) if axis not in kernel.axes and size > 1]
    tile = _tile(kernel, kept[-1]) if kept else 1
    along = kept[-1] if tile > 1 else None
    shape = tuple(size // tile if axis == along else size for axis, size in enumerate(kernel.shape))
    accesses = kernel.accesses()
    steps = [
        tuple(step * tile if axis == along else step for axis, step in enumerate(access.strides))
        for access in accesses
    ]
    totals = [
        (f"total{n}[{'j' if tile > 1 else 0}]", kind, term, kernel.body.terms[term].dtype)
        for n, (kind, term) in enumerate(kernel.reductions)
    ]

    @contextmanager
    def each_result(outer: Mapping[Access, str]) -> Iterator[dict[Access, str]]:
        if along is None:
            yield dict(outer)
            return
        with body.loop("j", tile):
            yield {a: summed(at, scaled("j", a.strides[along])) for a, at in outer.items()}

    with body.nest("i", permuted(shape, kept), [permuted(s, kept) for s in steps]) as found:
        outer = dict(zip(accesses, found, strict=True))
        for n, (_, _, _, dtype) in enumerate(totals):
            body.add(f"{printer.register_type(dtype)} total{n}[{tile}];")
        with each_result({}):
            body.add(
                *(
                    f"{total} = {printer.literal(neutral(kind, dtype))};"
                    for total, kind, _, dtype in totals
                )
            )
        with (
            _walk(body, "k", shape, kernel.axes, kernel.body.accesses()) as inner,
            each_result({a: summed(outer[a], at) for a, at in inner.items()}) as offsets,
        ):
            _evaluate(body, kernel.body, offsets)
            body.add(*(_combine(total, kind, f"t{i}", dtype) for total, kind, i, dtype in totals))
        with each_result(outer) as offsets:
            _evaluate(body, kernel.epilogue, offsets, [total for total, *_ in totals])


def _tile(kernel: MapKernel, axis: int) -> int:
    if any(abs(access.strides[axis]) > 1 for access in kernel.body.loads()):
        return 1
    divisors = (n for n in range(1, _WIDEST_TILE + 1) if kernel.shape[axis] % n == 0)
    return max(divisors, key=lambda n: (n % _LANES == 0, n))


@contextmanager
def _walk(
    body: Body, counter: str, shape: Shape, axes: Sequence[int], accesses: Sequence[Access]
) -> Iterator[dict[Access, str]]:
    strides = [permuted(access.strides, axes) for access in accesses]
    with body.nest(counter, permuted(shape, axes), strides) as offsets:
        yield dict(zip(accesses, offsets, strict=True))


def _evaluate(
    body: Body, expression: Expression, offsets: Mapping[Access, str], totals: Sequence[str] = ()
) -> None:
    def cell(access: Access) -> str:
        return f"p{access.slot}[{offsets[access]}]"

    body.add(*printer.declarations(expression, cell, totals, printer.literal))
    for i, access, accumulate in expression.stores:
        body.add(f"{cell(access)} {'+=' if accumulate else '='} t{i};")


def _combine(total: str, kind: Reducer, term: str, dtype: DType) -> str:
    if kind == "sum":
        return f"{total} += {term};"
    nan = f" || {term} != {term}" if dtype.kind == "f" else ""
    return f"{total} = {term} {'>' if kind == 'max' else '<'} {total}{nan} ? {term} : {total};"
