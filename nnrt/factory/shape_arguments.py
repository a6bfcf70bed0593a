"""What a negative number means in a function's `shape` argument."""

import math
from collections.abc import Iterator, Sequence

from nnrt.base.arrays import Shape
from nnrt.base.errors import require
from nnrt.graph.sizes import agree, hint_of, hints, is_symbolic


def resolve_shape(
    kind: str, shape: Shape, batch_size: int, source: Shape, declared: Sequence[Shape]
) -> Shape:
    """`source` is the shape of the function's first input; `declared` has those of its outputs."""
    if kind == "Reshape":
        fits = reshape_readings(shape, batch_size, size := math.prod(source))
        # At batch size 1 a shape fits with and without the batch axis.
        fits = [s for s in fits if declared and len(s) == len(declared[0])] or fits
        fits = [s for s in fits if math.prod(s) == size] or fits
        require(
            fits and agree(math.prod(fits[0]), size),
            f"cannot reshape {source} to {shape} at batch size {batch_size}",
        )
        return fits[0]
    if kind == "Broadcast":
        return with_batch(shape, batch_size)
    return _leading_batch(shape, batch_size)


def reshape_readings(shape: Shape, batch_size: int, size: int) -> list[Shape]:
    """Those that fit `size` cells, at least where symbols have their hints."""
    found = (s for s in _readings(shape, batch_size, size) if min(hints(s), default=0) >= 0)
    return [s for s in found if math.prod(hints(s)) == hint_of(size)]


def with_batch(shape: Shape, batch_size: int, below: int = 0) -> Shape:
    """A symbol that happens to be 0 does not stand for the batch size."""
    return tuple(batch_size if hint_of(n) < (0 if is_symbolic(n) else below) else n for n in shape)


def _leading_batch(shape: Shape, batch_size: int) -> Shape:
    return (batch_size, *shape[1:]) if shape[:1] == (-1,) else shape


def _readings(shape: Shape, batch_size: int, size: int) -> Iterator[Shape]:
    """The meanings that nnabla's loaders have given to a Reshape's argument, best first."""
    yield _inferred(_leading_batch(shape, batch_size), size)
    if sum(n < 0 for n in hints(shape)) <= 1:
        yield with_batch(shape, batch_size)
        yield (batch_size, *with_batch(shape, batch_size))  # Console leaves the batch axis out
    yield _inferred(shape, size)


def _inferred(shape: Shape, size: int) -> Shape:
    """Give a lone negative axis whatever is left."""
    rest = math.prod(n for n in shape if hint_of(n) >= 0)
    is_inferred = rest != 0 and sum(n < 0 for n in hints(shape)) == 1
    return with_batch(shape, size // rest) if is_inferred else shape
