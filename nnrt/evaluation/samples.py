"""What a run reads: a dataset, or a folder of images. Each also has rows of text to repeat."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import listing, located, require
from nnrt.data.cache import ORIGINAL, Cache
from nnrt.data.cell_files import FILE_EXTENSIONS
from nnrt.data.class_folders import images_in
from nnrt.data.columns import Column, DecodedColumn, NumberColumn, Sample
from nnrt.data.dataset import Dataset, open_dataset
from nnrt.data.images import ImageSettings, decode, fit
from nnrt.data.sample_reader import Fitting, Report
from nnrt.data.sheet import Sheet
from nnrt.data.storage import Budget, Spool
from nnrt.data.text import CsvStyle

USUAL_LABEL = "y"
_BUDGET = 2**22  # each row is read once, so there is nothing to gain from keeping it


@dataclass
class Samples:
    dataset: Dataset
    order: Array  # the dataset's rows, as the results list them
    headings: Sequence[str]
    cells: Iterator[Sequence[str]]
    class_names: Mapping[str, Sequence[str]]  # by variable


def read_dataset(
    path: Path,
    wanted: Sequence[str],
    normalize: bool,
    absolute: bool,
    style: CsvStyle,
    fitting: Fitting,
) -> Samples:
    dataset = open_dataset(path, wanted, normalize, Budget(_BUDGET), style, fitting)
    order: Array | None = np.arange(len(dataset))
    if isinstance(dataset.table, Cache):
        order, path = dataset.table.original_order(), path / ORIGINAL
    if order is not None:
        sheet = Sheet(path, list(dataset.columns), style)
        names = {name: sheet.class_names(name) for name in sheet.columns}
        return Samples(
            dataset, order, sheet.headings, _repeated(sheet, len(order), absolute), names
        )
    numbers = ([str(row)] for row in range(len(dataset)))
    return Samples(dataset, np.arange(len(dataset)), ["#row"], numbers, {})


def _repeated(sheet: Sheet, count: int, absolute: bool) -> Iterator[Sequence[str]]:
    def spelled(cell: str) -> str:
        path = cell.replace("\\", "/")
        if absolute:
            return os.path.abspath(sheet.path.parent / path)  # noqa: PTH100 - links stay links
        return path if path.startswith(("./", "/")) or path[1:2] == ":" else f"./{path}"

    is_data = [not heading.startswith("#") for heading in sheet.headings]
    rows = sheet.rows()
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
class _Images:
    path: Path
    files: Sequence[Path]

    def __len__(self) -> int:
        return len(self.files)

    def place(self, row: int) -> str:
        return str(self.files[row])


def read_images(
    folder: Path,
    inputs: Mapping[str, Shape],
    settings: ImageSettings,
    report: Report,
    classes: Sequence[str],
    out: Path,
) -> Samples:
    """Images are made to fit. If all lie in subfolders named after `classes`, those are labels."""
    images = _Images(folder, images_in(folder, apart_from=out))
    with located(folder):
        require(images.files, "expected images or the files of a cache, found none")
        require(
            len(inputs) == 1,
            f"a folder of images feeds one input, but the model has {listing(inputs)}; use a CSV",
        )
    ((name, shape),) = inputs.items()

    def sample(row: int) -> Sample:
        with located(images.files[row]), images.files[row].open("rb") as file:
            pixels, changes = fit(decode(file), shape, settings)
        if changes:
            report(images.place(row), changes)
        return Sample(pixels)

    budget = Budget(_BUDGET)
    columns: dict[str, Column] = {name: DecodedColumn(len(images), sample, images.place, budget)}
    headings, cells = [f"{name}:image"], [[file.absolute().as_posix()] for file in images.files]
    numbers = {str(n): n for n in range(len(classes))} | {c: n for n, c in enumerate(classes)}
    labels = [numbers.get(file.relative_to(folder).parts[0], -1) for file in images.files]
    if min(labels) >= 0 and name != USUAL_LABEL:
        (values := Spool(budget)).append(np.array(labels, np.float32).tobytes())
        columns[USUAL_LABEL] = NumberColumn(str(folder), values, 1)
        headings.append(";".join([f"{USUAL_LABEL}:label", *classes]))
        cells = [[*row, str(label)] for row, label in zip(cells, labels, strict=True)]
    dataset = Dataset(images, columns, has_images=True)
    return Samples(dataset, np.arange(len(images)), headings, iter(cells), {})
