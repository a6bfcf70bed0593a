"""Making a dataset from pictures and the boxes round their objects."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, listing, require
from nnrt.base.folders import staged
from nnrt.data import boxes
from nnrt.data.class_folders import Form, completed, for_each, record_resizing, store_pictures
from nnrt.data.class_names import Classes, distinct, in_order, plain_name
from nnrt.data.making.annotations import Box, is_annotation, names_file, read_boxes, read_names
from nnrt.data.making.pairs import pairs_in, stems_of
from nnrt.data.recipe import Recipe
from nnrt.data.splits import DatasetReport, Output, report_of
from nnrt.data.text import write_csv


def make_box_dataset(
    source: Path, folder: Path, labels: Sequence[str], form: Form, recipe: Recipe, output: Output
) -> DatasetReport:
    pairs = pairs_in(source, folder, is_annotation, ".txt or .xml file", output)
    stems, form, notes = stems_of(pairs), completed(form, list(pairs)), []
    is_yolo = any(path.suffix.lower() == ".txt" for path in pairs.values())
    if is_yolo and not labels and (listed := names_file(folder)):
        output.guard.protect(lambda: [listed])
        labels = read_names(listed)
        notes.append(f"The names of the classes are from {listed}")
    with staged(output.folder, "dataset", output.guard) as draft:
        stored = store_pictures(stems, draft, form, recipe, output)
        sizes = {path: each.size for path, each in zip(pairs.values(), stored, strict=True)}
        found = dict(
            zip(sizes, for_each(list(sizes), lambda x: read_boxes(x, sizes[x])), strict=True)
        )
        classes = Classes(labels or _classes_in(folder, found))
        tables = for_each(list(found), lambda path: _numbered(found[path], classes))
        tables = [
            _placed(table, each.size, form, recipe)
            for table, each in zip(tables, stored, strict=True)
        ]
        most = max(1, *map(len, tables))
        places = [f"./boxes/{Path(stem).name}.csv" for stem in stems.values()]
        (draft / "boxes").mkdir()
        for place, table in zip(places, tables, strict=True):
            rows = boxes.padded(table, most).round(6).tolist()
            write_csv(draft / place, (), (((), [f"{x:g}" for x in row]) for row in rows))
        held = output.held_out([each.lot for each in stored])
        names = distinct(list(map(plain_name, classes.names)))
        headings = ["x:image", ";".join([f"y:{boxes.LABEL}", *names])]
        files = output.write(draft, headings, lambda i: [stored[i].cell, places[i]], held)
        record_resizing(draft, stored, recipe)
    notes.append(f"Each picture has a table of shape {(most, boxes.WIDTH)} for its boxes")
    if lost := sum(map(len, found.values())) - sum(map(len, tables)):
        notes.append(f"The crop cut off {lost:,} of the boxes")
    owners = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    numbers = np.concatenate(tables)[:, 0]
    members = [np.unique(owners[numbers == number]) for number in range(len(names))]
    converted = sum(each.changes is not None for each in stored)
    return report_of(names, members, held, form, files, converted, notes)


def _classes_in(folder: Path, found: Mapping[Path, Sequence[Box]]) -> list[str]:
    labels = {box.label for each in found.values() for box in each}
    require(labels, f"{folder}: expected boxes, found only empty files")
    numbers = [label for label in labels if isinstance(label, int)]
    require(
        len(numbers) in (0, len(labels)),
        f"{folder}: some files number their classes and others name them; give the names in the "
        "order of their numbers with `labels`",
    )
    return list(map(str, range(max(numbers) + 1))) if numbers else in_order(set(map(str, labels)))


def _numbered(found: Sequence[Box], classes: Classes) -> Array:
    rows = []
    for label, *place in found:
        number = label if isinstance(label, int) else classes.number_of(label)
        if number is None or number >= len(classes.names):
            raise NnrtError(
                f"it has the class {label!r}, but the {len(classes.names)} classes are "
                f"{listing(classes.names)}; `labels` names others"
            )
        rows.append([number, *place])
    return np.array(rows, float).reshape(-1, boxes.WIDTH)


def _placed(table: Array, size: tuple[int, int], form: Form, recipe: Recipe) -> Array:
    """Where the boxes are once their picture of `size` has been made to fit."""
    if recipe.resize == "stretch":
        return table
    own, wanted = np.array(size), np.array([form.width, form.height])
    if recipe.resize == "pad":  # in whole pixels, as the picture is
        inner = (own * min(wanted / own)).round().clip(1)
        zoom, shift = inner / wanted, ((wanted - inner) // 2 - (wanted - inner) / 2) / wanted
    else:
        zoom, shift = own * max(wanted / own) / wanted, np.zeros(2)
    moved = boxes.moved(table, zoom, shift)
    return np.asarray(moved[moved[:, 0] >= 0])
