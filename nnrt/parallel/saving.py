"""Model files whose divided arrays pass through memory a block at a time.

`nnrt.format` reads and writes a thin copy of each file, in which those arrays are small.
"""

import io
import math
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, BinaryIO

import h5py
import numpy as np

from nnrt.base import unpacking
from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, located
from nnrt.base.files import atomic_write
from nnrt.base.stored import CAN_READ_IN_PLACE, HeldFile, Span
from nnrt.base.unpacking import content_of, members, opened_archive
from nnrt.format import files
from nnrt.format.bundle import Bundle, StoredParameter
from nnrt.format.hdf5 import checked_attributes
from nnrt.format.solver_state import ParameterState
from nnrt.parallel.slabs import Slab
from nnrt.training.checkpoint import ARRAYS_MEMBER, RUN_MEMBER, Snapshot, summed_gradients

Slabs = Mapping[str, Slab]  # by parameter
_Pieces = Mapping[str, tuple[Slab, Array]]  # by their names within a member

_PARAMETERS_MEMBER = "parameter.h5"
_STATE_SUFFIX = f".h5{files.SOLVER_STATE_SUFFIX}"
_NOTHING = np.zeros(1, np.float32)
_DAMAGE = (NnrtError, OSError, RuntimeError, KeyError, ValueError, TypeError, zipfile.BadZipFile)


def read_outline(path: Path) -> Bundle:
    """The file without its arrays. Empty if that cannot be read: reading it all will say why."""
    try:
        if path.suffix.lower() != ".nnp":
            return files.read([path] if path.suffix.lower() in (".nntxt", ".prototxt") else [])
        with _scratch(path) as thin, path.open("rb") as file, opened_archive(file) as source:
            with zipfile.ZipFile(thin, "w") as target:
                for member in members(source):
                    if not _has_arrays(member.filename):
                        target.writestr(member.filename, content_of(source, member))
            return files.read([thin])
    except _DAMAGE:
        return Bundle()


def read_slices(path: Path, slabs: Slabs) -> Bundle:
    """Only uncompressed HDF5 and a checkpoint's own arrays can be read in part."""
    if not slabs or path.suffix.lower() not in (".nnp", ".h5"):
        return files.read([path])
    with _scratch(path) as thin:
        try:
            with path.open("rb") as source, thin.open("w+b") as target:
                if path.suffix.lower() == ".h5":
                    _thin_h5(source, target, slabs.get)
                else:
                    _thin_archive(source, target, slabs)
            bundle = files.read([thin])
        except _DAMAGE:
            return files.read([path])  # which names the damage, in the right file
        for parameter in bundle.parameters.values():
            _ = parameter.array  # before the copy goes
        return bundle


def write_whole(path: Path, snapshot: Snapshot, slabs: Slabs, is_leader: bool) -> None:
    """Every process calls this, and the leader writes."""
    bundle, pieces = _hollowed(snapshot, slabs)
    if not is_leader:
        for member in pieces.values():
            for slab, held in member.values():
                list(slab.gathered(held))
        return
    with located(f"cannot write {path}"), _scratch(path) as thin:
        files.write(thin, bundle)
        source = zipfile.ZipFile(io.BytesIO(thin.read_bytes()))
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            if name not in pieces:
                _add(target, name, source.open(name))
        for name, member in pieces.items():
            with tempfile.TemporaryFile(dir=path.parent) as filled:
                fill = _fill_npz if name == ARRAYS_MEMBER else _fill_h5
                fill(source.open(name), filled, member)
                _add(target, name, filled)


@contextmanager
def _scratch(like: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="nnrt-") as folder:
        yield Path(folder, like.name)


def _has_arrays(member: str) -> bool:
    return member == ARRAYS_MEMBER or member.lower().endswith((".h5", _STATE_SUFFIX))


def _add(archive: zipfile.ZipFile, name: str, content: IO[bytes]) -> None:
    member = unpacking.undated(name)
    member.file_size = content.seek(0, io.SEEK_END)  # which decides on 64-bit sizes
    content.seek(0)
    with archive.open(member, "w") as stream:
        shutil.copyfileobj(content, stream)


def _thin_archive(file: io.BufferedReader, thin: IO[bytes], slabs: Slabs) -> None:
    def of_slot(path: str) -> Slab | None:
        return slabs.get(str(PurePosixPath(path).parent))

    with opened_archive(file) as source, zipfile.ZipFile(thin, "w") as target:
        for member in members(source):
            if not _has_arrays(name := member.filename):
                target.writestr(name, content_of(source, member))
                continue
            with _seekable(file, source, member) as content, tempfile.TemporaryFile() as small:
                if name == ARRAYS_MEMBER:
                    names = summed_gradients(content_of(source, source.getinfo(RUN_MEMBER)))
                    _thin_npz(content, small, {k: slabs[n] for k, n in names.items() if n in slabs})
                else:
                    _thin_h5(content, small, of_slot if name.endswith(_STATE_SUFFIX) else slabs.get)
                _add(target, name, small)


