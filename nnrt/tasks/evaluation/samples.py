"""What a run reads: a dataset, arrays or a folder of images. Each has rows of text to repeat."""

import itertools
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import listing, located, require
from nnrt.data.arrays import read_numpy
from nnrt.data.cache import ORIGINAL, Cache
from nnrt.data.cell_files import FILE_EXTENSIONS
from nnrt.data.class_names import Classes
from nnrt.data.columns import ArrayColumn, Column, DecodedColumn, NumberColumn, Sample
from nnrt.data.dataset import Dataset, open_dataset
from nnrt.data.inputs import as_batch
from nnrt.data.listing import files_below, is_picture, tell_of_unread
from nnrt.data.raw_rows import RawRows
from nnrt.data.sample_reader import Reading, SampleReader
from nnrt.data.sheet import Sheet
from nnrt.data.storage import Budget, Spool

USUAL_LABEL = "y"
GENERATED = 64  # samples, where there are no data to say how many
_BUDGET = 2**22  # each row is read once, so there is nothing to gain from keeping it


@dataclass
class Samples:
    dataset: Dataset
    order: Array  # the dataset's rows, as the results list them
    headings: Sequence[str]
    cells: Generator[Sequence[str], None, None]  # which may hold a file open


def read_dataset(path: Path, reading: Reading, absolute: bool) -> Samples:
    """The variables that `reading` has shapes for."""
    dataset = open_dataset(path, list(reading.shapes), reading, Budget(_BUDGET))
    order: Array | None = np.arange(len(dataset))
    if isinstance(dataset.table, RawRows):
        return Samples(
            dataset, np.arange(len(dataset)), dataset.table.headings, dataset.table.cells()
        )
    if isinstance(dataset.table, Cache):
        order, path = dataset.table.original_order(), path / ORIGINAL
    if order is not None:
        sheet = Sheet(path, list(dataset.columns), reading.style)
        return Samples(dataset, order, sheet.headings, _repeated(sheet, len(order), absolute))
    numbers = ([str(row)] for row in range(len(dataset)))
    return Samples(dataset, np.arange(len(dataset)), ["#row"], numbers)


def _repeated(sheet: Sheet, count: int, absolute: bool) -> Generator[Sequence[str], None, None]:
    def spelled(cell: str) -> str:
        path = cell.replace("\\", "/")
        if absolute:
            return os.path.abspath(sheet.path.parent / path)  # noqa: PTH100 - links stay links
        return path if path.startswith(("./", "/")) or path[1:2] == ":" else f"./{path}"

    is_data = [not heading.startswith("#") for heading in sheet.headings]
    with closing(sheet.rows()) as rows:
        for _ in range(count):
            with located(sheet.path):
                row = next(rows, None)
                require(row, f"expected {count} rows, found fewer")
            cells = itertools.chain(row.cells if row else (), itertools.repeat(""))
            yield [
                spelled(cell) if data and cell.lower().endswith(FILE_EXTENSIONS) else cell
                for data, cell in zip(is_data, cells, strict=False)
            ]


@dataclass
class _Arrays:
    path: Path
    count: int

    def __len__(self) -> int:
        return self.count

    def place(self, row: int) -> str:
        return f"{self.path}[{row}]"

    def files(self) -> Iterator[str]:
        return iter(())


def no_data(out: Path) -> Samples:
    """Rows with nothing in them, for a network that has no inputs."""
    rows = np.arange(GENERATED)
    return Samples(Dataset(_Arrays(out, GENERATED), {}), rows, ["#row"], ([str(n)] for n in rows))


def read_arrays(path: Path, shapes: Mapping[str, Shape], reading: Reading) -> Samples:
    """An `.npz` or `.npy` of the inputs that have these `shapes`. It gives no labels."""
    with located(path):
        arrays = read_numpy(path.read_bytes())
        if len(arrays) == len(shapes) == 1:
            arrays = dict(zip(shapes, arrays.values(), strict=True))
        require(
            arrays.keys() >= shapes.keys(),
            f"expected an .npz with an array for each of the inputs {listing(shapes)}, "
            f"found {listing(filter(None, arrays))}",
        )
        batches = {name: as_batch(arrays[name], name, x, reading) for name, x in shapes.items()}
        counts = {x.shape[:1] for x in batches.values()}
        require(
            len(counts) == 1 and counts.isdisjoint([(), (0,)]),
            "expected one or more samples, and as many for each input, found the shapes "
            + ", ".join(f"{name!r} {x.shape}" for name, x in batches.items()),
        )
    ((count,),) = counts
    dataset = Dataset(_Arrays(path, count), {name: ArrayColumn(x) for name, x in batches.items()})
    return Samples(dataset, np.arange(count), ["#row"], ([str(row)] for row in range(count)))


@dataclass
class _Pictures:
    path: Path
    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def place(self, row: int) -> str:
        return str(self.paths[row])

    def files(self) -> Iterator[str]:
        return map(str, self.paths)


def read_pictures(folder: Path, reading: Reading, classes: Sequence[str], out: Path) -> Samples:
    """Subfolders that are named after `classes` give the labels."""
    every = files_below(folder, apart_from=out)
    pictures = _Pictures(folder, list(filter(is_picture, every)))
    with located(folder):
        require(
            pictures.paths,
            "expected images or the files of a cache, found none; `nnrt dataset` makes a "
            "dataset of sounds or logs",
        )
        require(
            len(reading.recipes) == 1,
            f"a folder of images feeds one input, but the model has {listing(reading.recipes)}; "
            "use a CSV",
        )
        tops = [file.relative_to(folder).parts[0] for file in pictures.paths]
        numbers = _class_numbers(list(dict.fromkeys(tops)), classes)
    tell_of_unread(folder, every, pictures.paths)
    (name,), budget = reading.recipes, Budget(_BUDGET)
    reader = SampleReader(name, reading)

    def sample(row: int) -> Sample:
        return reader.files([pictures.place(row)])

    decoded = DecodedColumn(len(pictures), sample, pictures.place, budget)
    columns: dict[str, Column] = {name: decoded}
    headings, cells = [f"{name}:image"], [[file.absolute().as_posix()] for file in pictures.paths]
    if numbers and name != USUAL_LABEL:
        labels = [numbers[top] for top in tops]
        (values := Spool(budget)).append(np.array(labels, np.float32).tobytes())
        columns[USUAL_LABEL] = NumberColumn(str(folder), values, 1)
        headings.append(";".join([f"{USUAL_LABEL}:label", *classes]))
        cells = [[*row, str(label)] for row, label in zip(cells, labels, strict=True)]
    order = np.arange(len(pictures))
    return Samples(Dataset(pictures, columns), order, headings, (row for row in cells))


def _class_numbers(folders: Sequence[str], classes: Sequence[str]) -> dict[str, int]:
    """By the classes' names or else their numbers. Empty if no folder has either."""
    ways = Classes(classes), Classes(list(map(str, range(len(classes)))))
    found = [{x: n for x in folders if (n := way.number_of(x)) is not None} for way in ways]
    numbers = max(found, key=len)
    require(
        len(numbers) in (0, len(folders)),
        f"{listing(numbers, most=3)} name classes, but "
        f"{listing(x for x in folders if x not in numbers)} name none of {listing(classes)}; "
        "rename or move those, or give other names with `labels`",
    )
    return numbers
