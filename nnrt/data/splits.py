"""Sharing samples out between training and validation, and writing the two CSVs."""

import hashlib
import io
import warnings
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtWarning
from nnrt.base.guard import Guard
from nnrt.data.text import write_csv

TRAINING_FILE, VALIDATION_FILE = "train.csv", "valid.csv"


class Split(NamedTuple):
    name: str
    training: int
    validation: int


class DatasetReport(NamedTuple):
    classes: list[Split]  # with the samples that have each; empty if the targets are amounts
    shape: Shape  # of a sample of `x`
    converted: int  # pictures or sounds that could not just be copied
    files: list[Path]
    training: int
    validation: int
    notes: list[str]  # what was found and decided


class Output(NamedTuple):
    """Where a dataset goes, and how it is split."""

    folder: Path
    share: float  # of the samples, for validation
    seed: int
    guard: Guard

    def lot(self, content: bytes) -> float:
        """From 0 to 1, by content, so that neither a new name nor a copy changes sides."""
        return _as_lot(hashlib.sha256(b"%d " % self.seed + content).digest())

    def lot_of_file(self, file: io.BufferedReader) -> float:
        start = hashlib.sha256(b"%d " % self.seed)
        return _as_lot(hashlib.file_digest(file, start.copy).digest())

    def held_out(self, lots: Sequence[float] | Array, labels: Array | None = None) -> Array:
        """Each sample's own lot decides, unless that would leave one side of its class empty."""
        drawn = np.asarray(lots)
        held, classes = (
            np.zeros(len(drawn), bool),
            np.zeros(len(drawn)) if labels is None else labels,
        )
        for label in np.unique(classes):
            held[classes == label] = _held_out(drawn[classes == label], self.share)
        return held

    def held_out_groups(self, groups: Sequence[Hashable], labels: Array | None) -> Array:
        """Whole groups, as near to the share as they come. Those of one class are drawn apart."""
        members: dict[Hashable, list[int]] = {}
        for sample, group in enumerate(groups):
            members.setdefault(group, []).append(sample)
        strata: dict[float | None, list[list[int]]] = {}
        for group in sorted(members, key=lambda group: self.lot(ascii(group).encode())):
            classes = set() if labels is None else set(labels[members[group]].tolist())
            strata.setdefault(min(classes) if len(classes) == 1 else None, []).append(
                members[group]
            )
        held = np.zeros(len(groups), bool)
        for stratum in (x for x in strata.values() if self.share and len(x) > 1):
            totals = np.cumsum([len(samples) for samples in stratum])
            count = 1 + np.abs(totals[:-1] - self.share * totals[-1]).argmin()
            held[np.concatenate(stratum[:count])] = True
        return held

    def write(
        self, draft: Path, headings: Sequence[str], cells: Callable[[int], list[str]], held: Array
    ) -> list[Path]:
        """The training rows are shuffled. Returns where the files will be."""
        order = np.random.default_rng(self.seed).permutation(len(held))
        parts = {TRAINING_FILE: order[~held[order]], VALIDATION_FILE: np.flatnonzero(held)}
        if self.share and not held.any():
            message = f"no class has a sample to spare, so there is no {VALIDATION_FILE}"
            warnings.warn(message, NnrtWarning, stacklevel=2)
        parts = {name: rows for name, rows in parts.items() if len(rows)}
        for name, rows in parts.items():
            write_csv(draft / name, headings, ((cells(row), ()) for row in rows.tolist()))
        return [self.folder / name for name in parts]


def report_of(
    classes: Sequence[str],
    members: Sequence[Array],
    held: Array,
    shape: Shape,
    files: list[Path],
    converted: int = 0,
    notes: Sequence[str] = (),
) -> DatasetReport:
    """`members` has the samples of each class."""
    counts = [(int((~held[rows]).sum()), int(held[rows].sum())) for rows in members]
    splits = [Split(name, *sides) for name, sides in zip(classes, counts, strict=True)]
    sides = int((~held).sum()), int(held.sum())
    return DatasetReport(splits, tuple(shape), converted, files, *sides, list(notes))


def members_of(labels: Array | None, count: int) -> list[Array]:
    return [np.flatnonzero(labels == label) for label in range(count)]


def _as_lot(digest: bytes) -> float:
    return int.from_bytes(digest[:6]) / 2**48


def _held_out(lots: Array, share: float) -> Array:
    held: Array = lots < share
    if share and not held.any():
        held = lots == lots.min()
    if held.all():
        held = lots < lots.max()
    if share and len(lots) > 1 and not held.any():  # they are all one sample
        held[0] = True
    return held
