"""The INI text of a project. Unlike `configparser`, this keeps the line of every value."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.text import encodings_of

MOST = 2**31 - 1  # Console's whole numbers have 32 bits
_MOST_FLOAT32 = 3.4e38
_UNSET = ("", "undefined", "null")  # as Console's editor writes a setting that was left blank
_FREE_TEXT = r"Description|Script(_\d+)?"  # the sections that may have any lines


class Entry(NamedTuple):
    text: str
    line: int = 0  # 0 for a default

    def place(self, key: str) -> str:
        return f"{key} (line {self.line})" if self.line else key


def shown(text: str) -> str:
    return repr(text[:60] + "..." * (len(text) > 60))


def as_number(text: str) -> float:
    try:
        return checked(float(text))
    except ValueError:
        raise NnrtError(f"expected a number, found {shown(text)}") from None


def checked(number: float) -> float:
    is_sound = math.isfinite(number) and abs(number) <= _MOST_FLOAT32
    require(is_sound, f"expected a number that float32 can hold, found {number:g}")
    return number


def as_whole(number: float, least: int = -MOST) -> int:
    require(
        least <= number <= MOST and number == int(number),
        f"expected a whole number from {least:,} to {MOST:,}, found {number:.12g}",
    )
    return int(number)


def as_flag(text: str) -> bool:
    is_flag = text.lower() in ("true", "false", "1", "0")
    require(is_flag, f"expected True or False, found {shown(text)}")
    return text.lower() in ("true", "1")


def as_choice(text: str, choices: Collection[str]) -> str:
    """In the spelling of `choices`."""
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise NnrtError(f"expected one of {listing(choices, len(choices))}, found {shown(text)}")


@dataclass
class Section:
    """A setting without a `default` is required."""

    name: str
    line: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)

    def __str__(self) -> str:
        return Entry("", self.line).place(f"[{self.name}]")

    def entry(self, key: str, default: object = None) -> Entry:
        if key in self.entries and (default is None or self.entries[key].text not in _UNSET):
            return self.entries[key]
        require(default is not None, f"{self}: expected a line that starts with {key}=")
        return Entry(str(default))

    def text(self, key: str, default: str | None = None) -> str:
        return self.entry(key, default).text

    def at(self, key: str) -> located:
        return located(self.entries[key].place(key) if key in self.entries else self)

    def number(self, key: str, default: float | None = None) -> float:
        text = self.entry(key, default).text
        with self.at(key):
            return as_number(text)

    def whole(self, key: str, default: int | None = None, least: int = 0) -> int:
        number = self.number(key, default)
        with self.at(key):
            return as_whole(number, least)

    def flag(self, key: str, default: bool) -> bool:
        with self.at(key):
            return as_flag(self.entry(key, default).text)

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        with self.at(key):
            return as_choice(self.text(key, default), choices)

    def counted(self, key: str, pattern: str, present: Collection[str]) -> Sequence[str]:
        """The names in `present` that `pattern` gives from 0 on. `key` may say how many."""
        head, _, tail = pattern.rpartition("#")
        candidates = (f"{head}{index}{tail}" for index in itertools.count())
        names = list(itertools.takewhile(present.__contains__, candidates))
        count = self.whole(key, len(names))
        with self.at(key):
            require(count <= len(names), f"it is {count}, but {head}{len(names)}{tail} is missing")
            require(count == len(names), f"it is {count}, but there is also {head}{count}{tail}")
        return names


class Sections(dict[str, Section]):
    """One that the file lacks is empty."""

    def __missing__(self, name: str) -> Section:
        return Section(name)

    def numbered(self, holder: str, key: str, pattern: str) -> list[Section]:
        return [self[name] for name in self[holder].counted(key, pattern, self)]


def read_sections(content: bytes) -> Sections:
    text = content.decode(encodings_of(content)[0]).removeprefix("\N{BYTE ORDER MARK}")
    sections, section = Sections(), None
    for number, line in enumerate(map(str.strip, re.split(r"\r*\n|\r", text)), 1):
        if not line or line[0] in ";#":
            continue
        if line[0] == "[" and line[-1] == "]":
            section = sections.setdefault(line[1:-1], Section(line[1:-1], number))
            require(section.line == number, f"line {number}: the file already has {section}")
            continue
        key, equals, value = map(str.strip, line.partition("="))
        if section is None:
            raise NnrtError(
                f"line {number}: expected a project's first [Section], found {shown(line)}"
            )
        first = section.entries.setdefault(key, Entry(value, number))
        if (not equals or first.text != value) and not re.fullmatch(_FREE_TEXT, section.name):
            require(equals, f"line {number}: expected [Section] or Key=Value, found {shown(line)}")
            raise NnrtError(f"line {number}: line {first.line} gives {key} another value")
    return sections
