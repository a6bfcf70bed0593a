"""The columns of `output_result.csv`, and the files and pictures that go with them."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nnrt.base.arrays import Array, Shape
from nnrt.tasks.evaluation.scores import ClassScore

_FILES_IN_A_FOLDER = 1000
_HALF_A_LEVEL = 0.5 / 255
_INK, _RIGHT, _WRONG = (30, 30, 30), np.array([25, 90, 170]), np.array([205, 70, 30])
_MOST_WITH_NUMBERS, _MOST_WITH_NAMES = 30, 70  # classes
_LARGE_SIDE = 1000
_LONGEST_NAME = 24
_GAP = 8
_GOLDEN_ANGLE = 0.381966  # of a turn; keeps any number of hues apart


def as_text(values: Array) -> list[str]:
    """The shortest text that gives the same number."""
    return list(values.ravel().astype(str).tolist())


def as_pixels(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.nan_to_num(values * np.float32(255)).clip(0, 255).astype(np.uint8)


class ResultCells:
    """File names are made of numbers alone, so nothing in a model can steer where they go."""

    def __init__(self, root: Path, stem: str, name: str, shape: Shape, is_deviation: bool) -> None:
        """Its files go into folders below `root`, whose paths start with `stem`."""
        self._root, self._stem = root, stem
        if len(shape) == 3 and shape[0] not in (1, 3):
            self.headings = [f"{name}__{channel}" for channel in range(shape[0])]
        elif len(shape) in (2, 3):
            self.headings = [name]
        elif math.prod(shape) == 1:
            self.headings = ["Uncertainty(Std)" if is_deviation else name]
        else:
            self.headings = [f"{name}__{index}" for index in range(math.prod(shape))]

    def _name_of(self, row: int, prefix: str, extension: str) -> str:
        """Where a file of this row goes, relative to the root."""
        parent = f"{self._stem}_{row // _FILES_IN_A_FOLDER:04d}"
        (self._root / parent).mkdir(parents=True, exist_ok=True)
        return f"./{parent}/{prefix}{row}{extension}"

    def write(self, row: int, values: Array) -> list[str]:
        """The cells of one sample."""
        if values.ndim == 2:
            name = self._name_of(row, "", ".csv")
            text = "".join(",".join(as_text(v)) + "\n" for v in values)
            (self._root / name).write_bytes(text.encode())
            return [name]
        if values.ndim != 3:
            return as_text(values)
        pixels = as_pixels(values)
        if len(pixels) in (1, 3):
            planes = {"": pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)}
        else:
            planes = {f"{channel}_": plane for channel, plane in enumerate(pixels)}
        names = [self._name_of(row, prefix, ".png") for prefix in planes]
        for name, plane in zip(names, planes.values(), strict=True):
            Image.fromarray(plane).save(self._root / name)
        if ((values >= -_HALF_A_LEVEL) & (values <= 1 + _HALF_A_LEVEL)).all():
            return names
        # The pictures only show such values, so the cells name arrays that hold them.
        names = [f"{name.removesuffix('.png')}.npy" for name in names]
        for name, part in zip(names, np.split(values, len(names)), strict=True):
            np.save(self._root / name, part)
        return names

    def draw_maps(self, start: int, classes: Array, inputs: Mapping[str, Array]) -> None:
        """If the classes of the batch from row `start` are maps, show each over its picture."""
        size = [n for n in classes.shape[1:] if n > 1]
        if len(size) != 2:
            return
        pictures = [x for x in inputs.values() if x.ndim == 4 and min(x.shape[1], x.shape[3]) <= 4]
        pictures = [x if x.shape[1] <= 4 else x.transpose(0, 3, 1, 2) for x in pictures]
        for i, found in enumerate(classes):
            picture = class_map_picture(found.reshape(size), pictures[0][i] if pictures else None)
            picture.save(self._root / self._name_of(start + i, "classes_", ".png"))


def confusion_picture(matrix: Array, classes: Sequence[ClassScore], title: str) -> Image.Image:
    """Each cell is shaded by its share of the row: blue where right, red where wrong."""
    font, count = ImageFont.load_default(13), len(classes)
    names = [_drawable(score) for score in classes] if count <= _MOST_WITH_NAMES else []
    cell = max(1, _LARGE_SIDE // count)
    if count <= _MOST_WITH_NUMBERS:
        cell = max(36, 240 // count, round(font.getlength(str(matrix.max()))) + _GAP)
    side = cell * count
    margin = round(max(map(font.getlength, names), default=0)) + 2 * _GAP + 22
    left, top = margin, 34
    width = max(left + side, round(font.getlength(title)) + _GAP) + 2 * _GAP
    picture = Image.new("RGB", (width, top + side + margin), "white")

    shares = np.sqrt(matrix / np.maximum(1, matrix.sum(1, keepdims=True)))  # so rare errors show
    full = np.where(np.eye(count, dtype=bool)[..., None], _RIGHT, _WRONG)
    shades = Image.fromarray((255 + (full - 255) * shares[..., None]).astype(np.uint8))
    picture.paste(shades.resize((side, side), Image.Resampling.NEAREST), (left, top))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((left - 1, top - 1, left + side, top + side), outline=(170, 170, 170))
    draw.text((_GAP, top / 2), title, _INK, font, "lm")
    draw.text((left + side / 2, picture.height - _GAP), "predicted", _INK, font, "mb")
    for row, name in enumerate(names):
        draw.text((left - _GAP, top + (row + 0.5) * cell), name, _INK, font, "rm")
    for row, column in np.argwhere(matrix) if count <= _MOST_WITH_NUMBERS else ():
        centre = left + (column + 0.5) * cell, top + (row + 0.5) * cell
        ink = "white" if shares[row, column] > 0.7 else _INK
        draw.text(centre, str(matrix[row, column]), ink, font, "mm")

    # Text that reads upwards is drawn on the picture turned on its side.
    picture = picture.transpose(Image.Transpose.ROTATE_270)
    draw = ImageDraw.Draw(picture)
    draw.text((margin + side / 2, _GAP), "label", _INK, font, "mt")
    for column, name in enumerate(names):
        draw.text((margin - _GAP, left + (column + 0.5) * cell), name, _INK, font, "rm")
    return picture.transpose(Image.Transpose.ROTATE_90)


def _drawable(score: ClassScore) -> str:
    """Pillow's own font has only Latin letters, so other names give way to the class's number."""
    if not (score.name.isascii() and score.name.isprintable()):
        return str(score.number)
    return score.name if len(score.name) <= _LONGEST_NAME else f"{score.name[:_LONGEST_NAME]}..."


def colour_of(number: int) -> tuple[int, ...]:
    hue, value = (number - 1) * _GOLDEN_ANGLE % 1, 1 - 0.25 * (number % 2 == 0)
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.9, value))


def class_map_picture(classes: Array, source: Array | None) -> Image.Image:
    """Half-transparent colours over `source`, which is (channels, height, width).

    Class 0 is the background by custom, and stays clear.
    """
    numbers, places = np.unique(classes, return_inverse=True)
    palette = np.array([(*colour_of(n), 128 * (n > 0)) for n in numbers.tolist()], np.uint8)
    colours = Image.fromarray(palette[places.reshape(classes.shape)])
    if source is None:
        base = Image.new("RGBA", colours.size, "black")
    else:
        planes = source[[0, 1, 2] if len(source) >= 3 else [0, 0, 0]]
        planes = np.nan_to_num(planes, posinf=0, neginf=0)
        low, high = min(0, float(planes.min())), max(1, float(planes.max()))
        pixels = (planes.astype(np.float64) - low) * (255 / (high - low))
        base = Image.fromarray(pixels.round().astype(np.uint8).transpose(1, 2, 0)).convert("RGBA")
    colours = colours.resize(base.size, Image.Resampling.NEAREST)
    return Image.alpha_composite(base, colours).convert("RGB")
