"""Making a dataset of windows from sensor logs. No row is in windows of both sides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import counted, listing, require
from nnrt.base.folders import staged
from nnrt.data.arrays import TEXT_EXTENSIONS
from nnrt.data.class_folders import classes_in, files_apart_from, require_apart
from nnrt.data.class_names import in_order
from nnrt.data.encoding import Encoding, Field
from nnrt.data.listing import tell_of_unread
from nnrt.data.making.column_roles import Kind
from nnrt.data.making.tables import Columns, TableOptions, is_labelled, save, spelled
from nnrt.data.raw_rows import inputs_of, targets_of
from nnrt.data.records import Records
from nnrt.data.splits import DatasetReport, Output, members_of, report_of
from nnrt.data.text import write_csv
from nnrt.data.windows import recordings_in, windows_in

SplitBy = Literal["time", "recording"]
_FILES_IN_A_FOLDER = 1000


class Windowing(NamedTuple):
    size: int
    stride: int
    split: SplitBy | None
    mixed: bool


def make_log_dataset(
    source: Path, options: TableOptions, windowing: Windowing, output: Output
) -> DatasetReport:
    """`source` is a file or a folder. Without a target, its subfolders name the classes."""
    require_apart(source, output.folder / "windows")
    paths = _logs_in(source, output.folder, by_class=not options.choices.targets)
    output.guard.protect(lambda: paths)
    columns = Columns(list(paths), options, is_log=True)
    records, targets = columns.records, _targets(columns, paths)
    has_classes = bool(columns.targets and columns.targets[0].categories)
    size, stride, split, mixed = windowing
    plan = Encoding([], [], size, stride, _time_column(columns), columns.choices.group, mixed)
    labels = targets[:, 0] if targets is not None and has_classes else None
    windows, owners = windows_in(records, plan, labels)
    if targets is not None:
        known = is_labelled(targets[windows[:, -1]], has_classes)
        require(known.any(), f"{source}: no window ends in a row that has a target")
        windows, owners, targets = windows[known], owners[known], targets[windows[known, -1]]
        labels = targets[:, 0] if has_classes else None

    held = None if split == "time" else _by_recording(columns, owners, labels, split, output)
    notes = [f"Split by {'time' if held is None else 'recording'}"]
    if held is None:
        held = _by_time(owners, None if mixed else labels, output.share)
    kept = held | ~np.isin(windows, windows[held]).any(axis=1)
    if not kept.all():
        notes[0] += f", without {counted(int((~kept).sum()), 'window')} across the divide"
    _require_both_sides(columns, held, kept, labels, output.share)
    windows, held = windows[kept], held[kept]
    targets, labels = (None if x is None else x[kept] for x in (targets, labels))

    trained = None if targets is None else targets[~held]
    encoding = columns.fitted(plan, np.unique(windows[~held]), trained)
    values = inputs_of(records, encoding)
    records.finish()
    with staged(output.folder, "dataset", output.guard) as draft:
        files = _write(draft, records, encoding, values, windows, targets, held, output)
    members = members_of(labels, len(encoding.classes))
    notes = [*columns.describe(encoding), *notes]
    return report_of(encoding.classes, members, held, encoding.shape, files, notes=notes)


def _logs_in(source: Path, out: Path, by_class: bool) -> dict[Path, str]:
    """Each file, with the class that its folder gives it, if any."""
    if not source.is_dir():
        return {source: ""}
    every = files_apart_from(out, source)
    # Beside other logs, a text file is more often a note than one of them.
    kinds = {path.suffix.lower() for path in every}.intersection(TEXT_EXTENSIONS)
    found = [path for path in every if path.suffix.lower() in (kinds - {".txt"} or kinds)]
    require(found, f"{source}: expected logs ending in {', '.join(TEXT_EXTENSIONS)}, found none")
    if by_class and len({x.relative_to(source).parts[0] for x in found if x.parent != source}) > 1:
        classes = classes_in(source, every, set(found).__contains__)
        return {path: name for name, paths in classes.items() for path in paths}
    tell_of_unread(source, every, found)
    return dict.fromkeys(found, "")


def _targets(columns: Columns, folders: Mapping[Path, str]) -> Array | None:
    """Those of each row."""
    if columns.targets:
        return targets_of(columns.records, columns.targets)
    if not any(folders.values()):
        columns.notes.append("There is no `target`, so the dataset has only x")
        return None
    classes = in_order(set(folders.values()))
    columns.targets = [Field("", classes)]  # which no column holds
    numbers = [classes.index(name) for name in folders.values()]
    return np.repeat(numbers, [len(file.rows) for file in columns.records.files])[:, None]


def _time_column(columns: Columns) -> str:
    """Of a column of dates and one of times of day, the latter tells more rows apart."""
    if columns.choices.time:
        return columns.choices.time
    for kind in (Kind.TIME, Kind.COUNTER):
        if names := [name for name, found in columns.kinds.items() if found is kind]:
            return max(names, key=lambda name: len(set(columns.records.cells(name))))
    return ""


def _by_recording(
    columns: Columns, owners: Array, labels: Array | None, split: SplitBy | None, output: Output
) -> Array | None:
    """None if the user has left the choice open, and the recordings are too few."""
    group, contents = columns.choices.group, columns.contents()
    keys = [
        name if group else output.lot(b"".join(contents[row] for row in rows.tolist()))
        for name, rows in recordings_in(columns.records, group)
    ]
    held = output.held_out_groups([keys[owner] for owner in owners.tolist()], labels)
    sides = [set() if labels is None else set(labels[side].tolist()) for side in (held, ~held)]
    if not output.share or (held.any() and sides[0] == sides[1]):
        return held
    if split or group:
        require(
            held.any() and sides[0] <= sides[1],
            f"{counted(len(set(keys)), 'recording')} cannot be shared out so that there is one "
            "for validation and every class is trained; give `split='time'`, or another `seed`",
        )
        return held
    return None


def _by_time(owners: Array, labels: Array | None, share: float) -> Array:
    """The last windows of each class in each recording. Logs often hold one class after another."""
    keys = np.column_stack([owners] if labels is None else [owners, labels])
    _, series = np.unique(keys, axis=0, return_inverse=True)
    held, order = np.zeros(len(owners), bool), np.argsort(series.ravel(), kind="stable")
    for windows in np.split(order, np.cumsum(np.bincount(series.ravel()))[:-1]) if share else ():
        count = min(max(1, round(share * len(windows))), len(windows) - 1)
        held[windows[len(windows) - count :]] = True
    return held


def _require_both_sides(
    columns: Columns, held: Array, kept: Array, labels: Array | None, share: float
) -> None:
    trained, cure = kept & ~held, "choose a smaller `window`"
    require(
        trained.any() and (held.any() or not share),
        f"{counted(len(held), 'window')} cannot be split so that no row is on both sides; {cure}",
    )
    if labels is not None:
        present = set(labels[trained].tolist())
        lost = [x for n, x in enumerate(columns.targets[0].categories) if n not in present]
        require(
            not lost,
            f"no training window has the class {listing(lost)}; {cure}, or give "
            "`mixed_windows=True` to label each window by its last row",
        )


def _write(
    draft: Path,
    records: Records,
    encoding: Encoding,
    values: Array,
    windows: Array,
    targets: Array | None,
    held: Array,
    output: Output,
) -> list[Path]:
    names = [f"./windows/{i // _FILES_IN_A_FOLDER:04}/{i}.csv" for i in range(len(windows))]
    for name, rows in zip(names, windows, strict=True):
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        write_csv(draft / name, (), (((), spelled(row)) for row in values[rows]))

    def cells(sample: int) -> list[str]:
        answers = [] if targets is None else spelled(targets[sample])
        return [names[sample], *answers, records.place(int(windows[sample, 0]))]

    headings = [*encoding.input_headings, *encoding.target_headings, "#from"]
    return [*output.write(draft, headings, cells, held), save(encoding, draft, output)]
