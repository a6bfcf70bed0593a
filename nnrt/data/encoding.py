"""Which columns of a table or a sensor log a model takes, and the numbers that they become."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import require
from nnrt.data.class_names import distinct, plain_name

WINDOW_HEADING = "x:window of "
_LONGEST_WINDOW = 2**31


class Field(NamedTuple):
    """One column. It holds amounts, unless it has `categories`."""

    name: str
    categories: Sequence[str] = ()
    fill: float = 0.0  # stands for a missing amount
    mean: float = 0.0
    std: float = 1.0

    @property
    def features(self) -> list[str]:
        """The names of its numbers: the amount, or a 0 or 1 for each category."""
        return [f"{self.name}={category}" for category in self.categories] or [self.name]

    @property
    def classes(self) -> list[str]:
        """Its categories, as a header can list them."""
        return distinct([plain_name(category) for category in self.categories])


class Encoding(NamedTuple):
    """Files hold the numbers in their own units. The network applies `mean` and `std`."""

    inputs: Sequence[Field]
    targets: Sequence[Field] = ()  # one column of classes, or any number of amounts
    window: int = 0  # the rows of a log that make a sample; 0 for a table
    stride: int = 0
    time: str = ""  # the column whose gaps no window may span
    group: str = ""  # the column that tells recordings apart
    mixed_windows: bool = False  # whether the class may change within a window

    @classmethod
    def parsed(cls, record: Mapping[str, Any]) -> Self:
        raw = cls(**record)
        inputs, targets = ([_field(x) for x in record.get(key, ())] for key in cls._fields[:2])
        require(inputs, "expected columns, found none")
        require(
            len(targets) < 2 or not any(field.categories for field in targets),
            "expected one column of classes, found several targets",
        )
        window, stride = int(raw.window), int(raw.stride)
        require(
            0 <= min(window, stride) <= max(window, stride) <= _LONGEST_WINDOW
            and bool(window) == bool(stride),
            f"expected a window and a stride, found {window} and {stride}",
        )
        names = str(raw.time), str(raw.group)
        return cls(inputs, targets, window, stride, *names, bool(raw.mixed_windows))

    def as_record(self) -> dict[str, Any]:
        return self._asdict() | {
            "inputs": [field._asdict() for field in self.inputs],
            "targets": [field._asdict() for field in self.targets],
        }

    @property
    def features(self) -> list[str]:
        return [plain_name(name) for field in self.inputs for name in field.features]

    @property
    def shape(self) -> Shape:
        """Of one sample."""
        return (self.window, len(self.features)) if self.window else (len(self.features),)

    @property
    def classes(self) -> list[str]:
        return self.targets[0].classes if self.targets else []

    @property
    def input_headings(self) -> list[str]:
        if self.window:
            return [WINDOW_HEADING + ", ".join(self.features)]
        return _headings("x", self.features)

    @property
    def target_headings(self) -> list[str]:
        labels = [[plain_name(y.name or "label"), *y.classes] for y in self.targets]
        return _headings("y", list(map(";".join, labels)))


def statistics_of(fields: Sequence[Field]) -> tuple[Array, Array]:
    """The mean and the deviation of each of their numbers."""
    counts = [len(field.features) for field in fields]
    return np.repeat([x.mean for x in fields], counts), np.repeat([x.std for x in fields], counts)


def _headings(variable: str, labels: Sequence[str]) -> list[str]:
    if len(labels) == 1:
        return [f"{variable}:{labels[0]}"]
    return [f"{variable}__{index}:{label}" for index, label in enumerate(labels)]


def _field(record: Mapping[str, Any]) -> Field:
    name, categories, *numbers = Field(**record)
    fill, mean, std = np.array(numbers, float).tolist()
    require(
        np.isfinite([fill, mean, std]).all() and std > 0,
        f"column {name!r}: expected finite statistics, found {fill}, {mean} and {std}",
    )
    return Field(str(name), tuple(map(str, categories)), fill, mean, std)
