"""Small pictures of samples, with masks and boxes over them, and sheets of such pictures."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nnrt.base.arrays import Array
from nnrt.data.fitting import layout_of
from nnrt.tasks.evaluation.boxes import Boxes
from nnrt.tasks.evaluation.charts import (
    BLUE,
    GAP,
    GREY,
    INK,
    LINE_COLOURS,
    OVERSAMPLING,
    RED,
    Colour,
    colour_of,
    drawable,
    span_of,
)

TILE_SIDE = 140
_SHEET_WIDTH = 1000
_LINE_HEIGHT = 16
_MOST_SERIES = 12  # more channels than these are shown as the rows of a picture
_PLOT = 210, 105
_MOST_STEPS = 1000


class Tile(NamedTuple):
    picture: Image.Image
    caption: str = ""  # with {} in the place of the name of each of `classes`
    classes: Sequence[int] = ()
    row: int | None = None
    file: str = ""


class Gallery(NamedTuple):
    tiles: Sequence[Tile]
    names: Sequence[str] = ()  # of the classes
    legend: Sequence[int] = ()  # the classes whose colours it has

    def sheet(self) -> Image.Image:
        font, names = ImageFont.load_default(12), [drawable(x, n) for n, x in enumerate(self.names)]
        captions = [
            [f"row {x.row}"] * (x.row is not None)
            + x.caption.format(*(names[n] for n in x.classes)).splitlines()
            for x in self.tiles
        ]
        widths = [font.getlength(line) for lines in captions for line in lines]
        width = math.ceil(max(*widths, *(x.picture.width for x in self.tiles), 0)) + GAP
        top = max(x.picture.height for x in self.tiles)
        height = top + _LINE_HEIGHT * max(map(len, captions)) + GAP
        columns = min(len(self.tiles), max(1, _SHEET_WIDTH // width))
        bottom = GAP + height * math.ceil(len(self.tiles) / columns)
        entry = math.ceil(max((font.getlength(names[n]) for n in self.legend), default=0)) + 4 * GAP
        across = max(1, columns * width // entry)
        below = _LINE_HEIGHT * math.ceil(len(self.legend) / across)
        sheet = Image.new("RGB", (GAP + columns * width, bottom + below), "white")
        draw = ImageDraw.Draw(sheet)
        for index, (tile, lines) in enumerate(zip(self.tiles, captions, strict=True)):
            x, y = GAP + index % columns * width, GAP + index // columns * height
            sheet.paste(tile.picture, (x, y))
            for number, line in enumerate(lines):
                draw.text((x, y + top + 2 + number * _LINE_HEIGHT), line, INK, font)
        for index, number in enumerate(self.legend):
            x, y = GAP + index % across * entry, bottom + index // across * _LINE_HEIGHT
            draw.rectangle((x, y + 2, x + 10, y + 12), colour_of(number))
            draw.text((x + 2 * GAP, y), names[number], INK, font)
        return sheet


def planes_of(sample: Array, may_be_series: bool = True) -> Array | None:
    """As (channels, height, width), or None if it is better shown as lines."""
    sides = [size for size in sample.shape if size > 1]
    layout = layout_of(sample.shape, (1, 1)) if sample.ndim == 3 else None
    if layout:
        short, long = sorted([layout.height, layout.width])
        if not may_be_series or short > _MOST_SERIES or (short > 1 and long <= 2 * short):
            return sample.transpose(2, 0, 1) if layout.channel_last else sample
    if len(sides) > 2 or (len(sides) == 2 and min(sides) > _MOST_SERIES):
        return sample.reshape(-1, *sides[-2:])[:1]
    return None


def photographs(samples: Sequence[Array]) -> list[Image.Image]:
    """Planes on one scale: from 0 to 1, or as much wider as their values need."""
    samples = [np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0) for x in samples]
    low, high = min(0, *(x.min() for x in samples)), max(1, *(x.max() for x in samples))
    colours = (x[[0, 1, 2] if len(x) >= 3 else [0, 0, 0]].transpose(1, 2, 0) for x in samples)
    levels = (((x - low) * (255 / (high - low))).round() for x in colours)
    return [Image.fromarray(x.astype(np.uint8)) for x in levels]


def fitted(picture: Image.Image, side: int = TILE_SIDE) -> Image.Image:
    """With its longer side about `side`. An enlarged picture keeps its pixels square and sharp."""
    if (factor := side / max(picture.size)) >= 1:
        size = picture.width * round(factor), picture.height * round(factor)
        return picture.resize(size, Image.Resampling.NEAREST)
    size = max(1, round(picture.width * factor)), max(1, round(picture.height * factor))
    return picture.resize(size, Image.Resampling.LANCZOS)


def side_by_side(pictures: Sequence[Image.Image]) -> Image.Image:
    starts = np.cumsum([0, *(x.width + 2 for x in pictures)]).tolist()
    joined = Image.new("RGB", (starts[-1] - 2, max(x.height for x in pictures)), "white")
    for start, picture in zip(starts, pictures, strict=False):
        joined.paste(picture, (start, 0))
    return joined


def sample_pictures(samples: Sequence[Array], side: int = TILE_SIDE) -> list[Image.Image]:
    """Of samples of one shape, on one scale. A series has a line for each channel."""
    planes = [x for x in map(planes_of, samples) if x is not None]
    if planes:
        return [fitted(picture, side) for picture in photographs(planes)]
    span = span_of(np.stack(samples))
    return [_plot(list(zip(_channels(x), LINE_COLOURS * 2, strict=False)), span) for x in samples]


def comparison(truth: Array, prediction: Array) -> Image.Image:
    """Two pictures side by side, or the prediction's lines in red over those of the truth."""
    if planes_of(truth) is not None:
        return side_by_side(sample_pictures([truth, prediction]))
    lines = [(x, BLUE) for x in _channels(truth)] + [(x, RED) for x in _channels(prediction)]
    return _plot(lines, span_of(np.stack([truth, prediction])))


