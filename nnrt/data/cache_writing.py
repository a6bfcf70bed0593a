"""Writing a cache folder as nnabla does."""

import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import located, require
from nnrt.base.folders import HIDDEN, is_half_replaced, staged
from nnrt.base.guard import Guard
from nnrt.data.cache import INDEX, NAMES, ORDER, ORIGINAL, Cache, is_cache
from nnrt.data.columns import Column
from nnrt.data.dataset import APPLIED, applied_to, open_dataset, overview
from nnrt.data.sample_reader import Reading
from nnrt.data.storage import Budget
from nnrt.data.text import ANY_STYLE, write_csv

_CHUNK_ROWS = 100
_NNABLA_SEED = 313
_OF_A_CACHE = ("cache_*.npy", "cache_*.h5", INDEX, NAMES, ORDER, ORIGINAL)


def write_cache(
    source: Path, folder: Path, shuffle: bool, normalize: bool, threads: int | None, force: bool
) -> int:
    """Returns the number of rows. An earlier cache goes only once the new one is whole."""
    with located(folder):
        require(folder.is_dir() or not folder.exists(), "expected a folder, found a file")
        is_empty = not folder.exists() or all(path.name == HIDDEN for path in folder.iterdir())
        is_free = is_empty or is_half_replaced(folder)
    require(is_free or force, f"{folder} exists; -F replaces it")
    require(
        is_free or is_cache(folder),
        f"{folder}: expected a cache or an empty folder to replace, found other files in it",
    )
    dataset = open_dataset(source, overview(source, ()).variables, Reading(), Budget(0))
    (guard := Guard()).protect(dataset.files)
    order = np.arange(len(dataset))
    if shuffle:
        np.random.RandomState(_NNABLA_SEED).shuffle(order)
    chunks = {}
    for start in range(0, len(order), _CHUNK_ROWS):
        rows = order[start : start + _CHUNK_ROWS]
        chunks[f"cache_{start:08}_{start + len(rows) - 1:08}.npy"] = rows
    with staged(folder, "cache", guard, named=_OF_A_CACHE) as draft:

        def write_chunk(name: str) -> None:
            with (draft / name).open("wb") as file:
                for variable, column in dataset.columns.items():
                    np.save(file, _stored(variable, column, chunks[name], normalize))

        with ThreadPoolExecutor(threads or os.cpu_count()) as pool:
            list(pool.map(write_chunk, chunks))
        _write_list(draft / INDEX, ((name, len(rows)) for name, rows in chunks.items()))
        _write_list(draft / NAMES, ((name,) for name in dataset.columns))
        if not isinstance(dataset.table, Cache):
            shutil.copyfile(source, draft / ORIGINAL)
        elif (positions := dataset.table.original_order()) is not None:
            shutil.copyfile(source / ORIGINAL, draft / ORIGINAL)
            order = np.argsort(positions)[order]
        _write_list(draft / ORDER, enumerate(order))
        if (applied := applied_to(source, ANY_STYLE)).given:
            (draft / APPLIED).write_bytes(applied.serialized())
    return len(order)


def _stored(name: str, column: Column, rows: Array, normalize: bool) -> Array:
    """Whoever reads a cache scales its unsigned integers, so only pixels are stored as such."""
    values = column.read(rows, column.sample_shape)
    if normalize or column.divisor == 1:
        return values
    pixels = (values * column.divisor).round().clip(0, column.divisor)
    require(
        np.array_equal(pixels / np.float32(column.divisor), values),
        f"variable {name!r} mixes pixels with deeper ones or other data; -N stores all as floats",
    )
    return pixels.astype(np.min_scalar_type(column.divisor))


def _write_list(path: Path, rows: Iterable[Iterable[object]]) -> None:
    write_csv(path, (), (((), row) for row in rows))
