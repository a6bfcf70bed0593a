"""Reading and writing model files. The extension gives the format."""

import functools
import io
import os
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal

from nnrt.base import cache, unpacking
from nnrt.base.entries import DETAILS
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.files import PathLike, atomic_write
from nnrt.base.lookalikes import CONSOLE_PROJECT, HEAD, refuse_lookalike
from nnrt.base.stored import CAN_READ_IN_PLACE, HeldFile, Span
from nnrt.format import tensors
from nnrt.format.bundle import Bundle, encoded
from nnrt.format.hdf5 import as_h5, can_name, locate_h5, read_h5

Storage = Literal["h5", "protobuf", "nntxt", "none"]  # where an archive has its parameters

SOLVER_STATE_SUFFIX = ".optimizer"
IN_PLACE_FROM = 2**24  # bytes of HDF5, from which parameters stay in the file until they are used
_VERSION_MEMBER = "nnp_version.txt"
_READ_ELSEWHERE = (".onnx", ".nnb", ".sdcproj")
_PROJECTS = (".sdcproj", ".nnpt")


def _read_text(content: bytes, bundle: Bundle) -> None:
    """Parsing text is slow, so the cache keeps its binary form."""
    key = cache.key_for("text", content)
    if (serialized := cache.fetch(key)) is not None:
        bundle.add_description(serialized)
        return
    from nnrt.format.messages import read_text

    if (serialized := read_text(content, bundle)) is not None:
        cache.keep(key, serialized)


def _read_binary(content: bytes, bundle: Bundle) -> None:
    from nnrt.format.messages import read_binary

    read_binary(content, bundle)


_MEMBER_READERS = {
    ".nntxt": _read_text,
    ".prototxt": _read_text,
    ".protobuf": _read_binary,
    ".h5": read_h5,
}
_READERS = {**_MEMBER_READERS, ".npz": tensors.read_npz, ".safetensors": tensors.read_safetensors}
_TENSOR_WRITERS = {".npz": tensors.write_npz, ".safetensors": tensors.write_safetensors}


def read(paths: Iterable[PathLike]) -> Bundle:
    """Merge the files in order. Later ones win."""
    return merged((path, read_one(path)) for path in map(Path, paths))


def merged(parts: Iterable[tuple[Path, Bundle]]) -> Bundle:
    bundle = Bundle()
    for path, part in parts:
        with located(path):
            bundle.description = encoded(bundle) + encoded(part)
            bundle.attachments.update(part.attachments)
            for name, parameter in part.parameters.items():
                bundle.add_parameter(name, parameter)
    return bundle


def read_one(path: Path, content: bytes | None = None) -> Bundle:
    """With `content`, the path only names the file and its format."""
    if content is None and path.is_dir():
        cure = "".join(f"; name one in it, such as {x}" for x in sorted(path.glob("*.nnp"))[:1])
        raise NnrtError(f"{path}: expected a model file, found a folder{cure}")
    with located(path), path.open("rb") if content is None else io.BytesIO(content) as file:
        part, size = Bundle(), os.fstat(file.fileno()).st_size if content is None else 0
        refuse_lookalike(file.read(HEAD))
        file.seek(0)
        require(path.suffix.lower() not in _PROJECTS, CONSOLE_PROJECT)
        extension = ".nnp" if path.suffix.lower() == ".zip" else _extension(path, _READ_ELSEWHERE)
        if extension == ".nnp":
            _read_archive(file, part)
        elif isinstance(file, io.BufferedReader) and _stays_in_file(extension, size):
            locate_h5(Span(HeldFile(file), 0, size), part)
        else:
            _READERS[extension](file.read(), part)
        require(
            part.parameters
            or any(each.message for each in encoded(part))
            or extension in (".h5", *_TENSOR_WRITERS),
            "expected a model description or parameters, found neither",
        )
    details = part.attachments.pop(DETAILS, b"")
    part.description = tuple(each._replace(details=details) for each in encoded(part))
    return part


def write(path: PathLike, bundle: Bundle) -> None:
    from nnrt.format.messages import as_file
    from nnrt.format.schema import encode

    with located(os.fspath(path)):
        extension = _extension(Path(path))
    with atomic_write(path) as file:
        if extension == ".nnp":
            write_archive(file, bundle)
        elif extension == ".h5":
            file.write(as_h5(bundle.parameters))
        elif extension in _TENSOR_WRITERS:
            _TENSOR_WRITERS[extension](file, bundle.parameters)
        else:
            message, details = encode(bundle.description)
            entries = {**bundle.attachments, DETAILS: details}
            file.write(as_file(message, bundle.parameters, entries, extension == ".protobuf"))


def _extension(path: Path, others: Sequence[str] = ()) -> str:
    known = [".nnp", *_READERS]
    require(
        path.suffix.lower() in known,
        f"expected a model file ending in {', '.join([*known, *others])}; found {path.suffix!r}",
    )
    return path.suffix.lower()


