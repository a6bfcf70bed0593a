"""Boxes from detectors and from labels, and their average precision as COCO defines it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnrt.base.arrays import Array, Shape
from nnrt.data.storage import Budget, Spool

REGIONS = "r"  # the variable with the places of the boxes in Console's datasets
OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
_MOST_OF_A_CLASS = 100  # detections in one picture
_RECORD = np.dtype([("class", "i4"), ("score", "f4"), ("hits", "?", len(OVERLAPS))])
_IN_MEMORY = 2**24  # bytes
_BLOCK = _RECORD.itemsize * 2**18


class Boxes(NamedTuple):
    """Those of one picture."""

    classes: Array
    places: Array  # centre x, centre y, width and height, as shares of the picture
    scores: Array

    def take(self, chosen: Array) -> "Boxes":
        return Boxes(*(field[chosen] for field in self))

    @property
    def corners(self) -> tuple[Array, Array]:
        centres, sizes = np.hsplit(self.places.astype(np.float64), 2)
        with np.errstate(invalid="ignore"):
            return centres - sizes / 2, centres + sizes / 2


def is_list_of_boxes(shape: Shape) -> bool:
    return len(shape) == 2 and shape[1] > 5


def listed_detections(rows: Array, is_suppressed: bool) -> Boxes:
    """From rows of (x, y, w, h, objectness, classes...). NmsDetection2d multiplies the scores."""
    with np.errstate(all="ignore"):
        scores = rows[:, 5:] if is_suppressed else rows[:, 5:] * rows[:, 4:5]
    boxes, classes = np.nonzero(scores > 0)
    return Boxes(classes, rows[boxes, :4], scores[boxes, classes])


class Grid(NamedTuple):
    """The three outputs of Console's detectors, which have a box for each anchor of each cell."""

    shape: Shape  # anchors, rows and columns
    classes: int
    scores: str
    categories: str
    regions: str

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.scores, self.categories, self.regions

    def places(self, regions: Array) -> Array:
        """A region has the centre's offset in its cell and the logarithms of the size, in cells."""
        _, rows, columns = np.indices(self.shape).reshape(3, -1)
        offsets, logarithms = np.hsplit(regions.reshape(-1, 4).astype(np.float64), 2)
        with np.errstate(over="ignore"):
            cells = np.hstack([offsets + np.stack([columns, rows], 1), np.exp(logarithms)])
        return np.asarray(cells / ([self.shape[2], self.shape[1]] * 2))

    def detections(self, scores: Array, categories: Array, regions: Array) -> Boxes:
        """The network clears the category and the region of each box that it rejects."""
        categories = categories.reshape(scores.size, -1)
        is_kept = categories.any(1) | regions.reshape(-1, 4).any(1)
        boxes = Boxes(categories.argmax(1), self.places(regions), scores.ravel())
        return boxes.take(is_kept & (boxes.scores > 0))


def grid_of(outputs: Mapping[str, Shape]) -> Grid | None:
    regions = f"{REGIONS}'"
    if len(outputs) != 3 or regions not in outputs:
        return None
    others = sorted(outputs.keys() - {regions}, key=lambda name: -len(outputs[name]))
    scores, categories = (outputs[name] for name in others)
    if len(scores) != 3 or outputs[regions] != (scores[0] * scores[1], scores[2] * 4):
        return None
    classes, rest = divmod(math.prod(categories), math.prod(scores))
    is_fit = len(categories) == 2 and classes and not rest
    return Grid(scores, classes, others[0], others[1], regions) if is_fit else None


def _overlaps(first: Boxes, second: Boxes) -> Array:
    """The intersection over the union of each pair. It is 0 where a box is not finite."""
    (low, high), (other_low, other_high) = first.corners, second.corners
    with np.errstate(all="ignore"):
        sides = np.minimum(high[:, None], other_high) - np.maximum(low[:, None], other_low)
        shared = sides.clip(0).prod(2)
        areas = (high - low).prod(1)[:, None] + (other_high - other_low).prod(1)
        return np.asarray(np.nan_to_num(shared / (areas - shared), posinf=0, neginf=0))


def matched(found: Boxes, labels: Boxes) -> tuple[Boxes, Array]:
    """The detections that count, best first, and whether each takes a label at each overlap."""
    order = np.lexsort((-found.scores, found.classes))
    classes = found.classes[order]
    ranks = np.arange(len(order)) - np.searchsorted(classes, classes)
    found = found.take(order[ranks < _MOST_OF_A_CLASS])
    found = found.take(np.argsort(-found.scores, kind="stable"))
    # Of labels that overlap equally, COCO takes the last.
    labels = labels.take(np.arange(len(labels.classes))[::-1])
    overlaps = _overlaps(found, labels) * (found.classes[:, None] == labels.classes)
    hits = np.zeros((len(overlaps), len(OVERLAPS)), bool)
    is_free, levels = np.ones((len(OVERLAPS), overlaps.shape[1]), bool), np.arange(len(OVERLAPS))
    for index in np.flatnonzero((overlaps >= OVERLAPS[0]).any(1)):
        offered = overlaps[index] * is_free
        hits[index] = offered.max(1) >= OVERLAPS
        is_free[levels, offered.argmax(1)] &= ~hits[index]
    return found, hits


class Detections:
    """Those of a whole dataset. They wait in a temporary file, and are read a class at a time."""

    def __init__(self) -> None:
        self._spool = Spool(Budget(_IN_MEMORY))

    def add(self, found: Boxes, hits: Array) -> None:
        records = np.empty(len(hits), _RECORD)
        records["class"], records["score"], records["hits"] = found.classes, found.scores, hits
        self._spool.append(records.tobytes())

    def precisions(self, number: int, labelled: int) -> Array:
        """For each overlap, the best precision that a class has at each recall or a higher one."""
        parts = [np.empty(0, _RECORD)]
        for start in range(0, self._spool.size, _BLOCK):
            block = np.frombuffer(self._spool.read(start, start + _BLOCK), _RECORD)
            parts.append(block[block["class"] == number])
        records = np.concatenate(parts)
        curves = []
        for hits in records["hits"][np.argsort(-records["score"], kind="stable")].T:
            ranks = np.flatnonzero(hits) + 1
            found = np.arange(1, len(ranks) + 1)
            best = np.maximum.accumulate(np.append(found / ranks, 0)[::-1])[::-1]
            curves.append(best[np.searchsorted(found / labelled, RECALLS)])
        return np.array(curves)
