"""Parameters alone, in the formats of other tools: NumPy's `.npz`, and `.safetensors`."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from nnrt.base.arrays import Array, as_float32, require_shape
from nnrt.base.errors import expecting, import_extra, listing, located, require
from nnrt.base.npy import read_array
from nnrt.base.unpacking import members, opened_archive, undated
from nnrt.format.bundle import Bundle, StoredParameter

_FROZEN = b"need_grad=false"  # the comment of such a member of an .npz
_METADATA = "__metadata__"
_NEED_GRAD = "nnrt.need_grad"  # by name, in the parameters' order


def read_npz(content: bytes, bundle: Bundle) -> None:
    with opened_archive(io.BytesIO(content)) as archive:
        for member in members(archive):
            name = member.filename.removesuffix(".npy")
            with located(f"parameter {name!r}"):
                array = as_float32(read_array(archive.open(member)))
            bundle.add_parameter(name, StoredParameter(array, member.comment != _FROZEN))


def write_npz(file: BinaryIO, parameters: Mapping[str, StoredParameter]) -> None:
    changed = [name for name in parameters if zipfile.ZipInfo(name).filename != name]
    require(not changed, f"a ZIP archive cannot hold the names {listing(changed)}; save as .nnp")
    with zipfile.ZipFile(file, "w") as archive:
        for name, parameter in parameters.items():
            member = undated(f"{name}.npy")
            member.comment = b"" if parameter.need_grad else _FROZEN
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, parameter.array, allow_pickle=False)


def read_safetensors(content: bytes, bundle: Bundle) -> None:
    safetensors = import_extra("safetensors", "safetensors")
    signs_of_damage = safetensors.SafetensorError, ValueError, TypeError, RecursionError
    with expecting("safetensors", *signs_of_damage):
        tensors = dict(safetensors.deserialize(content))
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        need_grad = dict(json.loads((header.get(_METADATA) or {}).get(_NEED_GRAD, "{}")))
    for name in dict.fromkeys([*need_grad, *header]):
        if name in tensors:
            with located(f"parameter {name!r}"):
                array = _decoded(tensors[name])
            bundle.add_parameter(name, StoredParameter(array, bool(need_grad.get(name, True))))


def write_safetensors(file: BinaryIO, parameters: Mapping[str, StoredParameter]) -> None:
    writer = import_extra("safetensors.numpy", "safetensors")
    require(_METADATA not in parameters, f"safetensors reserves the name {_METADATA!r}")
    need_grad = json.dumps({name: entry.need_grad for name, entry in parameters.items()})
    arrays = {name: entry.array for name, entry in parameters.items()}
    file.write(writer.save(arrays, {_NEED_GRAD: need_grad}))


def _decoded(tensor: Mapping[str, Any]) -> Array:
    kind, data = tensor["dtype"], tensor["data"]
    if kind == "BF16":  # the upper half of a float32; NumPy has no such type
        array: Array = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    elif kind == "BOOL":
        array = np.frombuffer(data, np.bool_)
    else:
        is_plain = kind[0] in "FIU" and kind[1:] in ("8", "16", "32", "64")
        require(is_plain, f"expected real numbers of 8 to 64 bits, found type {kind}")
        array = np.frombuffer(data, f"<{kind[0].lower()}{int(kind[1:]) // 8}")
    require_shape(tuple(tensor["shape"]), array.size, "it")
    return as_float32(array.reshape(tensor["shape"]))
