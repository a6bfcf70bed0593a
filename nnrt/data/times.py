"""Reading a column of dates or times, to see the order of its rows and the gaps between them."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

import numpy as np

from nnrt.base.arrays import Array
from nnrt.data.records import MISSING

_CLOCK = re.compile(
    r"(?<![\d:])(\d\d?):(\d\d(?:\.\d+)?)(?::(\d\d(?:[.,]\d+)?))?\s*([ap]m)?"
    r"\s*(?:z|utc|[-+]\d\d(?::?\d\d)?)?$"
)
_DATE_PART = re.compile(r"\d+|[a-z]{3,}")
_ONLY_A_DATE = re.compile(r"[\da-z]+(?:[-/., 年月]+[\da-z]+){2}[日.,t_ ]*")
_ORDERS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
)
_DAY = 86400


def seconds_of(cells: Sequence[str]) -> Array | None:
    """None unless all are dates, times of day or both. A missing one gives NaN.

    Of the readings of dates such as 01/02/2024, that with the smallest steps is taken.
    """
    dates, clocks = list[str](), list[float]()
    for cell in map(str.casefold, cells):
        clock = _CLOCK.search(cell)
        date = "" if cell in MISSING else cell[: clock.start()] if clock else cell
        if date and not _ONLY_A_DATE.fullmatch(date):
            return None
        dates.append(date)
        clocks.append(_time_of_day(clock) if clock else 0 if date else np.nan)
    readings = (
        np.array([days.get(date, 0) * _DAY for date in dates]) + clocks
        for days in _days_of(set(dates) - {""})
    )
    return min(readings, key=lambda x: float(np.nansum(np.abs(np.diff(x)))), default=None)


def _time_of_day(clock: re.Match[str]) -> float:
    hours, minutes, seconds, half = clock.groups("")
    hour = int(hours) % 12 + 12 * (half == "pm") if half else int(hours)
    return 3600 * hour + 60 * float(minutes) + float(seconds.replace(",", ".") or 0)


def _days_of(dates: Collection[str]) -> Iterator[dict[str, int]]:
    parts = {date: " ".join(_DATE_PART.findall(date)) for date in dates}
    for order in _ORDERS if dates else _ORDERS[:1]:
        with contextlib.suppress(ValueError):
            yield {date: datetime.strptime(x, order).toordinal() for date, x in parts.items()}