def _stays_in_file(extension: str, size: int) -> bool:
    return CAN_READ_IN_PLACE and extension == ".h5" and size >= IN_PLACE_FROM


def _read_archive(file: io.BufferedReader | io.BytesIO, bundle: Bundle) -> None:
    with unpacking.opened_archive(file) as archive:
        bundle.grow(unpacking.growth(archive))
        found = [(member, unpacking.path_of(member)) for member in unpacking.members(archive)]
        folders = [path.parent for _, path in found if path.suffix.lower() in _MEMBER_READERS]
        if not folders:
            require(not any(path.suffix.lower() in _PROJECTS for _, path in found), CONSOLE_PROJECT)
            if isinstance(file, io.BufferedReader):
                _read_wrapped(archive, [m for m, p in found if p.suffix.lower() == ".nnp"], bundle)
            return
        is_model = any(path.name == _VERSION_MEMBER for _, path in found)
        parts = [path for _, path in found if path.suffix.lower() in (*_MEMBER_READERS, ".nnp")]
        inner = [path for path in parts if path.suffix.lower() == ".nnp"]
        texts = [path for path in parts if _MEMBER_READERS.get(path.suffix.lower()) is _read_text]
        _require_one_model(is_model or not inner, parts)
        _require_one_model(len({path.parent for path in texts}) <= 1, texts)
        givers: dict[str, tuple[PurePosixPath, object]] = {}
        for member, path in found:
            if path.suffix.lower() in _MEMBER_READERS:
                with located(member.filename):
                    _read_member(file, archive, member, bundle)
                for name, entry in bundle.parameters.items():
                    first, earlier = givers.setdefault(name, (path, entry))
                    is_meant = is_model and first.parent == path.parent  # as nnabla merges them
                    _require_one_model(earlier is entry or is_meant, [first, path])
                continue
            with located(member.filename):
                if path.name != _VERSION_MEMBER:
                    name = _below(folders[0], path) or member.filename
                    bundle.attachments[name] = unpacking.content_of(archive, member)


def _require_one_model(is_one: bool, members: Iterable[object]) -> None:
    if not is_one:
        raise NnrtError(
            f"expected one model, found parts of several in {listing(members)}; "
            "unpack it and choose one"
        )


def _below(folder: PurePosixPath, path: PurePosixPath) -> str | None:
    """Zipping a model's folder puts that folder in front of every name."""
    return str(path.relative_to(folder)) if folder.name and path.is_relative_to(folder) else None


def _read_wrapped(archive: zipfile.ZipFile, models: list[zipfile.ZipInfo], bundle: Bundle) -> None:
    """An `.nnp` that was itself zipped, as for a download."""
    names = listing(member.filename for member in models)
    require(len(models) <= 1, f"expected one model, found {names}; unpack it and choose one")
    for member in models:
        with located(member.filename):
            refuse_lookalike(content := unpacking.content_of(archive, member))
            _read_archive(io.BytesIO(content), bundle)


def _read_member(
    file: io.BufferedReader | io.BytesIO,
    archive: zipfile.ZipFile,
    member: zipfile.ZipInfo,
    bundle: Bundle,
) -> None:
    extension = unpacking.path_of(member).suffix.lower()
    is_plain = member.compress_type == zipfile.ZIP_STORED
    can_stay = is_plain and _stays_in_file(extension, member.file_size)
    if can_stay and isinstance(file, io.BufferedReader):
        start = unpacking.data_offset(archive, member)
        check = functools.partial(unpacking.verify, archive, member)
        locate_h5(Span(HeldFile(file, archive.start_dir), start, member.file_size), bundle, check)
    else:
        refuse_lookalike(content := unpacking.content_of(archive, member))
        _MEMBER_READERS[extension](content, bundle)


@functools.lru_cache(maxsize=1)
def _description_text(serialized: bytes) -> bytes:
    """Printing is slow, and training writes the same description after every epoch."""
    from nnrt.format.messages import as_file

    return as_file(serialized, {}, {}, binary=False)


def write_archive(file: BinaryIO, bundle: Bundle, parameters_in: Storage = "h5") -> None:
    from nnrt.format.messages import as_file
    from nnrt.format.schema import encode

    message, details = encode(bundle.description)
    members = {_VERSION_MEMBER: b"0.1\n", "network.nntxt": _description_text(message)}
    if parameters_in == "nntxt":
        members["network.nntxt"] = as_file(message, bundle.parameters, {}, binary=False)
    elif parameters_in == "h5" and can_name(bundle.parameters):
        members["parameter.h5"] = as_h5(bundle.parameters)
    elif parameters_in != "none":
        members["parameter.protobuf"] = as_file(b"", bundle.parameters, {}, binary=True)
    if details:
        members[DETAILS] = details
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (members | bundle.attachments).items():
            archive.writestr(unpacking.undated(name), content)
