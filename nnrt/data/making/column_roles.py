"""What each column of a table or a log is. Where the data leave that open, the user must say."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, listing, require, require_argument
from nnrt.data.records import MISSING, Records
from nnrt.data.times import seconds_of
from nnrt.data.windows import recordings_in

_MOST_CATEGORIES = 50  # that a column of text gets unless the user asks
_MOST_NUMBERED_CLASSES = 20  # past which whole numbers are amounts, unless they fill a range
_TELLING_ROWS = 8  # fewer may count up, or all differ, by chance
_MOST_PROBLEMS = 10
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_a-zA-Z]+")
_ID_NAME = re.compile(
    r"(.* )?(id|uuid)|index|idx|no|row|key|column|unnamed|番号|"
    r"subject|user|participant|patient|person|session|recording|trial|device"
)
_DATE_WORDS = {"timestamp", "date", "datetime", "時刻", "日時", "日付"}
_TIME_WORDS = {*_DATE_WORDS, "time", "ms", "millis", "seconds", "elapsed", "時間"}
_WITH_UNIT = re.compile(r"[-+]?([$€£¥₹]?)\s*[-+]?\d[\d.,'\u2019\s]*(\D{0,6})")


class Choices(NamedTuple):
    """What the user says of the columns."""

    targets: Sequence[str] = ()
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    ignore: Sequence[str] = ()
    group: str = ""
    time: str = ""

    @property
    def names(self) -> list[str]:
        named = [*self.targets, *self.numbers, *self.categories, *self.ignore]
        return list(dict.fromkeys([*named, *filter(None, [self.group, self.time])]))

    def as_in(self, records: Records) -> "Choices":
        """With the header's spelling of each name."""

        def spelled(names: Sequence[str]) -> list[str]:
            return list(dict.fromkeys(records.spelling(name) or name for name in names))

        (group,), (time,) = spelled([self.group]), spelled([self.time])
        targets, numbers, categories, ignore = map(spelled, self[:4])
        own = Choices(targets, numbers, categories, ignore, group, time)
        for used in (own.targets, [*own.numbers, *own.categories]):
            roles = Counter([*used, *own.ignore, *filter(None, [group, time])])
            twice = [name for name, count in roles.items() if count > 1]
            require_argument(not twice, f"column {listing(twice)} is given two roles")
        return own


class Kind(Enum):
    """The value of one that is left out says why."""

    AMOUNT = "amounts"
    CATEGORY = "categories"
    TIME = "it holds dates or times"
    COUNTER = "it counts the rows"
    ID = "it is an identifier"
    CONSTANT = "it is empty or always the same"


def kinds_of(
    records: Records, names: Sequence[str], choices: Choices, is_log: bool
) -> dict[str, Kind]:
    """All columns that are in doubt are reported together."""
    kinds, problems = {}, []
    recordings = [x.rows for x in recordings_in(records, choices.group)] if is_log else []
    neighbours = np.hstack([[rows[:-1], rows[1:]] for rows in recordings]) if is_log else None
    for name in names:
        try:
            kinds[name] = _kind_of(records, name, choices, neighbours)
        except NnrtError as error:
            problems.append(str(error))
    more = [f"and {len(problems) - _MOST_PROBLEMS} more"] * (len(problems) > _MOST_PROBLEMS)
    require(not problems, "\n  ".join(problems[:_MOST_PROBLEMS] + more))
    return kinds


def _kind_of(records: Records, name: str, choices: Choices, neighbours: Array | None) -> Kind:
    """`neighbours` has, for a log, each row and the next of its recording."""
    if name in choices.categories:
        return Kind.CATEGORY
    if name in choices.numbers:
        return Kind.AMOUNT
    cells = [cell for cell in records.cells(name) if cell.casefold() not in MISSING]
    is_target = name in choices.targets
    if not cells:
        require(not is_target, f"column {name!r} is empty")
        return Kind.CONSTANT
    if not is_target and seconds_of(cells) is not None:
        return Kind.TIME
    values, bad = records.read_numbers(name)
    if not len(bad):
        if is_target:
            return _numeric_target(name, values[~np.isnan(values)])
        if any(re.fullmatch(r"0\d+", cell) for cell in cells) and not _is_id_name(name):
            raise _in_doubt(name, "has leading zeros, as codes do", "numbers", "categories")
        if neighbours is None:
            return _numeric_column(name, values[~np.isnan(values)])
        return _numeric_channel(name, values, np.diff(values[neighbours], axis=0).ravel())
    units = {match and match.groups() for match in map(_WITH_UNIT.fullmatch, set(cells))}
    has_unit = None not in units and len(units) == 1 < len(set(cells))
    if 2 * len(bad) <= len(cells) or has_unit or records.advice(name, int(bad[0])):
        raise _not_a_number(records, name, int(bad[0]), is_target)
    return _text(name, cells, is_target, is_log=neighbours is not None)


