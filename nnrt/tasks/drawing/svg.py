"""A diagram as SVG, with no other program's help."""

import math
from collections.abc import Iterator
from html import escape
from itertools import groupby
from typing import NamedTuple

from rich.cells import cell_len

from nnrt.tasks.drawing.diagram import Arrow, Box, Diagram
from nnrt.tasks.drawing.layout import Columns, arrange_rows

_LINE_HEIGHT, _PADDING, _MARGIN = 15, 6, 20
_ROW_GAP = 32
_LANE = 14  # between arrows that run back
_FRAME_TOP, _FRAME_SIDE = 30, 16
# The viewer chooses the font, so these suit a wide one.
_TITLE_CHARACTER, _CHARACTER = 9.0, 6.6
_INK, _LOOP_INK = "#455a64", "#6a4ba8"


class _Rectangle(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2

    def port(self, towards: float) -> float:
        """Where an arrow meets the upper or lower edge. It leans to where the arrow goes."""
        offset = towards - self.middle
        room = (self.right - self.left) / 2 - 2 * _PADDING
        return self.middle + room * offset / (abs(offset) + 2 * room)

    def attributes(self) -> str:
        width, height = self.right - self.left, self.bottom - self.top
        return f'x="{self.left:.0f}" y="{self.top:.0f}" width="{width:.0f}" height="{height:.0f}"'


def as_svg(diagram: Diagram) -> str:
    picture = _Picture(diagram)
    body = list(picture.elements())
    left, right = picture.extent(range(len(picture.tops)))
    left, width, height = left - _MARGIN, right - left + 2 * _MARGIN, picture.height
    page = _Rectangle(left, 0, left + width, height)
    markers = (
        f'<marker id="{name}" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" '
        f'orient="auto"><path d="M0 0L8 4L0 8z" fill="{ink}"/></marker>'
        for name, ink in (("on", _INK), ("back", _LOOP_INK))
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
            f'viewBox="{left:.0f} 0 {width:.0f} {height:.0f}" font-family="sans-serif" '
            'font-size="11" text-anchor="middle">',
            f"<title>{escape(diagram.network)}</title>",
            f"<defs>{''.join(markers)}</defs>",
            f'<rect {page.attributes()} fill="white"/>',
            *body,
            "</svg>\n",
        ]
    )


def _size(box: Box) -> tuple[float, float]:
    text = max(_TITLE_CHARACTER * cell_len(box.title), _CHARACTER * max(map(cell_len, box.lines)))
    return 2 * round(max(text, 60) / 2 + 2 * _PADDING), _LINE_HEIGHT * len(box.lines) + 2 * _PADDING


