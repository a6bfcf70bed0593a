"""Batches from a dataset's CSV."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, located, require
from nnrt.data.arrays import ARRAY_READERS, same_but_for_ones
from nnrt.data.images import as_stored, decode
from nnrt.data.table import Table

_MOST_CACHED_BYTES = 2**30  # for each dataset


class Dataset:
    """Decodes each file when it is first needed. Nothing is resized and no channel is converted."""

    def __init__(self, table: Table, normalize_images: bool) -> None:
        self.table, self._normalize = table, normalize_images
        self._cache: dict[Path, tuple[Array, int]] = {}
        self._room = _MOST_CACHED_BYTES

    def __len__(self) -> int:
        return len(self.table.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.table.numbers or name in self.table.files

    def batch(self, rows: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """`shapes` has the shape of one sample of each variable."""
        return {name: self._column(name, rows, shape) for name, shape in shapes.items()}

    def _column(self, name: str, rows: Array, shape: Shape) -> Array:
        if name in self.table.numbers:
            numbers = self.table.numbers[name]
            require(
                numbers.shape[1] == math.prod(shape),
                f"{self.table.path}: variable {name!r}: the network expects shape {shape}, "
                f"found {numbers.shape[1]} column(s)",
            )
            return numbers[rows].reshape(-1, *shape)
        batch = np.empty((len(rows), *shape), np.float32)
        for position, row in enumerate(rows):
            paths = self.table.files[name][row]
            with located(self.table.place(row)):
                parts = [self._decoded(path) for path in paths]
                for path, (array, _) in zip(paths, parts, strict=True):
                    found = array.shape if len(paths) == 1 else (len(paths), *array.shape)
                    if found != shape and not same_but_for_ones(found, shape):
                        raise NnrtError(
                            f"{path}: variable {name!r}: "
                            f"the network expects shape {shape}, found {found}"
                        )
            for target, (array, divisor) in zip(
                batch[position].reshape(len(paths), -1), parts, strict=True
            ):
                np.divide(array.ravel(), np.float32(divisor), out=target)
        return batch

    def _decoded(self, path: Path) -> tuple[Array, int]:
        """A file's values as it stores them, and what to divide them by."""
        if entry := self._cache.get(path):
            return entry
        with located(path), path.open("rb") as file:
            if reader := ARRAY_READERS.get(path.suffix.lower()):
                entry = reader(file), 1
            else:
                pixels = np.ascontiguousarray(as_stored(decode(file)))
                scaled = self._normalize and pixels.dtype.kind == "u"
                entry = pixels, np.iinfo(pixels.dtype).max if scaled else 1
        if entry[0].nbytes <= self._room:
            self._room -= entry[0].nbytes
            self._cache[path] = entry
        return entry


class RowOrder:
    """An endless walk through the rows. A batch that passes the end goes on from the start."""

    def __init__(self, count: int, shuffle: bool, seed: tuple[int, ...]) -> None:
        self._count, self._shuffle, self._seed = count, shuffle, seed
        self.position = 0
        self._pass: tuple[int, Array] = (-1, np.arange(0))

    def take(self, count: int) -> Array:
        parts = []
        while count:
            number, start = divmod(self.position, self._count)
            parts.append(self._order(number)[start : start + count])
            self.position += len(parts[-1])
            count -= len(parts[-1])
        return np.concatenate(parts)

    def _order(self, number: int) -> Array:
        if self._pass[0] != number:
            rows = np.arange(self._count)
            if self._shuffle:
                np.random.default_rng([*self._seed, number]).shuffle(rows)
            self._pass = number, rows
        return self._pass[1]
