"""Making a dataset from a table, and what that shares with making one from a sensor log."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import counted, listing, located, require
from nnrt.base.folders import staged
from nnrt.data.class_names import in_order, plain_name
from nnrt.data.columns import fits
from nnrt.data.dataset import TABLE_RECIPE
from nnrt.data.encoding import Encoding, Field
from nnrt.data.making.column_roles import Choices, Kind, kinds_of
from nnrt.data.raw_rows import UNLABELLED, inputs_of, targets_of
from nnrt.data.recipe import Recipe
from nnrt.data.records import MISSING, Records
from nnrt.data.splits import DatasetReport, Output, members_of, report_of
from nnrt.data.text import CsvStyle

_INPUTS = (Kind.AMOUNT, Kind.CATEGORY)


class TableOptions(NamedTuple):
    choices: Choices
    style: CsvStyle
    standardize: bool
    known: Encoding | None  # that of a trained model, whose inputs must stay as they are
    shapes: Sequence[Shape]  # of one sample of a model's inputs


class Columns:
    """The inputs and the targets among the columns of some files."""

    def __init__(self, paths: Sequence[Path], options: TableOptions, is_log: bool) -> None:
        self._options, known = options, options.known
        self._kept = list(known.inputs) if known else []
        wanted = [*options.choices.names, *(field.name for field in self._kept)]
        self.records = records = Records(wanted, options.style)
        for path in paths:
            with located(path):
                content = path.read_bytes()
            records.add(content, path)
        self.choices = choices = options.choices.as_in(records)
        apart = {*choices.targets, *choices.ignore, choices.group, choices.time}
        free = [] if known else [name for name in records.names if name not in apart]
        # A model's own targets keep their classes and their statistics.
        own = {records.spelling(y.name): y for y in known.targets} if known else {}
        new = [name for name in choices.targets if name not in own]
        self.kinds = kinds = kinds_of(records, [*free, *new], choices, is_log)
        self._inputs = [name for name in free if kinds[name] in _INPUTS]
        self.notes = [
            f"Left out {name!r}: {kinds[name].value}" for name in free if kinds[name] not in _INPUTS
        ]
        require(
            self._inputs or known,
            "; ".join(["no column is left for the input", *self.notes])
            + ". `numbers` or `categories` keeps one",
        )
        self.targets = [own.get(name) or self._unfitted(name) for name in choices.targets]
        classes = [y.name for y in self.targets if y.categories]
        require(
            len(self.targets) < 2 or not classes,
            f"several targets must all be amounts, but {listing(classes)} holds classes; give "
            "one `target`, or `numbers`",
        )

    def _unfitted(self, name: str) -> Field:
        if self.kinds[name] is Kind.AMOUNT:
            return Field(name)
        classes = self._categories(name, np.arange(len(self.records)))
        require(
            len(classes) > 1,
            f"column {name!r}: expected several classes, found {listing(classes)}; with "
            f"`categories={name!r}`, only an empty cell counts as missing",
        )
        return Field(name, classes)

    def _categories(self, name: str, rows: Array) -> list[str]:
        cells = self.records.categories(name)
        missing = {""} if name in self.choices.categories else MISSING - {"-"}
        found = {cells[row] for row in rows.tolist()}
        return in_order([cell for cell in found if cell.casefold() not in missing])

    def has_input(self) -> Array:
        """Which rows have anything in the columns of the input."""
        names = [*(field.name for field in self._kept), *self._inputs]
        return np.array(list(map(any, zip(*map(self.records.cells, names), strict=True))))

    def contents(self) -> list[bytes]:
        """Of each row's inputs, however their numbers are written."""
        are_amounts = {field.name: not field.categories for field in self._kept}
        are_amounts |= {name: self.kinds[name] is Kind.AMOUNT for name in self._inputs}
        columns = (
            self.records.numbers(name).tolist() if is_amount else self.records.categories(name)
            for name, is_amount in sorted(are_amounts.items())
        )
        return [ascii(row).encode() for row in zip(*columns, strict=True)]

    def fitted(self, plan: Encoding, rows: Array, targets: Array | None) -> Encoding:
        """`plan` with the columns, as the training `rows` and their `targets` show them."""
        inputs = self._kept or [self._fitted(name, rows) for name in self._inputs]
        outputs = self.targets
        if targets is not None and not outputs[0].categories:
            outputs = [
                self._with_statistics(y, values) if y.name in self.kinds else y
                for y, values in zip(outputs, targets.T, strict=True)
            ]
        encoding, shapes = plan._replace(inputs=inputs, targets=outputs), self._options.shapes
        require(
            not shapes or any(fits(encoding.shape, shape) for shape in shapes),
            f"the model takes shape {' or '.join(map(str, shapes))}, but a sample has "
            f"{encoding.shape}, from {listing(encoding.features, most=20)}",
        )
        return encoding

    def _fitted(self, name: str, rows: Array) -> Field:
        if self.kinds[name] is Kind.AMOUNT:
            return self._with_statistics(Field(name), self.records.numbers(name)[rows])
        categories = self._categories(name, rows)
        require(categories, f"column {name!r} has no value in a training row; see `ignore`")
        return Field(name, categories)

    def _with_statistics(self, field: Field, values: Array) -> Field:
        known = values[~np.isnan(values)]
        require(len(known), f"column {field.name!r} has no value in a training row; see `ignore`")
        field = field._replace(fill=float(np.median(known)))
        if not self._options.standardize:
            return field
        filled = np.where(np.isnan(values), field.fill, values)
        is_constant = np.ptp(filled.astype(np.float32)) == 0
        return field._replace(
            mean=float(filled.mean()), std=1 if is_constant else filled.std().item()
        )

    def describe(self, encoding: Encoding) -> list[str]:
        lines = [*self.notes, f"Input: {listing(encoding.features, most=20)}"]
        for field in encoding.inputs:
            cells = self.records.cells(field.name)
            if count := sum(x.casefold() in MISSING and x not in field.categories for x in cells):
                usual = "the reading before" if encoding.window else f"the median, {field.fill:g}"
                fill = "no category" if field.categories else usual
                lines.append(
                    f"{field.name!r} is missing in {counted(count, 'row')}, which get {fill}"
                )
        if targets := encoding.targets:
            kind = "classes" if encoding.classes else "amounts"
            lines.append(f"Target: {listing(y.name or 'the folders' for y in targets)}, as {kind}")
        return lines


