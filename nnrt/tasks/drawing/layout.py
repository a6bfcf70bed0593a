"""Where boxes and arrows go.

Data flow down through rows. The longest path is one straight column, and each other path stands
beside what is already placed, the shortest first. No arrow passes through a box.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nnrt.tasks.drawing.diagram import Arrow, Diagram

_GAP = 22  # between neighbours in a row
Loops = tuple[str, ...]


class Rows(NamedTuple):
    of_box: list[int]
    loops: list[Loops]  # of each row. A loop has its rows to itself, so a frame can hold them


def arrange_rows(diagram: Diagram) -> Rows:
    boxes, order = diagram.boxes, _running_order(diagram)
    position = {box: index for index, box in enumerate(order)}
    arrows = [a for a in diagram.arrows if position[a.source] < position[a.target]]
    above, below = _neighbours(len(boxes), [a for a in arrows if not a.is_feedback])
    rows = Rows([0] * len(boxes), [])
    for loops, members in groupby(order, lambda box: boxes[box].loops):
        first = len(rows.loops)
        for box in members:
            rows.of_box[box] = max([first, *(rows.of_box[other] + 1 for other in above[box])])
            if rows.of_box[box] == len(rows.loops):
                rows.loops.append(loops)
    for box in reversed(order):  # labels and the like move down to where they are used
        if len(below[box]) > len(above[box]):
            row = min(rows.of_box[other] for other in below[box]) - 1
            while rows.loops[row] != boxes[box].loops:
                row -= 1
            rows.of_box[box] = row
    used = {row: number for number, row in enumerate(sorted(set(rows.of_box)))}
    return Rows([used[row] for row in rows.of_box], [rows.loops[row] for row in used])


def _neighbours(count: int, arrows: Sequence[Arrow]) -> tuple[list[list[int]], list[list[int]]]:
    above, below = ([list[int]() for _ in range(count)] for _ in range(2))
    for source, target, _ in arrows:
        above[target].append(source)
        below[source].append(target)
    return above, below


def _running_order(diagram: Diagram) -> list[int]:
    """Each box after those that feed it, and a loop's boxes together. A cycle is cut anywhere."""
    boxes = diagram.boxes
    above, below = _neighbours(len(boxes), [a for a in diagram.arrows if not a.is_feedback])
    waiting, left = [len(sources) for sources in above], dict.fromkeys(range(len(boxes)))
    ready: dict[Loops, list[int]] = {}
    for box in left:
        if not waiting[box]:
            ready.setdefault(boxes[box].loops, []).append(box)
    order, current = [], Loops()

    def distance(loops: Loops) -> tuple[bool, int, int]:
        shared = sum(loops[:n] == current[:n] for n in range(1, len(current) + 1))
        return loops != current, len(loops) - 2 * shared, ready[loops][0]

    while left:
        if open_loops := [loops for loops, members in ready.items() if members]:
            current = min(open_loops, key=distance)
            box = heapq.heappop(ready[current])
        else:
            box = next(iter(left))
        order.append(box)
        del left[box]
        for target in below[box]:
            waiting[target] -= 1
            if not waiting[target] and target in left:
                heapq.heappush(ready.setdefault(boxes[target].loops, []), target)
    return order


class _Column(NamedTuple):
    """Boxes that follow one another, or else the lane of one arrow that passes rows."""

    boxes: Sequence[int]
    first: int  # its rows
    last: int
    arrow: Arrow | None = None


