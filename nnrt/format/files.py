"""Reading and writing model files. The extension gives the format."""

import functools
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from nnrt.base.errors import NnrtError, located, require
from nnrt.base.files import PathLike, atomic_write
from nnrt.base.limits import check_memory
from nnrt.format import model_pb2 as pb
from nnrt.format.bundle import Bundle
from nnrt.format.hdf5 import as_h5, can_name, read_h5
from nnrt.format.messages import as_text, read_binary, read_text, with_parameters

_READERS: dict[str, Callable[[bytes, Bundle], None]] = {
    ".nntxt": read_text,
    ".prototxt": read_text,
    ".protobuf": read_binary,
    ".h5": read_h5,
}
_VERSION_MEMBER = "nnp_version.txt"
SOLVER_STATE_SUFFIX = ".optimizer"


def read(paths: Iterable[PathLike]) -> Bundle:
    """Merge the files in order. Later ones win."""
    bundle = Bundle()
    for path in map(Path, paths):
        with located(path), path.open("rb") as file:
            part = Bundle()
            if (extension := _extension(path)) == ".nnp":
                _read_archive(file, part)
            else:
                _READERS[extension](file.read(), part)
            require(
                part.parameters or part.description.ByteSize() or extension == ".h5",
                "expected a model description or parameters, found neither",
            )
            bundle.description.MergeFrom(part.description)
            bundle.attachments.update(part.attachments)
            for name, parameter in part.parameters.items():
                bundle.add_parameter(name, parameter)
    return bundle


def write(path: PathLike, bundle: Bundle) -> None:
    with located(os.fspath(path)):
        extension = _extension(Path(path))
    with atomic_write(path) as file:
        if extension == ".nnp":
            _write_archive(file, bundle)
        elif extension == ".h5":
            file.write(as_h5(bundle.parameters))
        else:
            message = with_parameters(bundle.description, bundle.parameters)
            file.write(
                message.SerializeToString() if extension == ".protobuf" else as_text(message)
            )


def _extension(path: Path) -> str:
    known = [".nnp", *_READERS]
    require(
        path.suffix.lower() in known,
        f"expected a model file ending in {', '.join(known)}; found {path.suffix!r}",
    )
    return path.suffix.lower()


def _read_archive(file: BinaryIO, bundle: Bundle) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                name = PurePosixPath(member.filename)
                if member.is_dir() or name.name == _VERSION_MEMBER or name.name.startswith("._"):
                    continue
                with located(member.filename):
                    check_memory(member.file_size)
                    content = archive.read(member)
                    if reader := _READERS.get(name.suffix.lower()):
                        reader(content, bundle)
                    else:
                        bundle.attachments[member.filename] = content
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise NnrtError(
            f"expected a ZIP archive, found a truncated file or another kind of data ({error})"
        ) from error


@functools.lru_cache(maxsize=1)
def _description_text(serialized: bytes) -> bytes:
    """Printing is slow, and training writes the same description after every epoch."""
    return as_text(pb.NNablaProtoBuf.FromString(serialized))


def _write_archive(file: BinaryIO, bundle: Bundle) -> None:
    members: dict[str, bytes] = {
        _VERSION_MEMBER: b"0.1\n",
        "network.nntxt": _description_text(bundle.description.SerializeToString()),
    }
    if can_name(bundle.parameters):
        members["parameter.h5"] = as_h5(bundle.parameters)
    else:
        message = with_parameters(pb.NNablaProtoBuf(), bundle.parameters)
        members["parameter.protobuf"] = message.SerializeToString()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (members | bundle.attachments).items():
            member = zipfile.ZipInfo(name)  # undated, so that equal models give equal files
            member.external_attr = 0o644 << 16
            archive.writestr(member, content)
