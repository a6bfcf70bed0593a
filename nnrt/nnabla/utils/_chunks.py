"""Writing samples as the chunks of a cache folder, and reading a chunk back."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnrt.base.arrays import Array, as_numbers
from nnrt.base.files import atomic_write
from nnrt.base.npy import read_array
from nnrt.nnabla.config import nnabla_config
from nnrt.nnabla.errors import UsageError
from nnrt.nnabla.utils import _files
from nnrt.nnabla.utils._checks import reading, require_choice
from nnrt.nnabla.utils.progress import progress

Sample = Sequence[Any]  # a value for each variable

# The work on a quicker sample is mostly Python, so threads would only wait for each other.
_SECONDS_WORTH_THREADS = 1e-3


class Chunk(NamedTuple):
    path: Path
    rows: int


def stacked(values: Sequence[Any], variable: str) -> Array:
    try:
        return np.array(values)
    except ValueError as error:
        shapes = list(dict.fromkeys(np.array(value, object).shape for value in values))
        raise UsageError(
            f"the samples of variable {variable!r} must have one shape, "
            f"found {shapes[0]} and {shapes[-1]}"
        ) from error


def read_chunk(path: Path, variables: Sequence[str]) -> list[Array]:
    with reading(path), path.open("rb") as file:
        if path.suffix != ".h5":
            return [read_array(file) for _ in variables]
        import h5py

        with h5py.File(file, "r") as chunk:
            return [chunk[name][()] for name in variables]


def write_cache(source: Any, folder: Path, prefix: str, threads: int | None = None) -> list[Chunk]:
    """Store a data source in its present order. The index comes last, so it lists whole chunks."""
    from concurrent.futures import ThreadPoolExecutor

    from nnrt.data.cache import INDEX, NAMES, ORDER, ORIGINAL

    settings = nnabla_config["DATA_ITERATOR"]
    suffix, most = settings["cache_file_format"], int(settings["data_source_file_cache_size"])
    require_choice("cache_file_format", suffix, (".npy", ".h5"))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / INDEX).unlink(missing_ok=True)
    threads = threads or int(settings["data_source_file_cache_num_of_threads"])
    chunks, is_slow = [], False
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, source.size, most):
            progress("Create cache", start / source.size)
            positions, began = range(start, min(start + most, source.size)), time.perf_counter()
            each: Callable[..., Iterable[Sample]] = pool.map if is_slow else map
            samples = list(each(lambda position: _sample(source, position), positions))
            is_slow |= time.perf_counter() - began > _SECONDS_WORTH_THREADS * len(positions)
            path = folder / f"{prefix}_{start:08}_{positions[-1]:08}{suffix}"
            _write_chunk(path, samples, source.variables)
            chunks.append(Chunk(path, len(positions)))
    if source._original_source_uri is not None:
        _files.write(folder / ORIGINAL, _files.content_of(source._original_source_uri))
    if source._order is not None and source._original_order is not None:
        _write_rows(folder / ORDER, zip(source._original_order, source._order, strict=False))
    if suffix == ".npy":
        _write_rows(folder / NAMES, ([name] for name in source.variables))
    else:
        (folder / NAMES).unlink(missing_ok=True)  # it tells nnabla that the chunks are .npy files
    _write_rows(folder / INDEX, ((path.name, rows) for path, rows in chunks))
    progress(None)
    return chunks


def _sample(source: Any, position: int) -> Sample:
    sample: Sample | None = source._get_data(position)
    if sample is None:
        raise UsageError(f"a cache needs every sample, but sample {position} is None")
    return sample


def _write_chunk(path: Path, samples: Sequence[Sample], variables: Sequence[str]) -> None:
    arrays = []
    for number, name in enumerate(variables):
        values = as_numbers(
            stacked([sample[number] for sample in samples], name), f"the cached variable {name!r}"
        )
        is_array = isinstance(samples[0][number], np.ndarray)
        arrays.append(values if is_array else values.astype(np.float32))  # as in nnabla's caches
    with atomic_write(path, durable=False) as file:
        if path.suffix == ".h5":
            import h5py

            with h5py.File(file, "w") as chunk:
                chunk.update(zip(variables, arrays, strict=True))
        else:
            for array in arrays:
                np.save(file, array)


def _write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    from nnrt.data.text import write_csv

    write_csv(path, (), (((), row) for row in rows))
