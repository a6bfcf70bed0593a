"""Model files by path or as open files, whose format then needs stating."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnrt.base.entries import DETAILS
from nnrt.base.errors import listing
from nnrt.base.files import atomic_write
from nnrt.format import Encoded, files
from nnrt.format.bundle import Bundle, StoredParameter
from nnrt.format.hdf5 import as_h5
from nnrt.network.description import Description
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError

_WRITABLE = (".nnp", ".h5", ".protobuf", ".nntxt", ".prototxt")


def format_of(file: Any, extension: str | None) -> str:
    """A path's own extension comes first."""
    found = _suffix(file) or extension or _suffix(getattr(file, "name", None))
    if found not in _WRITABLE:
        raise UsageError(f"expected one of the extensions {listing(_WRITABLE)}, found {found!r}")
    return found


def _suffix(file: object) -> str:
    return Path(file).suffix.lower() if isinstance(file, str | os.PathLike) else ""


def model_format(file: Any, extension: str | None) -> str:
    if (found := format_of(file, extension)) == ".h5":
        raise UsageError("an .h5 file holds no network; save as .nnp, or use save_parameters")
    return found


def read(sources: Any, extension: str | None) -> Bundle:
    """One file, or a list in which later ones win."""
    sources = sources if isinstance(sources, list | tuple) else [sources]
    return files.merged(_read_one(source, extension) for source in sources)


def read_part(sources: Any, extension: str, no_parameters: bool, only_parameters: bool) -> Bundle:
    bundle = read(sources, extension)
    if no_parameters:
        bundle.parameters = {}
    if only_parameters:
        bundle.description = ()
    return bundle


def _read_one(file: Any, extension: str | None) -> tuple[Path, Bundle]:
    if _suffix(file):
        os.stat(file)  # noqa: PTH116 - programs catch the system's own error
        return Path(file), files.read_one(Path(file))
    name = Path(f"file{format_of(file, extension)}")
    _rewind(file)
    content = Path(file).read_bytes() if isinstance(file, str | os.PathLike) else file.read()
    return name, files.read_one(name, content.encode() if isinstance(content, str) else content)


def stored(parameters: Mapping[str, Variable]) -> dict[str, StoredParameter]:
    return {n: StoredParameter(x.data.get_data("r"), x.need_grad) for n, x in parameters.items()}


def write(file: Any, extension: str, bundle: Bundle, parameters_in: files.Storage = "h5") -> None:
    """An open file is left at its start, ready for reading."""
    if extension == ".h5":
        content = as_h5(bundle.parameters)
    elif extension == ".nnp":
        files.write_archive(archive := io.BytesIO(), bundle, parameters_in)
        content = archive.getvalue()
    else:
        from nnrt.format.messages import as_file
        from nnrt.format.schema import encode

        message, details = encode(bundle.description)
        content = as_file(
            message, bundle.parameters, {DETAILS: details}, binary=extension == ".protobuf"
        )
    if isinstance(file, str | os.PathLike):
        with atomic_write(file) as opened:
            opened.write(content)
    else:
        file.write(content.decode() if isinstance(file, io.TextIOBase) else content)
        _rewind(file)


def _rewind(file: object) -> None:
    if isinstance(file, io.IOBase) and file.seekable():
        file.seek(0)


def as_message(description: Description) -> Any:
    """For programs that edit protobuf's messages."""
    from nnrt.format.model_pb2 import NNablaProtoBuf
    from nnrt.format.schema import encode

    return NNablaProtoBuf.FromString(encode(description).message)


def from_message(message: Any) -> Description:
    from nnrt.format.schema import decode

    return decode([Encoded(message.SerializeToString())])