def _not_a_number(records: Records, name: str, row: int, is_target: bool) -> NnrtError:
    problem = records.not_a_number(name, row)
    if not records.advice(name, row):
        match = _WITH_UNIT.fullmatch(records.cells(name)[row])
        cure = f"take {match[2]!r} out of the column" if match and match[2] else "correct it"
        problem += f"; {cure}, or give `categories={name!r}` if it holds no amounts"
    return NnrtError(problem + f", or `ignore={name!r}`" * (not is_target))


def _text(name: str, cells: Sequence[str], is_target: bool, is_log: bool) -> Kind:
    count = len(set(cells))
    is_varied = len(cells) >= _TELLING_ROWS and 2 * count > len(cells)
    found = f"has {count:,} different texts in {len(cells):,} rows"
    if is_target:
        if is_varied:
            raise _in_doubt(name, found, "categories")
        return Kind.CATEGORY
    if count == 1 or (is_varied and count == len(cells)):
        return Kind.CONSTANT if count == 1 else Kind.ID
    if is_log or is_varied or count > _MOST_CATEGORIES or _is_id_name(name):
        raise _in_doubt(name, found, "categories", "group", "ignore")
    return Kind.CATEGORY


def _numeric_target(name: str, values: Array) -> Kind:
    levels = np.unique(values)
    if not _are_whole(levels):
        return Kind.AMOUNT
    if len(levels) <= 2:
        return Kind.CATEGORY
    is_varied = len(values) >= _TELLING_ROWS and 2 * len(levels) > len(values)
    fills_range = levels[0] in (0, 1) and len(levels) >= 0.8 * levels[-1]
    if is_varied or (len(levels) > _MOST_NUMBERED_CLASSES and not fills_range):
        return Kind.AMOUNT
    found = f"has {len(levels)} whole numbers from {levels[0]:g} to {levels[-1]:g}"
    raise _in_doubt(name, found, "numbers", "categories")


def _numeric_column(name: str, values: Array) -> Kind:
    levels, steps = np.unique(values), np.diff(values)
    is_whole, is_telling = _are_whole(levels), len(values) >= _TELLING_ROWS
    if is_whole and _is_id_name(name):
        if len(levels) == len(values):
            return Kind.ID
        raise _in_doubt(name, "may be an identifier", "numbers", "categories", "group", "ignore")
    if is_whole and is_telling and len(levels) == len(values):
        if levels[0] in (0, 1) and (np.diff(levels) == 1).all():
            return Kind.COUNTER
        if (steps == steps[0]).all():
            raise _in_doubt(name, "counts up or down, as an identifier may", "numbers", "ignore")
    words = set(_words(name))
    if words & _DATE_WORDS or (words & _TIME_WORDS and is_telling and (steps >= 0).all()):
        raise _in_doubt(name, "may say when its row was made", "numbers", "ignore")
    return Kind.AMOUNT


def _numeric_channel(name: str, values: Array, steps: Array) -> Kind:
    steps, levels = steps[~np.isnan(steps)], np.unique(values[~np.isnan(values)])
    rising, falling = int((steps > 0).sum()), int((steps < 0).sum())
    if _TIME_WORDS.intersection(_words(name)):
        if max(rising, falling) > 9 * min(rising, falling):
            return Kind.TIME
        raise _in_doubt(name, "may be a time, but is not in order", "numbers", "time", "ignore")
    if rising == len(steps) >= _TELLING_ROWS:
        if np.allclose(steps, steps[0], rtol=1e-3, atol=0):
            return Kind.COUNTER
        raise _in_doubt(name, "only rises, as a time does", "numbers", "time", "ignore")
    is_stepped = 1 < len(levels) == 1 + np.count_nonzero(np.diff(values[~np.isnan(values)]))
    if _are_whole(levels) and (_is_id_name(name) or is_stepped):
        if len(levels) == 1:
            return Kind.CONSTANT
        raise _in_doubt(name, "may number the recordings", "numbers", "group", "ignore")
    return Kind.AMOUNT


def _in_doubt(name: str, finding: str, *options: str) -> NnrtError:
    meanings = {
        "numbers": "if it holds amounts",
        "categories": "if it holds classes or categories",
        "group": "to keep rows with one value on one side of the split",
        "time": "if it is the time",
        "ignore": "to leave it out",
    }
    cures = ", or ".join(f"`{option}={name!r}` {meanings[option]}" for option in options)
    return NnrtError(f"column {name!r} {finding}; give {cures}")


def _are_whole(values: Array) -> bool:
    return bool((values == values.round()).all())


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_id_name(name: str) -> bool:
    words = _words(name)
    return name == "#" or bool(words and _ID_NAME.fullmatch(" ".join(words)))
