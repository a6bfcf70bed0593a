"""Reading the files that a dataset's cells name."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from nnrt.base.arrays import Array
from nnrt.base.errors import listing
from nnrt.base.files import PathLike
from nnrt.nnabla.errors import UsageError, missing_names
from nnrt.nnabla.utils import _files, audio_utils, image_utils
from nnrt.nnabla.utils._checks import reading
from nnrt.nnabla.utils.download import download as download
from nnrt.nnabla.utils.download import get_data_home as get_data_home

Shape = Sequence[int] | None
Loader = Callable[..., Array]

_SIGNATURES = {
    ".png": rb"\x89PNG",
    ".jpg": rb"\xff\xd8\xff",
    ".gif": rb"GIF8[79]a",
    ".bmp": rb"BM",
    ".pgm": rb"P5\s",
    ".tiff": rb"II\*\0|MM\0\*",
    ".wav": rb"RIFF.{4}WAVE",
    ".dcm": rb".{128}DICM",
}
_SIGNATURE_BYTES = 132


class FileReader:
    """Opens a local file, and those that it names relative to its own folder."""

    def __init__(self, base_uri: PathLike) -> None:
        self._base_uri = _files.local_path(base_uri)
        self.base_ext = _files.extension_of(base_uri)

    @contextmanager
    def open(
        self, filename: str | None = None, textmode: bool = False, encoding: str = "utf-8-sig"
    ) -> Iterator[IO[Any]]:
        path = self._base_uri
        if filename is not None:
            path = path.parent / _files.local_path(filename.replace("\\", "/"))
        with path.open(encoding=encoding) if textmode else path.open("rb") as file:
            vars(file)["ext"] = _files.extension_of(path)
            yield file

    def listdir(self) -> list[str]:
        """The HDF5 chunks of a cache folder."""
        return sorted(x.name for x in self._base_uri.iterdir() if x.suffix.lower() == ".h5")


def get_file_extension(source: _files.File) -> str:
    """From the name or, for a file in memory, from the first bytes. Empty if neither tells."""
    if isinstance(source, str | os.PathLike) or _files.name_of(source):
        return _files.extension_of(source)
    return _extension_by_content(source)


def _extension_by_content(file: IO[bytes]) -> str:
    file.seek(0)
    head = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    return next((ext for ext, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), "")


class ResourceFileReader:
    """Gives a path and an open binary file the same `ext` and `open()`."""

    def __init__(self, source: _files.File) -> None:
        if not isinstance(source, str | os.PathLike):
            _files.require_binary(source)
        self._source, self.ext = source, _files.extension_of(source)
        if not self.ext:
            with self.open() as file:
                self.ext = _extension_by_content(file)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if isinstance(self._source, str | os.PathLike):
            with _files.local_path(self._source).open("rb") as file:
                yield file
        else:
            self._source.seek(0)
            yield self._source
            self._source.seek(0)


def load_image_imread(file: _files.File, shape: Shape = None, max_range: float = 1.0) -> Array:
    """(channels, height, width), where white is `max_range`. A negative one keeps the levels."""
    pixels = image_utils.imread(file, channel_first=True)
    pixels = pixels if pixels.ndim == 3 else pixels[None]
    if shape is not None and tuple(shape) != pixels.shape:
        if len(shape) != 3 or shape[0] != len(pixels):
            problem = f"cannot resize a picture of shape {pixels.shape} to {tuple(shape)}"
            raise UsageError(problem).within(_files.name_of(file))
        pixels = image_utils.imresize(pixels, (shape[2], shape[1]), channel_first=True)
    white: int = 256**pixels.itemsize - 1
    return pixels if max_range < 0 or max_range == white else pixels * (max_range / white)


def load_image(file: _files.File, shape: Shape = None, normalize: bool = False) -> Array:
    return load_image_imread(file, shape, 1.0 if normalize else -1)


def load_csv(file: _files.File, shape: Shape = None, normalize: bool = False) -> Array:
    """A table of numbers with no header. Here and below, `normalize` is only for pictures."""
    from nnrt.data.arrays import read_matrix
    from nnrt.data.text import CsvStyle

    content = _files.content_of(file)
    is_ascii = content.isascii() and b"\0" not in content  # detection takes longer than parsing
    with reading(_files.name_of(file)):
        return _shaped(read_matrix(content, CsvStyle("ascii" if is_ascii else None)), shape)


def load_npy(path: _files.File, shape: Shape = None, normalize: bool = False) -> Array:
    """Nothing is unpickled."""
    from nnrt.base.npy import read_array

    with reading(_files.name_of(path)), ResourceFileReader(path).open() as file:
        return _shaped(read_array(file), shape)


def load_wav(path: _files.File, shape: Shape = None, normalize: bool = False) -> Array:
    samples = audio_utils.auread(path)
    with reading(_files.name_of(path)):
        return _shaped(samples, shape)


def load_audio(file: _files.File, shape: Shape = None, normalize: bool = False) -> Array:
    """Unlike `load_wav`, it resamples a sound that has another size than `shape`."""
    samples = audio_utils.auread(file)
    if shape is not None and len(shape) == 2 and samples.size != shape[0] * shape[1]:
        return audio_utils.auresize(samples, shape)
    with reading(_files.name_of(file)):
        return _shaped(samples, shape)


def _shaped(values: Array, shape: Shape) -> Array:
    try:
        return values if shape is None else values.reshape(shape)
    except ValueError as error:
        raise UsageError(f"expected shape {shape}, found {values.shape}") from error


# Programs read this table, and add to it.
_load_functions: dict[str, Loader] = {
    **dict.fromkeys((".bmp", ".jpg", ".jpeg", ".png", ".gif", ".tif", ".tiff", ".dcm"), load_image),
    ".csv": load_csv,
    ".npy": load_npy,
    ".wav": load_audio,
}


def load(ext: str) -> Loader:
    """The function that reads files with this extension."""
    if ext not in _load_functions:
        known = listing(_load_functions, most=len(_load_functions))
        raise UsageError(f"expected a file that ends in one of {known}, found {ext!r}")
    return _load_functions[ext]


__getattr__ = missing_names(__name__)
