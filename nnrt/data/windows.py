"""Cutting a sensor log into windows, none of which spans two recordings or a gap in time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnrt.base.arrays import Array
from nnrt.base.errors import located, require
from nnrt.base.limits import check_memory
from nnrt.data.encoding import Encoding
from nnrt.data.records import Records
from nnrt.data.times import seconds_of

# A gap is a step this many times as long as nine in ten are. Radios deliver rows in bursts.
_GAP, _USUAL = 5, 0.9
_MOST_STEPS_BACK = 0.1  # of all steps; a few are a clock that starts again


class Recording(NamedTuple):
    group: str  # its value in the column that tells recordings apart, if there is one
    rows: Array


def recordings_in(records: Records, group: str) -> list[Recording]:
    """Each file is one, or has one for each value of the column `group`."""
    names = records.categories(group) if records.spelling(group) else [""] * len(records)
    found = []
    for file in records.files:
        rows: dict[str, list[int]] = {}
        for row in file.rows:
            rows.setdefault(names[row], []).append(row)
        found += [Recording(name, np.array(each)) for name, each in rows.items()]
    return found


def stretches_in(records: Records, encoding: Encoding) -> Iterator[tuple[int, Array]]:
    """The rows that follow each other with no gap, and the number of their recording."""
    times = None
    if name := records.spelling(encoding.time):
        times = seconds_of(records.cells(name))
        times = records.numbers(name) if times is None else times
    for number, (_, rows) in enumerate(recordings_in(records, encoding.group)):
        breaks = np.arange(0)
        if times is not None:
            with located(f"column {name!r}"):
                breaks = _breaks(records, rows, np.diff(times[rows]))
        yield from ((number, stretch) for stretch in np.split(rows, breaks))


def _breaks(records: Records, rows: Array, steps: Array) -> Array:
    back, forward = np.flatnonzero(steps < 0), steps[steps > 0]
    if len(back):
        require(
            len(back) <= _MOST_STEPS_BACK * (len(back) + len(forward)),
            f"{records.place(int(rows[back[0] + 1]))}: the time goes back, as it does in "
            f"{len(back):,} rows; sort the rows with the earliest first or, if they are of "
            "several sensors, name the column that tells those apart with `group`",
        )
    longest = _GAP * np.quantile(forward, _USUAL, method="lower") if len(forward) else np.inf
    return np.flatnonzero((steps < 0) | (steps > longest)) + 1


def windows_in(records: Records, encoding: Encoding, labels: Array | None) -> tuple[Array, Array]:
    """The rows of each window, and the number of its recording.

    `labels` has each row's class. Unless the encoding allows it, no window has two.
    """
    size, stride = encoding.window, encoding.stride
    parts, owners, longest = [], [], 0
    is_cut = labels is not None and not encoding.mixed_windows
    classes = labels if labels is not None and is_cut else np.zeros(len(records))
    for number, stretch in stretches_in(records, encoding):
        for rows in np.split(stretch, np.flatnonzero(np.diff(classes[stretch])) + 1):
            longest = max(longest, len(rows))
            if len(rows) >= size:
                parts.append(sliding_window_view(rows, size)[::stride])
                owners += [number] * len(parts[-1])
    require(
        parts,
        f"a window has {size:,} rows, but the longest stretch with no gap in time"
        f"{' and no change of class' * is_cut} has {longest:,}",
    )
    check_memory(8 * len(owners) * size * (1 + len(encoding.features)))
    return np.concatenate(parts), np.array(owners)


def held(values: Array, records: Records, encoding: Encoding) -> Array:
    """With each missing reading replaced by the last one before it, as a sensor would hold it."""
    is_known = ~np.isnan(values)
    if is_known.all():
        return values
    values = values.copy()
    for _, rows in stretches_in(records, encoding):
        latest = np.maximum.accumulate(is_known[rows] * np.arange(len(rows))[:, None])
        values[rows] = np.take_along_axis(values[rows], latest, axis=0)
    return values
