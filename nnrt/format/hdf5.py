"""Parameters in HDF5: one dataset each, whose path is the name."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnrt.base.arrays import aligned_zeros
from nnrt.base.errors import NnrtError, located, require
from nnrt.format.bundle import Bundle, StoredParameter


def read_h5(content: bytes, bundle: Bundle) -> None:
    import h5py

    found: list[tuple[int, str, StoredParameter]] = []

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            with located(f"parameter {name!r}"):
                found.append((int(item.attrs.get("index", len(found))), name, _read_dataset(item)))

    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            file.visititems(visit)  # follows no soft or external link
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
        raise NnrtError(
            f"expected parameters in HDF5, found a truncated file or another kind of data ({error})"
        ) from error
    for _, name, parameter in sorted(found, key=lambda entry: entry[0]):
        bundle.add_parameter(name, parameter)


def _read_dataset(dataset: Any) -> StoredParameter:
    require(not (dataset.external or dataset.is_virtual), "its data lie in another file")
    require(dataset.dtype.kind in "fiub", f"expected numbers, found type {dataset.dtype}")
    array = aligned_zeros(dataset.shape)
    if dataset.dtype == np.float32 and array.size:
        dataset.read_direct(array)
    else:
        array[...] = dataset[()]
    return StoredParameter(array, bool(dataset.attrs.get("need_grad", True)))


def can_name(names: Mapping[str, object]) -> bool:
    """Whether every name is a path that HDF5 gives back unchanged."""
    for name in names:
        parts = name.split("/")
        groups = ("/".join(parts[:end]) for end in range(1, len(parts)))
        if {"", "."} & set(parts) or "\0" in name or any(group in names for group in groups):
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
        for index, (name, (array, need_grad)) in enumerate(parameters.items()):
            file.create_dataset(name, data=array).attrs.update(need_grad=need_grad, index=index)
    return buffer.getvalue()
