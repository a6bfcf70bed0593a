"""What every export target is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nnrt.base.guard import Guard


@dataclass(frozen=True)
class Options:
    executor: str | None = None
    network: str | None = None
    batch_size: int | None = None
    inference_only: bool = False
    fold: bool = False
    verify: bool = True
    opset: int | None = None
    api_level: int | None = None
    nnb_version: int | None = None
    settings: str | None = None  # the path of NNB's fixed-point settings
    default_type: str | None = None
    guard: Guard = field(default_factory=Guard, compare=False)


@dataclass(frozen=True)
class Verification:
    """The result ran in `consumer` and agreed with nnrt."""

    consumer: str
    difference: float  # the largest, in any output


# An axis is a size, or a name if the size is free.
Axes = Sequence[int | str]


@dataclass(frozen=True)
class Report:
    format: str
    files: Sequence[str]
    inputs: Mapping[str, Axes] = field(default_factory=dict)
    outputs: Mapping[str, Axes] = field(default_factory=dict)
    details: Mapping[str, int | str] = field(default_factory=dict)  # particular to the format
    verification: Verification | None = None
    notes: Sequence[str] = ()  # such as why nothing was verified