def _channels(sample: Array) -> Array:
    matrix = np.atleast_2d(sample.squeeze())
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


def _plot(lines: Sequence[tuple[Array, Colour]], span: tuple[float, float]) -> Image.Image:
    (low, high), (width, height) = span, (side * OVERSAMPLING for side in _PLOT)
    picture = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(picture)
    for values, colour in lines:
        values = np.nan_to_num(values.astype(np.float64), nan=low).clip(low, high)
        if len(values) > _MOST_STEPS:  # the extremes of each stretch keep a sound's outline
            stretches = np.array_split(values, _MOST_STEPS // 2)
            values = np.ravel([(x.min(), x.max()) for x in stretches])
        y = GAP + (high - values.repeat(1 + (len(values) == 1))) / (high - low) * (height - 2 * GAP)
        x = np.linspace(GAP, width - GAP, len(y))
        draw.line(np.stack([x, y], 1).ravel().tolist(), colour, OVERSAMPLING)
    draw.rectangle((0, 0, width - 1, height - 1), outline=GREY)
    return picture.reduce(OVERSAMPLING)


def with_mask(base: Image.Image, classes: Array) -> Image.Image:
    """Half-transparent colours over `base`. Class 0 is the background by custom, and is clear."""
    numbers, places = np.unique(classes, return_inverse=True)
    palette = np.array([(*colour_of(n), 128 * (n > 0)) for n in numbers.tolist()], np.uint8)
    colours = Image.fromarray(palette[places.reshape(classes.shape)])
    colours = colours.resize(base.size, Image.Resampling.NEAREST)
    return Image.alpha_composite(base.convert("RGBA"), colours).convert("RGB")


def with_boxes(
    base: Image.Image, boxes: Boxes, names: Sequence[str], has_scores: bool = True
) -> Image.Image:
    picture, font = base.copy(), ImageFont.load_default(11)
    draw, size = ImageDraw.Draw(picture), np.array(base.size) - 1
    corners = np.nan_to_num(np.stack(boxes.corners, 1)).clip(0, 1) * size
    corners.sort(1)  # a width may be negative
    for number, box in zip(boxes.classes, corners, strict=True):
        draw.rectangle(box.ravel().tolist(), outline=colour_of(number), width=2)
    for index in np.argsort(boxes.scores):  # so that the best are on top
        number, (left, top) = boxes.classes[index], corners[index, 0]
        text = drawable(names[number], number) + f": {boxes.scores[index]:.2f}" * has_scores
        width, colour = font.getlength(text) + 4, colour_of(number)
        x, y = max(0, min(left, base.width - width)), max(0, top - 13)
        draw.rectangle((x, y, x + width, y + 13), colour)
        is_light = np.dot(colour, (0.3, 0.6, 0.1)) > 128
        draw.text((x + 2, y), text, "black" if is_light else "white", font)
    return picture