def make_table_dataset(path: Path, options: TableOptions, output: Output) -> DatasetReport:
    require(options.choices.targets, "expected a `target`, as the model names none")
    output.guard.protect(lambda: [path])
    columns = Columns([path], options, is_log=False)
    records, notes = columns.records, list[str]()
    targets = targets_of(records, columns.targets)
    classes = columns.targets[0].classes
    rows = np.flatnonzero(is_labelled(targets, bool(classes)))
    if absent := len(records) - len(rows):
        notes.append(f"Left out {counted(absent, 'row')} with no target")
    require(len(rows), f"{path}: no row has a value for every target")
    has_input = columns.has_input()[rows]
    if blank := int((~has_input).sum()):
        notes.append(f"Left out {counted(blank, 'row')} with no input")  # such as one of totals
    rows = rows[has_input]
    require(len(rows), f"{path}: no row has both an input and a target")
    labels = targets[rows, 0] if classes else None
    if group := columns.choices.group:
        held = output.held_out_groups(np.take(records.categories(group), rows).tolist(), labels)
        require(
            held.any() or not output.share,
            f"column {group!r} has too few different values to keep some for validation",
        )
    else:
        held = output.held_out(_lots(columns.contents(), output)[rows], labels)
    encoding = columns.fitted(Encoding([]), rows[~held], targets[rows[~held]])
    numbers = np.hstack([inputs_of(records, encoding), targets])[rows]
    records.finish()
    used = {records.spelling(field.name) for field in (*encoding.inputs, *encoding.targets)}
    comments = {f"#{plain_name(x)}": records.cells(x) for x in records.names if x not in used}

    def cells(sample: int) -> list[str]:
        return [*spelled(numbers[sample]), *(each[rows[sample]] for each in comments.values())]

    with staged(output.folder, "dataset", output.guard) as draft:
        headings = [*encoding.input_headings, *encoding.target_headings, *comments]
        files = [*output.write(draft, headings, cells, held), save(encoding, draft, output)]
    members = members_of(labels, len(classes))
    notes = [*columns.describe(encoding), *notes]
    return report_of(classes, members, held, encoding.shape, files, notes=notes)


def _lots(keys: Sequence[bytes], output: Output) -> Array:
    """A row that is there twice stays on one side, unless most are, as in a survey."""
    if 2 * len(set(keys)) < len(keys):
        keys = [b"%d" % row for row in range(len(keys))]
    return np.array(list(map(output.lot, keys)))


def is_labelled(targets: Array, are_classes: bool) -> Array:
    return np.asarray(~(targets == UNLABELLED if are_classes else np.isnan(targets)).any(axis=1))


def spelled(numbers: Array) -> list[str]:
    return [f"{number:.15g}" for number in numbers.tolist()]


def save(encoding: Encoding, draft: Path, output: Output) -> Path:
    (draft / TABLE_RECIPE).write_bytes(Recipe(table=encoding).serialized())
    return output.folder / TABLE_RECIPE
