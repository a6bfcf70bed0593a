"""Batches from a dataset's CSV or cache folder."""

import functools
import itertools
import os
import warnings
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Protocol

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, NnrtWarning, listing, located, require
from nnrt.base.files import checksum
from nnrt.data.cache import ORIGINAL, Cache
from nnrt.data.class_names import Classes
from nnrt.data.columns import Column, NumberColumn, RenumberedBoxes, RenumberedColumn, fits
from nnrt.data.encoding import WINDOW_HEADING, Encoding
from nnrt.data.images import IMAGE_EXTENSIONS
from nnrt.data.raw_rows import RawRows
from nnrt.data.recipe import Recipe
from nnrt.data.records import MissingColumnsError
from nnrt.data.sample_reader import USUAL_INPUT, USUAL_TARGET, Labels, Reading, SampleReader
from nnrt.data.sheet import Sheet
from nnrt.data.storage import Budget, Spool
from nnrt.data.table import Table
from nnrt.data.text import ANY_STYLE, CsvStyle

APPLIED = ".nnrt-recipe.json"  # says what was done to the copies of pictures or sounds below it
TABLE_RECIPE = "nnrt_recipe.json"  # beside the CSVs that were made from a table or a log
_COPIED = (*IMAGE_EXTENSIONS, ".wav")
_NUMBERS_AT_ONCE = 2**16
_FIRST_ROWS = 30  # among which the first sample is, below any title
_MOST_COMPARED = 2**30  # bytes of files whose content counts in a digest; of others, the size


class Source(Protocol):
    """Where a dataset's rows come from."""

    path: Path

    def __len__(self) -> int: ...

    def place(self, row: int) -> str:
        """How messages name a row."""

    def files(self) -> Iterator[str]:
        """Those that hold its samples."""


