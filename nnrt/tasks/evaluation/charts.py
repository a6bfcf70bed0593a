"""Charts, drawn with Pillow so that they need no other package."""

import colorsys
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nnrt.base.arrays import Array
from nnrt.tasks.evaluation.scores import ClassScore

Colour = tuple[int, ...]
INK, GREY, BLUE, RED = (30, 30, 30), (150, 150, 150), (25, 90, 170), (205, 70, 30)
# They stay apart for most kinds of colour blindness.
LINE_COLOURS = (BLUE, RED, (0, 150, 115), (225, 160, 0), (200, 120, 170), (85, 180, 230), INK)
GAP = 8
OVERSAMPLING = 2  # Pillow draws lines with hard edges, so they are drawn large and reduced
_MOST_WITH_NUMBERS, _MOST_WITH_NAMES = 30, 70  # classes
_LARGE_SIDE = 1000
_LONGEST_NAME = 24
_GOLDEN_ANGLE = 0.381966  # of a turn; keeps any number of hues apart
_SIDE, _LEFT, _TOP, _RIGHT, _BOTTOM = 320, 72, 34, 28, 46
_MOST_TICKS = 7
_LINE_HEIGHT = 18


def colour_of(number: int) -> Colour:
    hue, value = (number - 1) * _GOLDEN_ANGLE % 1, 1 - 0.25 * (number % 2 == 0)
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.9, value))


def drawable(name: str, number: int) -> str:
    """Pillow's own font has only Latin letters, so other names give way to their number."""
    if not (name.isascii() and name.isprintable()):
        return str(number)
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..."


