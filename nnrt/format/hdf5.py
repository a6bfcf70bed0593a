"""Parameters in HDF5: one dataset each, whose path is the name."""

import io
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnrt.base import cache, unpacking
from nnrt.base.arrays import Array, aligned_zeros, as_float32
from nnrt.base.errors import expecting, located, require
from nnrt.base.limits import NESTING
from nnrt.base.stored import TYPES_IN_PLACE, Extent, Span, Stored
from nnrt.format.bundle import Bundle, StoredParameter

_SIGNS_OF_DAMAGE = OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError


class _Dataset(NamedTuple):
    name: str
    shape: list[int]
    need_grad: bool
    values: int | Array  # the offset of plain values, or else what they convert to
    dtype: str


def read_h5(content: bytes, bundle: Bundle) -> None:
    key = cache.key_for("hdf5", content)
    for name, shape, need_grad, at, dtype in _datasets(
        key, io.BytesIO(content), bundle, lambda: None
    ):
        values = np.ndarray(shape, dtype, content, at) if isinstance(at, int) else at
        values = values if values.dtype == np.float32 else Stored(values).copy()
        bundle.add_parameter(name, StoredParameter(values, need_grad))


def locate_h5(span: Span, bundle: Bundle, check: Callable[[], None] = lambda: None) -> None:
    """Leave the values in the file. `check` runs when this file is seen for the first time."""
    key = cache.key_for("hdf5", span.file.identity, span.start)
    for name, shape, need_grad, at, dtype in _datasets(key, span, bundle, check):
        values = (
            Extent(span.file, span.start + at, tuple(shape), dtype=np.dtype(dtype))
            if isinstance(at, int)
            else at
        )
        bundle.add_parameter(name, StoredParameter(values, need_grad))


def _datasets(
    key: str, source: io.IOBase, bundle: Bundle, check: Callable[[], None]
) -> list[_Dataset]:
    """The cache keeps a file's table of contents, which spares importing h5py."""
    if table := cache.fetch(key):
        return [_Dataset(*row) for row in json.loads(table)]
    check()
    datasets = _scan(source, bundle)
    if all(isinstance(dataset.values, int) for dataset in datasets):
        cache.keep(key, json.dumps(datasets).encode())
    return datasets


def _scan(source: io.IOBase, bundle: Bundle) -> list[_Dataset]:
    import h5py

    items: dict[str, Any] = {}
    found: list[tuple[int, _Dataset]] = []
    size = source.seek(0, io.SEEK_END)

    def visit(name: str, item: Any) -> None:
        if name.count("/") >= NESTING.most:
            raise NESTING.refusal("its groups nest")
        if isinstance(item, h5py.Dataset):
            items[name] = item

    with expecting("parameters in HDF5", *_SIGNS_OF_DAMAGE), h5py.File(source, "r") as file:
        file.visititems(visit)  # follows no soft or external link
        bundle.grow(sum(map(unpacking.unpacked_size, items.values())) - size)
        for name, item in items.items():
            with located(f"parameter {name!r}"):
                attributes, values = checked_attributes(item), _values(item, size)
                need_grad = bool(attributes.get("need_grad", True))
                index = int(attributes.get("index", len(found)))
                found.append(
                    (index, _Dataset(name, list(item.shape), need_grad, values, item.dtype.str))
                )
    return [dataset for _, dataset in sorted(found, key=lambda entry: entry[0])]


def checked_attributes(dataset: Any) -> dict[str, Any]:
    """The two that nnabla writes. Call this first: HDF5 can crash on reading a damaged type."""
    require(dataset.dtype.kind in "fiub", f"expected numbers, found type {dataset.dtype}")
    names = [name for name in ("index", "need_grad") if name in dataset.attrs]
    for name in names:
        dtype = dataset.attrs.get_id(name).dtype
        require(dtype.kind in "fiub", f"expected a number in {name!r}, found type {dtype}")
    return {name: dataset.attrs[name] for name in names}


def _values(dataset: Any, file_size: int) -> int | Array:
    import h5py

    require(not (dataset.external or dataset.is_virtual), "its data lie in another file")
    offset = unpacking.offset_of(dataset)
    is_plain = dataset.id.get_type() in map(h5py.h5t.py_create, TYPES_IN_PLACE)
    size = dataset.dtype.itemsize * math.prod(dataset.shape)
    if offset is not None and is_plain and offset + size <= file_size:
        return offset
    array = aligned_zeros(dataset.shape)
    array[...] = as_float32(dataset[()])
    return array


def can_name(names: Mapping[str, object]) -> bool:
    """Whether every name is a path that HDF5 gives back unchanged."""
    for name in names:
        parts = name.split("/")
        groups = ("/".join(parts[:end]) for end in range(1, len(parts)))
        is_odd = {"", "."} & set(parts) or "\0" in name or len(parts) > NESTING.default
        if is_odd or any(group in names for group in groups):
            return False
    return True


def as_h5(parameters: Mapping[str, StoredParameter]) -> bytes:
    import h5py

    require(
        can_name(parameters),
        "HDF5 cannot hold these parameter names: one has an empty part, or is a folder of another. "
        "Save as .nnp or .protobuf",
    )
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        for index, (name, parameter) in enumerate(parameters.items()):
            dataset = file.create_dataset(name, data=parameter.array)
            dataset.attrs.update(need_grad=parameter.need_grad, index=index)
    return buffer.getvalue()
