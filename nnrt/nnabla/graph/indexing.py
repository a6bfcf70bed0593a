"""NumPy's indexing, written as functions. The tensors are variables or arrays."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnrt.base.arrays import Shape
from nnrt.nnabla.graph.nodes import Storage
from nnrt.nnabla.graph.signatures import apply


def is_tensor(x: object) -> bool:
    return hasattr(x, "_storage")


def alike(*items: Any) -> Sequence[Any]:
    """If any is an array, variables become arrays too, so that all work on them runs at once."""
    if all(getattr(x, "_node", True) is not None for x in items):
        return items
    return [Storage.as_array(x._storage) if is_tensor(x) else x for x in items]


def tensor_like(like: Any, values: Any) -> Any:
    return values if is_tensor(values) else type(like).from_numpy_array(np.asarray(values))


def reshaped(x: Any, shape: Sequence[int]) -> Any:
    return x if x.shape == tuple(shape) else apply("Reshape", x, shape=shape, inplace=False)


def stretched(x: Any, shape: Shape) -> Any:
    x = reshaped(x, (1,) * (len(shape) - x.ndim) + x.shape)
    return x if x.shape == shape else apply("Broadcast", x, shape=shape)


def transposed(x: Any, axes: Sequence[int]) -> Any:
    return x if list(axes) == sorted(axes) else apply("Transpose", x, axes=axes)


def sliced(x: Any, slices: Sequence[slice]) -> Any:
    """They are for the last axes."""
    bounds = []
    for each, size in zip(slices, x.shape[x.ndim - len(slices) :], strict=True):
        step = 1 if each.step is None else each.step
        first, last = (0, size) if step > 0 else (-1, -size - 1)
        start, stop = (d if n is None else n for n, d in ((each.start, first), (each.stop, last)))
        bounds.append((start, stop, step))
    start, stop, step = zip(*bounds, strict=True) if bounds else ((), (), ())
    return apply("Slice", x, start=start, stop=stop, step=step)


def get_item(x: Any, key: Any) -> Any:
    items, are_adjacent = _expanded(key, x.shape)
    x, *items = alike(x, *items)
    slices = [_as_slice(item) for item in items if item is not None]
    sizes = iter((part := sliced(x, slices)).shape)
    shape = [1 if item is None else next(sizes) for item in items]
    if all(isinstance(item, int | slice | None) for item in items):
        return reshaped(part, [n for n, k in zip(shape, items, strict=True) if type(k) is not int])
    # A lone number among arrays counts as one, and has been applied by now.
    picked = [axis for axis, item in enumerate(items) if not isinstance(item, slice | None)]
    others = [axis for axis in range(len(items)) if axis not in picked]
    indices = [np.array(0) if type(items[axis]) is int else items[axis] for axis in picked]
    common = np.broadcast_shapes(*(index.shape for index in indices))
    if any(map(is_tensor, indices)):
        like = next(filter(is_tensor, indices))
        rows = (stretched(tensor_like(like, index), common) for index in indices)
        table = apply("Stack", *rows, axis=0) if len(picked) > 1 else reshaped(like, (1, *common))
    else:
        table = tensor_like(x, np.stack(np.broadcast_arrays(*indices)))
    y = apply("GatherNd", transposed(reshaped(part, shape), picked + others), table)
    before, rank = picked[0] * are_adjacent, len(common)
    return transposed(y, [*range(rank, rank + before), *range(rank), *range(rank + before, y.ndim)])


def with_item(x: Any, key: Any, value: Any, target: Any = None) -> Any:
    """`x` with `value` at `key`. The array `target` gets its data."""
    items, _ = _expanded(key, x.shape)
    x, value = alike(x, tensor_like(x, value))
    if all(isinstance(item, int | slice | None) for item in items):
        slices = [_as_slice(item) for item in items if item is not None]
        spans = [range(size)[each] for each, size in zip(slices, x.shape, strict=True)]
        if all(span.step == 1 and span for span in spans) and spans:
            shape = np.broadcast_to(0, x.shape)[tuple(items)].shape
            box = reshaped(stretched(value, shape), list(map(len, spans)))
            pairs = zip(spans, x.shape, strict=True)
            margins = [n for span, size in pairs for n in (span.start, size - span.stop)]
            inside = apply("LogicalNot", apply("LogicalAndScalar", box, val=False))
            mask, cells = (apply("Pad", each, pad_width=margins) for each in (inside, box))
            return apply("Where", mask, cells, x, outputs=[target])
    coordinates = np.indices(x.shape, np.float32, sparse=True)
    rows = [get_item(stretched(tensor_like(x, each), x.shape), key) for each in coordinates]
    table = apply("Stack", *rows, axis=0)
    cells = stretched(value, rows[0].shape)
    return apply("ScatterNd", cells, table, x, shape=x.shape, outputs=[target])


def _as_slice(item: Any) -> slice:
    if isinstance(item, int):
        return slice(item, item + 1 or None)
    return item if isinstance(item, slice) else slice(None)


def _expanded(key: Any, shape: Shape) -> tuple[list[Any], bool]:
    """An item for each axis and each new one, and whether the numbers and arrays are neighbours."""
    items = [part for item in (key if isinstance(key, tuple) else [key]) for part in _parts(item)]
    places = [n for n, item in enumerate(items) if not isinstance(item, slice | None | type(...))]
    dots = [n for n, item in enumerate(items) if item is ...]
    spare = len(shape) - sum(item is not None and item is not ... for item in items)
    if spare < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for shape {shape}")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * spare
    for item, size in zip((x for x in items if x is not None), shape, strict=True):
        is_known = isinstance(item, int | np.ndarray) and np.size(item)
        if is_known and not -size <= np.min(item) <= np.max(item) < size:
            raise IndexError(f"index {item} is outside an axis of size {size}")
    return items, not places or places[-1] - places[0] < len(places)


def _parts(item: Any) -> Sequence[Any]:
    """A mask becomes the coordinates of the cells that are set in it now."""
    if item is None or item is ... or isinstance(item, slice):
        return [item]
    if is_tensor(item):
        if item._storage.data.dtype != np.bool_:
            return [item]
        item = item._storage.data.read().reshape(item.shape)
    if (array := np.asarray(item)).dtype == np.bool_:
        return array.nonzero()
    if array.dtype.kind not in "iu" and array.size:
        raise IndexError(f"an index must hold whole numbers or truth values, found {item!r}")
    return [array.astype(np.int64) if array.ndim else operator.index(array)]