class Columns:
    """The middle of each box, and the lane of each arrow that passes rows."""

    def __init__(self, diagram: Diagram, rows: Rows, widths: Sequence[float]) -> None:
        self._row, self._widths = rows.of_box, widths
        self.arrows = [
            a
            for a in diagram.arrows
            if not a.is_feedback and self._row[a.source] < self._row[a.target]
        ]
        self._above, self._below = _neighbours(len(widths), self.arrows)
        self.x: dict[int, float] = {}
        self.lanes: dict[Arrow, float] = {}
        self._left, self._right = (np.full(len(rows.loops), end) for end in (np.inf, -np.inf))
        self._place_all(list(self._paths()))

    def _paths(self) -> Iterator[_Column]:
        """Longest first. Every box is in one."""
        by_row = sorted(range(len(self._row)), key=self._row.__getitem__)
        up, down = _depths(by_row, self._above), _depths(by_row[::-1], self._below)
        taken = set[int]()
        for start in sorted(by_row, key=lambda box: -up[box] - down[box]):
            if start not in taken:
                taken.add(start)
                before = _follow(start, self._above, up, taken)
                path = [*before[::-1], start, *_follow(start, self._below, down, taken)]
                yield _Column(path, self._row[path[0]], self._row[path[-1]])

    def _place_all(self, paths: list[_Column]) -> None:
        row, columns = self._row, list(paths)
        column_of = {box: index for index, path in enumerate(paths) for box in path.boxes}
        steps = {pair for path in paths for pair in zip(path.boxes, path.boxes[1:], strict=False)}
        # A path's own first and last arrows run on in its column.
        leads = {}
        for index, path in enumerate(paths):
            head, tail = path.boxes[0], path.boxes[-1]
            if self._above[head]:
                source = max(self._above[head], key=row.__getitem__)
                path = path._replace(first=row[source] + 1)
                leads[Arrow(source, head)] = head
            if self._below[tail]:
                target = min(self._below[tail], key=row.__getitem__)
                if Arrow(tail, target) not in leads:
                    path = path._replace(last=row[target] - 1)
                    leads[Arrow(tail, target)] = tail
            columns[index] = path
        touching: list[list[int]] = [[] for _ in paths]
        for arrow in self.arrows:
            source, target, _ = arrow
            touching[column_of[source]].append(column_of[target])
            touching[column_of[target]].append(column_of[source])
            if (source, target) in steps:
                leads[arrow] = source
            elif arrow not in leads and row[target] - row[source] > 1:
                columns.append(_Column((), row[source] + 1, row[target] - 1, arrow))
                for end in (source, target):
                    touching[column_of[end]].append(len(columns) - 1)

        placed = set[int]()
        for start in range(len(paths)):
            queue = [(0, start)]
            while queue:
                _, index = heapq.heappop(queue)
                ends = (columns[index].arrow or ())[:2]
                if index not in placed and all(end in self.x for end in ends):
                    placed.add(index)
                    self._place(columns[index], ends)
                    for other in () if ends else touching[index]:
                        heapq.heappush(queue, (columns[other].last - columns[other].first, other))
        self.lanes |= {arrow: self.x[box] for arrow, box in leads.items()}

    def _place(self, column: _Column, ends: Sequence[int]) -> None:
        linked = [other for box in column.boxes for other in (*self._above[box], *self._below[box])]
        pulls = [self.x[box] for box in (*ends, *linked) if box in self.x]
        wanted = float(np.mean(pulls)) if pulls else 0.0
        span = slice(column.first, column.last + 1)
        halves = np.zeros(column.last + 1 - column.first)
        for box in column.boxes:
            halves[self._row[box] - column.first] = self._widths[box] / 2
        on_right = max(wanted, (self._right[span] + halves).max() + _GAP)
        on_left = min(wanted, (self._left[span] - halves).min() - _GAP)
        # Going round the far side would cross the arrows of what it is tied to.
        is_nearer_right = on_right - wanted <= wanted - on_left + 1
        goes_right = wanted > 0 if abs(wanted) > _GAP else is_nearer_right
        x = float(on_right if goes_right else on_left)
        self._right[span] = np.maximum(self._right[span], x + halves)
        self._left[span] = np.minimum(self._left[span], x - halves)
        self.x |= dict.fromkeys(column.boxes, x)
        if column.arrow:
            self.lanes[column.arrow] = x


def _depths(order: Sequence[int], earlier: Sequence[Sequence[int]]) -> dict[int, int]:
    depths: dict[int, int] = {}
    for box in order:
        depths[box] = 1 + max((depths[other] for other in earlier[box]), default=0)
    return depths


def _follow(
    box: int, onward: Sequence[Sequence[int]], depths: dict[int, int], taken: set[int]
) -> list[int]:
    path = []
    while free := [other for other in onward[box] if other not in taken]:
        path.append(box := max(free, key=depths.__getitem__))
        taken.add(box)
    return path