@dataclass
class Dataset:
    """Decodes each file when it is first needed."""

    table: Source
    columns: dict[str, Column]
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)  # by variable
    boxes: Collection[str] = ()  # the variables that hold such

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def batch(self, rows: Array, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        """`shapes` has the shape of one sample of each variable."""
        return {name: self.columns[name].read(rows, shape) for name, shape in shapes.items()}

    def prefetch(self, rows: Array, shapes: Mapping[str, Shape]) -> None:
        """Start decoding for a later `batch`, which gives the same results and errors without."""
        for name, shape in shapes.items():
            self.columns[name].prefetch(rows, shape)

    def numbers(self, name: str) -> Iterator[tuple[Array, Array]]:
        """All rows and their values, a block at a time, if the CSV itself holds the variable."""
        column = self.columns[name]
        stored = column.source if isinstance(column, RenumberedColumn) else column
        if isinstance(stored, NumberColumn):
            shape = column.sample_shape
            step = max(1, _NUMBERS_AT_ONCE // shape[0])
            for start in range(0, len(self), step):
                rows = np.arange(start, min(start + step, len(self)))
                yield rows, column.read(rows, shape)

    def renumber(self, name: str, classes: Sequence[str], cure: str) -> None:
        """Give the labels in `name` the numbers that their classes' names have in `classes`."""
        with located(self.table.path):
            numbers = Classes(classes).numbers_of(self.class_names[name], cure)
        if numbers != list(range(len(numbers))):
            kind = RenumberedBoxes if name in self.boxes else RenumberedColumn
            self.columns[name] = kind(self.columns[name], numbers, self.table.place)
        self.class_names[name] = classes

    def files(self) -> Iterator[str]:
        """All that it reads."""
        yield str(self.table.path)
        yield from self.table.files()

    def digest(self) -> int:
        """It changes with the samples, but not with their place on the disk."""
        names = sorted((name, list(each)) for name, each in self.class_names.items() if each)
        cells = self.table.checksum() if isinstance(self.table, Table) else 0
        total, left = zlib.crc32(ascii(names).encode(), cells), _MOST_COMPARED
        for path in self.table.files():
            with located(path):
                left -= (size := Path(path).stat().st_size)
                total = zlib.crc32((checksum(path) if left >= 0 else str(size)).encode(), total)
        return total


def places_of(uri: str, model_paths: Sequence[str]) -> list[Path]:
    """Where a model's dataset may be: beside the model, then in the working folder."""
    on_windows_drive = PureWindowsPath(uri).drive and not uri.startswith("/")
    if not uri or "\0" in uri or "://" in uri or (on_windows_drive and os.name != "nt"):
        return []
    relative = uri.replace("\\", "/")
    beside = [Path(path).parent / relative for path in model_paths[:1]]
    return list(dict.fromkeys([*beside, Path(relative)]))


def open_dataset(path: Path, wanted: Collection[str], reading: Reading, budget: Budget) -> Dataset:
    """The variables in `wanted` that the CSV or cache folder at `path` has."""
    if path.is_dir():
        readers = {name: SampleReader(name, reading) for name in wanted}
        cache = Cache(path)
        names = [name for name in wanted if name in cache.variables]
        classes, cells = _original(path, names, reading.style)
        columns = {n: cache.column(n, readers[n], budget, cells.get(n, "")) for n in names}
        return Dataset(cache, columns, classes)
    if USUAL_INPUT in wanted and (encoding := reading.encoding_of(USUAL_INPUT)):
        try:
            return _raw_dataset(RawRows(path, encoding, reading.style), encoding, reading, budget)
        except MissingColumnsError as refusal:
            _require_encoded(path, wanted, encoding, reading.style, refusal)
    sheet = Sheet(path, wanted, reading.style)
    table = Table(sheet, reading, budget)
    boxes = [name for name in sheet.columns if sheet.holds_boxes(name) and table.has_files(name)]
    # A loss that is written out, such as Dice's, does not show that it takes a mask. Names do.
    counts = {n: len(sheet.class_names(n)) for n in sheet.columns if n in reading.unscaled}
    masks: dict[str, Labels] = {
        n: "binary" if k == 2 else "classes" for n, k in counts.items() if k
    }
    reading = replace(reading, boxes=boxes, labels={**masks, **reading.labels})
    columns = {name: table.column(name, SampleReader(name, reading)) for name in sheet.columns}
    classes = {
        n: sheet.class_names(n) or (reading.classes if table.has_names(n) else ()) for n in columns
    }
    return Dataset(table, columns, classes, boxes)


def _raw_dataset(rows: RawRows, encoding: Encoding, reading: Reading, budget: Budget) -> Dataset:
    shape = reading.shapes.get(USUAL_INPUT, encoding.shape)
    require(
        fits(encoding.shape, shape),
        f"{rows.path}: the network expects shape {shape}, found {encoding.shape}",
    )
    if reading.needs_targets and rows.targets is not None and np.isnan(rows.targets).any():
        place = rows.place(np.argwhere(np.isnan(rows.targets))[0, 0])
        raise NnrtError(f"{place}: a target is missing; `nnrt dataset` leaves such rows out")
    columns: dict[str, Column] = {}
    for name, values in ((USUAL_INPUT, rows.inputs), (USUAL_TARGET, rows.targets)):
        if values is not None:
            (spool := Spool(budget)).append(values.astype(np.float32).tobytes())
            columns[name] = NumberColumn(f"{rows.path}: variable {name!r}", spool, values[0].size)
    return Dataset(
        rows, columns, {USUAL_TARGET: encoding.classes} if USUAL_TARGET in columns else {}
    )


def _require_encoded(
    path: Path, wanted: Collection[str], encoding: Encoding, style: CsvStyle, refusal: NnrtError
) -> None:
    """A CSV that lacks the table's own columns must have the numbers that they become."""
    try:
        sheet = Sheet(path, wanted, style)
    except NnrtError:
        raise refusal from None
    if sheet.columns.keys() <= {USUAL_TARGET}:
        raise refusal
    headings = sheet.headings_of(USUAL_INPUT)
    sign = WINDOW_HEADING if encoding.window else ":"
    if headings and all(sign in heading for heading in headings):
        require_same_columns(path, headings, encoding)


def require_same_columns(path: Path, headings: Sequence[str], encoding: Encoding) -> None:
    for found, expected in itertools.zip_longest(headings, encoding.input_headings):
        require(
            found == expected,
            f"{path}: the model was trained with {listing(filter(None, [expected]))} where this "
            f"has {listing(filter(None, [found]))}; `nnrt dataset --model MODEL` makes a dataset "
            "with the model's columns",
        )


def encoding_beside(path: Path, style: CsvStyle) -> Encoding | None:
    """That which the CSV at `path` was made with, if it was made from a table or a log."""
    if not (path.is_file() and (record := path.with_name(TABLE_RECIPE)).is_file()):
        return None
    with located(record):
        encoding = Recipe.parsed(record.read_bytes(), "it").table
    headings = Sheet(path, [USUAL_INPUT], style).headings_of(USUAL_INPUT)
    if encoding and headings == encoding.input_headings:
        return encoding
    message = f"{record} describes other columns than {path} has, so it is not used"
    warnings.warn(message, NnrtWarning, stacklevel=2)
    return None


def applied_to(path: Path, style: CsvStyle) -> Recipe:
    """What nnrt did to the pictures or sounds of the CSV or cache at `path` as it copied them."""
    places = [path]
    if not path.is_dir():
        sheet = Sheet(path, (), style)
        with located(path):
            first = itertools.islice(sheet.rows(), _FIRST_ROWS)
            cells = [x for row in first for x in row.cells if x.lower().endswith(_COPIED)]
        places = [(path.parent / cell.replace("\\", "/")).parent.parent for cell in cells[:1]]
    for record in filter(os.path.isfile, (folder / APPLIED for folder in places)):
        with located(record):
            return Recipe.parsed(record.read_bytes(), "it")
    return Recipe()


def _original(
    cache: Path, variables: Collection[str], style: CsvStyle
) -> tuple[dict[str, Sequence[str]], dict[str, str]]:
    """Each variable's class names and first cell, if the cache has a copy of its CSV."""
    if not (variables and (cache / ORIGINAL).is_file()):
        return {}, {}
    sheet = Sheet(cache / ORIGINAL, variables, style)
    with located(sheet.path):
        first = dict(enumerate(next((row.cells for row in sheet.rows()), [])))
    cells = {name: first.get(columns[0], "") for name, columns in sheet.columns.items()}
    return {name: sheet.class_names(name) for name in sheet.columns}, cells


class Overview(NamedTuple):
    path: Path
    rows: int
    variables: list[str]  # all of them, spelled as the caller expects where only the case differs
    class_names: Mapping[str, Sequence[str]]
    widths: dict[str, int]  # the columns of each variable or, in a cache, its elements
    style: CsvStyle
    boxes: Collection[str] = ()


def overview(path: Path, expected: Collection[str], style: CsvStyle = ANY_STYLE) -> Overview:
    """What a dataset holds, without checking its rows. `expected` helps to find the header."""
    if path.is_dir():
        cache = Cache(path)
        names, _ = _original(path, cache.variables, style)
        return Overview(path, len(cache), cache.variables, names, cache.widths, style)
    sheet = Sheet(path, expected, style)
    spelled = {name.lower(): name for name in sheet.columns}
    variables = [n if n in sheet.columns else spelled.get(n.lower(), n) for n in sheet.variables]
    sheet = Sheet(path, variables, style)
    with located(path):
        rows = sum(1 for _ in sheet.rows())
        require(rows, "expected rows of samples below the header, found none")
    names = {name: sheet.class_names(name) for name in sheet.columns}
    widths = {name: len(indices) for name, indices in sheet.columns.items()}
    boxes = list(filter(sheet.holds_boxes, sheet.columns))
    return Overview(path, rows, list(sheet.columns), names, widths, style, boxes)


class RowOrder:
    """An endless walk through the rows. A batch that passes the end goes on from the start."""

    def __init__(self, count: int, shuffle: bool, seed: tuple[int, ...]) -> None:
        self._count, self._shuffle, self._seed = count, shuffle, seed
        self.position = 0
        self._order = functools.lru_cache(2)(self._pass)  # since `peek` looks into the next

    def take(self, count: int) -> Array:
        rows = self.peek(count)
        self.position += count
        return rows

    def peek(self, count: int) -> Array:
        """The rows that `take` would give."""
        parts, position, end = [np.arange(0)], self.position, self.position + count
        while position < end:
            number, start = divmod(position, self._count)
            parts.append(self._order(number)[start : start + end - position])
            position += len(parts[-1])
        return np.concatenate(parts)

    def _pass(self, number: int) -> Array:
        rows = np.arange(self._count)
        if self._shuffle:
            np.random.default_rng([*self._seed, number]).shuffle(rows)
        return rows