def _seekable(file: io.BufferedReader, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.compress_type == zipfile.ZIP_STORED and CAN_READ_IN_PLACE:
        unpacking.verify(archive, member)
        start = unpacking.data_offset(archive, member)
        return Span(HeldFile(file, archive.start_dir), start, member.file_size)
    shutil.copyfileobj(archive.open(member), unpacked := tempfile.TemporaryFile())  # noqa: SIM115
    return unpacked


def _thin_h5(content: IO[bytes], thin: IO[bytes], slab_of: Callable[[str], Slab | None]) -> None:
    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset):
            return
        attributes = checked_attributes(item)
        slab, is_plain = slab_of(name), not (item.external or item.is_virtual or item.chunks)
        if slab and is_plain and item.shape == slab.shape:
            target.create_dataset(name, data=item[slab.index]).attrs.update(attributes)
        else:
            source.copy(item, target, name)

    with h5py.File(content, "r") as source, h5py.File(thin, "w") as target:
        source.visititems(visit)


def _thin_npz(content: BinaryIO, thin: IO[bytes], slabs: Slabs) -> None:
    with opened_archive(content) as source, zipfile.ZipFile(thin, "w") as target:
        for name in source.namelist():
            with source.open(name) as whole, target.open(name, "w", force_zip64=True) as part:
                if name in slabs:
                    np.save(part, _slice_of_npy(whole, slabs[name]))
                else:
                    shutil.copyfileobj(whole, part)


def _slice_of_npy(stream: IO[bytes], slab: Slab) -> Array:
    def next_rows(shape: Shape) -> Array:
        return np.frombuffer(stream.read(4 * math.prod(shape)), "<f4").reshape(shape)

    np.lib.format.read_magic(stream)
    if np.lib.format.read_array_header_1_0(stream) != (slab.shape, False, np.dtype("<f4")):
        raise ValueError("not the array that a run saves")
    return slab.kept_from(next_rows)


def _hollowed(snapshot: Snapshot, slabs: Slabs) -> tuple[Bundle, Mapping[str, _Pieces]]:
    """The file with a stand-in for each divided array, and those arrays by member."""
    pieces: dict[str, dict[str, tuple[Slab, Array]]] = defaultdict(dict)

    def taken(member: str, key: str, parameter: str, array: Array) -> Array:
        if parameter not in slabs:
            return array
        pieces[member][key] = slabs[parameter], array
        return _NOTHING

    parameters = {
        name: StoredParameter(taken(_PARAMETERS_MEMBER, name, name, entry.array), entry.need_grad)
        for name, entry in snapshot.parameters.items()
    }
    solvers = {solver: dict(state) for solver, state in snapshot.solvers.items()}
    for solver, state in solvers.items():
        for name, (t, slots) in state.items():
            hollow = {k: taken(solver.member, f"{name}/{k}", name, x) for k, x in slots.items()}
            state[name] = ParameterState(t, hollow)
    arrays = [
        held._replace(array=taken(ARRAYS_MEMBER, f"arr_{index}.npy", held.name, held.array))
        if held.optimizer is not None
        else held
        for index, held in enumerate(snapshot.arrays)
    ]
    return replace(snapshot, parameters=parameters, solvers=solvers, arrays=arrays).bundle(), pieces


def _fill_h5(hollow: IO[bytes], filled: IO[bytes], pieces: _Pieces) -> None:
    shutil.copyfileobj(hollow, filled)
    with h5py.File(filled, "r+") as file:
        for name, (slab, held) in pieces.items():
            attributes, end = dict(file[name].attrs), 0
            del file[name]
            dataset = file.create_dataset(name, slab.shape, held.dtype)
            dataset.attrs.update(attributes)
            for block in slab.gathered(held):
                dataset[end : end + len(block)], end = block, end + len(block)


def _fill_npz(hollow: IO[bytes], filled: IO[bytes], pieces: _Pieces) -> None:
    with zipfile.ZipFile(hollow) as source, zipfile.ZipFile(filled, "w") as target:
        for name in source.namelist():
            if name not in pieces:
                _add(target, name, source.open(name))
        for name, (slab, held) in pieces.items():
            with target.open(unpacking.undated(name), "w", force_zip64=True) as stream:
                header = np.lib.format.header_data_from_array_1_0(held) | {"shape": slab.shape}
                np.lib.format.write_array_header_1_0(stream, header)
                for block in slab.gathered(held):
                    stream.write(block.data)