def span_of(values: Array) -> tuple[float, float]:
    """From the least finite value to the largest. It is never empty."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    return (low, high) if low < high else (low - (abs(low) or 1) / 2, high + (abs(low) or 1) / 2)


def _ticks(low: float, high: float) -> dict[float, str]:
    unit = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    step = next(unit * n for n in (1, 2, 5, 10, 20) if (high - low) / (unit * n) <= _MOST_TICKS)
    values = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    is_large = step >= 1e6
    return {value: f"{value:.3g}" if is_large else f"{value:.8g}" for value in values}


class Chart:
    """A square with two axes, each of which is a title and a span. Its legend goes below."""

    def __init__(
        self, title: str, x: tuple[str, float, float], y: tuple[str, float, float]
    ) -> None:
        self._title, self._names = title, (x[0], y[0])
        low, high = np.array([x[1:], y[1:]], np.float64).T
        self._low, self._high = low - (high - low) / 50, high + (high - low) / 50
        self._area = Image.new("RGB", (_SIDE * OVERSAMPLING,) * 2, "white")
        self._draw, self._legend = ImageDraw.Draw(self._area, "RGBA"), list[tuple[str, Colour]]()
        (left, bottom), (right, top) = self._low, self._high
        self._ticks = _ticks(left, right), _ticks(bottom, top)
        for value in self._ticks[0]:
            self.line([value, value], [bottom, top], (230, 230, 230), width=1)
        for value in self._ticks[1]:
            self.line([left, right], [value, value], (230, 230, 230), width=1)

    def line(
        self,
        x: Array | Sequence[float],
        y: Array | Sequence[float],
        colour: Colour,
        name: str = "",
        width: int = 2,
    ) -> None:
        places = (self._places(x, y) * OVERSAMPLING).round()
        places = places[np.diff(places, axis=0, prepend=-1).any(1)]  # a curve may have millions
        self._draw.line(places.ravel().tolist(), colour, width * OVERSAMPLING, "curve")
        self._legend += [(name, colour)] * bool(name)

    def points(self, x: Array, y: Array, colour: Colour, name: str = "", radius: float = 2) -> None:
        for place in self._places(x, y):
            corners = np.concatenate([place - radius, place + radius]) * OVERSAMPLING
            self._draw.ellipse(corners.tolist(), colour)
        self._legend += [(name, colour[:3])] * bool(name)

    def picture(self) -> Image.Image:
        font, bottom = ImageFont.load_default(12), _TOP + _SIDE
        height = bottom + _BOTTOM + _LINE_HEIGHT * len(self._legend) + GAP
        picture = Image.new("RGB", (_LEFT + _SIDE + _RIGHT, height), "white")
        picture.paste(self._area.reduce(OVERSAMPLING), (_LEFT, _TOP))
        upright = Image.new("RGB", (_SIDE, _LINE_HEIGHT), "white")
        ImageDraw.Draw(upright).text((_SIDE / 2, 0), self._names[1], INK, font, "ma")
        picture.paste(upright.transpose(Image.Transpose.ROTATE_90), (GAP // 2, _TOP))
        draw = ImageDraw.Draw(picture)
        draw.rectangle((_LEFT - 1, _TOP - 1, _LEFT + _SIDE, bottom), outline=GREY)
        draw.text((_LEFT + _SIDE / 2, _TOP / 2), self._title, INK, ImageFont.load_default(13), "mm")
        draw.text((_LEFT + _SIDE / 2, bottom + 3 * GAP), self._names[0], INK, font, "ma")
        for value, text in self._ticks[0].items():
            ((x, _),) = self._places([value], [0])
            draw.text((_LEFT + x, bottom + GAP / 2), text, INK, font, "ma")
        for value, text in self._ticks[1].items():
            ((_, y),) = self._places([0], [value])
            draw.text((_LEFT - GAP / 2, _TOP + y), text, INK, font, "rm")
        for index, (name, colour) in enumerate(self._legend):
            y = bottom + _BOTTOM + (index + 0.5) * _LINE_HEIGHT
            draw.rectangle((_LEFT, y - 4, _LEFT + GAP, y + 4), colour)
            draw.text((_LEFT + 2 * GAP, y), name, INK, font, "lm")
        return picture

    def _places(self, x: Array | Sequence[float], y: Array | Sequence[float]) -> Array:
        """In pixels of the square, for the points that are finite."""
        points = np.stack([x, y], 1).astype(np.float64)
        shares = (points[np.isfinite(points).all(1)] - self._low) / (self._high - self._low)
        return np.asarray((shares.clip(-1, 2) * [1, -1] + [0, 1]) * _SIDE)


def confusion_picture(matrix: Array, classes: Sequence[ClassScore], title: str) -> Image.Image:
    """Each cell is shaded by its share of the row: blue where right, red where wrong."""
    font, count = ImageFont.load_default(13), len(classes)
    names = [drawable(x.name, x.number) for x in classes] if count <= _MOST_WITH_NAMES else []
    cell = max(1, _LARGE_SIDE // count)
    if count <= _MOST_WITH_NUMBERS:
        cell = max(36, 240 // count, round(font.getlength(str(matrix.max()))) + GAP)
    side = cell * count
    margin = round(max(map(font.getlength, names), default=0)) + 2 * GAP + 22
    left, top = margin, 34
    width = max(left + side, round(font.getlength(title)) + GAP) + 2 * GAP
    picture = Image.new("RGB", (width, top + side + margin), "white")

    shares = np.sqrt(matrix / np.maximum(1, matrix.sum(1, keepdims=True)))  # so rare errors show
    full = np.where(np.eye(count, dtype=bool)[..., None], BLUE, RED)
    shades = Image.fromarray((255 + (full - 255) * shares[..., None]).astype(np.uint8))
    picture.paste(shades.resize((side, side), Image.Resampling.NEAREST), (left, top))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((left - 1, top - 1, left + side, top + side), outline=(170, 170, 170))
    draw.text((GAP, top / 2), title, INK, font, "lm")
    draw.text((left + side / 2, picture.height - GAP), "predicted", INK, font, "mb")
    for row, name in enumerate(names):
        draw.text((left - GAP, top + (row + 0.5) * cell), name, INK, font, "rm")
    for row, column in np.argwhere(matrix) if count <= _MOST_WITH_NUMBERS else ():
        centre = left + (column + 0.5) * cell, top + (row + 0.5) * cell
        ink = "white" if shares[row, column] > 0.7 else INK
        draw.text(centre, str(matrix[row, column]), ink, font, "mm")

    # Text that reads upwards is drawn on the picture turned on its side.
    picture = picture.transpose(Image.Transpose.ROTATE_270)
    draw = ImageDraw.Draw(picture)
    draw.text((margin + side / 2, GAP), "label", INK, font, "mt")
    for column, name in enumerate(names):
        draw.text((margin - GAP, left + (column + 0.5) * cell), name, INK, font, "rm")
    return picture.transpose(Image.Transpose.ROTATE_90)