class _Picture:
    def __init__(self, diagram: Diagram) -> None:
        self._diagram, self._rows = diagram, arrange_rows(diagram)
        sizes = [_size(box) for box in diagram.boxes]
        self._columns = Columns(diagram, self._rows, [width for width, _ in sizes])
        heights = [0.0] * len(self._rows.loops)
        for row, (_, height) in zip(self._rows.of_box, sizes, strict=True):
            heights[row] = max(heights[row], height)
        self._frames = list(self._runs())
        self.tops, self._bottoms = list[float](), list[float]()
        self.height = self._stack(heights)
        self._reach: list[list[float]] = [[] for _ in heights]  # what each row holds, across
        self._first_arrow = [math.inf] * len(heights)  # the leftmost that can enter each row
        self._places = []
        for box, (width, height) in enumerate(sizes):
            row, x = self._rows.of_box[box], self._columns.x[box]
            top = self.tops[row] + (heights[row] - height) // 2
            self._places.append(_Rectangle(x - width / 2, top, x + width / 2, top + height))
            self._reach[row] += (x - width / 2, x + width / 2)
            self._first_arrow[row] = min(self._first_arrow[row], x - width / 4)
        for (source, target, _), x in self._columns.lanes.items():
            for row in range(self._rows.of_box[source] + 1, self._rows.of_box[target]):
                self._reach[row] = [min(x, *self._reach[row]), max(x, *self._reach[row])]
                self._first_arrow[row] = min(self._first_arrow[row], x)

    def _runs(self) -> Iterator[tuple[tuple[str, ...], range]]:
        """Each loop with its rows, the innermost first."""
        loops = self._rows.loops
        for depth in range(max(map(len, loops), default=0), 0, -1):
            for key, run in groupby(
                range(len(loops)), [each[:depth] for each in loops].__getitem__
            ):
                if len(key) == depth:
                    rows = list(run)
                    yield key, range(rows[0], rows[-1] + 1)

    def _stack(self, heights: list[float]) -> float:
        y = float(_MARGIN)
        for row, height in enumerate(heights):
            y += _FRAME_TOP * sum(rows[0] == row for _, rows in self._frames)
            self.tops.append(y)
            self._bottoms.append(y := y + height)
            y += _ROW_GAP + _FRAME_SIDE * sum(rows[-1] == row for _, rows in self._frames)
        return y

    def extent(self, rows: range) -> tuple[float, float]:
        reach = [x for row in rows for x in self._reach[row]]
        return min(reach, default=0), max(reach, default=0)

    def elements(self) -> Iterator[str]:
        """Each lane and frame widens its rows, so that the next goes round it."""
        row, onward = self._rows.of_box, set(self._columns.arrows)
        back = [arrow for arrow in self._diagram.arrows if arrow not in onward]
        back.sort(key=lambda arrow: abs(row[arrow.source] - row[arrow.target]))
        returns = [self._backward(arrow, 4 * (number % 3)) for number, arrow in enumerate(back)]
        frames = list[_Rectangle]()
        for loops, rows in self._frames:
            frames.append(self._frame(loops[-1], rows, frames))
        for frame in reversed(frames):
            yield f'<rect {frame.attributes()} rx="12" fill="#faf8fe" stroke="#b9a7dc"/>'
        yield f'<g fill="none" stroke="{_INK}" stroke-width="1.3" marker-end="url(#on)">'
        yield from (f'<path d="{self._forward(arrow)}"/>' for arrow in self._columns.arrows)
        yield f'<g stroke="{_LOOP_INK}" stroke-dasharray="5 3" marker-end="url(#back)">'
        yield from (f'<path d="{path}"/>' for path in returns)
        yield "</g></g>"
        for (loops, _), frame in zip(self._frames, frames, strict=True):
            style = f'text-anchor="start" font-weight="bold" fill="{_LOOP_INK}"'
            yield _text(frame.left + 10, frame.top + 16, loops[-1], style)
        yield from map(_box, self._diagram.boxes, self._places)

    def _forward(self, arrow: Arrow) -> str:
        start, end = self._places[arrow.source], self._places[arrow.target]
        first, last = self._rows.of_box[arrow.source], self._rows.of_box[arrow.target]
        lane = self._columns.lanes[arrow] if last > first + 1 else None
        x = start.port(end.middle if lane is None else lane)
        end_x = end.port(start.middle if lane is None else lane)
        path = f"M{x:.0f} {start.bottom:.0f}V{self._bottoms[first]:.0f}"
        y = self._bottoms[first]
        if lane is not None:
            path += _bend(x, y, lane, self.tops[first + 1])
            x, y = lane, self._bottoms[last - 1]
            path += f"V{y:.0f}"
        return f"{path}{_bend(x, y, end_x, self.tops[last] - 6)}V{end.top:.0f}"

    def _backward(self, arrow: Arrow, stagger: int) -> str:
        """Out below its source, up the right of everything between, and in above its target."""
        start, end = self._places[arrow.source], self._places[arrow.target]
        first, last = self._rows.of_box[arrow.source], self._rows.of_box[arrow.target]
        rows = range(min(first, last), max(first, last) + 1)
        lane = self.extent(rows)[1] + _LANE
        for row in rows:
            self._reach[row].append(lane)
        low, high = self._bottoms[first] + 6 + stagger, self.tops[last] - 14 - stagger
        return (
            f"M{start.right - 10:.0f} {start.bottom:.0f}V{low:.0f}H{lane:.0f}V{high:.0f}"
            f"H{end.right - 10:.0f}V{end.top:.0f}"
        )

    def _frame(self, caption: str, rows: range, inner: list[_Rectangle]) -> _Rectangle:
        left, right = self.extent(rows)
        top, bottom = self.tops[rows[0]], self._bottoms[rows[-1]]
        within = [frame for frame in inner if frame.top < bottom and frame.bottom > top]
        top = min([top, *(frame.top for frame in within)]) - _FRAME_TOP
        bottom = max([bottom, *(frame.bottom for frame in within)]) + _FRAME_SIDE
        # The caption keeps clear of the arrows that come in.
        clear = self._first_arrow[rows[0]] - (_CHARACTER + 1) * cell_len(caption)
        left = min(left, clear) - _FRAME_SIDE
        for row in rows:
            self._reach[row] += (left, right + _FRAME_SIDE)
        return _Rectangle(left, top, right + _FRAME_SIDE, bottom)


def _bend(x: float, y: float, end_x: float, end_y: float) -> str:
    half = (y + end_y) / 2
    return f"C{x:.0f} {half:.0f} {end_x:.0f} {half:.0f} {end_x:.0f} {end_y:.0f}"


def _box(box: Box, place: _Rectangle) -> str:
    styles = ['font-size="13" font-weight="bold"', *['fill="#546e7a"'] * len(box.notes), ""]
    lines = (
        _text(place.middle, place.top + _PADDING + 12 + _LINE_HEIGHT * number, line, style)
        for number, (line, style) in enumerate(zip(box.lines, styles, strict=True))
    )
    return (
        f"<g><title>{escape(box.tooltip)}</title>"
        f'<rect {place.attributes()} rx="{20 if box.is_end else 5}" fill="{box.fill}" '
        f'stroke="{_INK}"/>{"".join(lines)}</g>'
    )


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'
