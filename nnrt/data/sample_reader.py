"""The one way from a file to a sample that fits the network."""

import io
import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array, DType, Shape, as_float32
from nnrt.base.errors import NnrtError, located, require
from nnrt.base.limits import PIXELS
from nnrt.data import arrays, boxes, images
from nnrt.data.columns import Sample, fits
from nnrt.data.encoding import Encoding
from nnrt.data.fitting import CROPPED, TURNED, conformed, layout_of
from nnrt.data.png import read_plain_png
from nnrt.data.recipe import Recipe
from nnrt.data.text import ANY_STYLE, CsvStyle
from nnrt.data.wav import clips_of, read_wav, resampled

USUAL_INPUT, USUAL_TARGET = "x", "y"
NO_NAN = "the network has no step for missing values; fill them in, or leave the sample out"
Labels = Literal["classes", "binary"]  # class numbers, or shares from 0 to 1
_SMALL_SCALE = 1 / 50  # meant for pixels of 0 to 255


class Journal:
    """What reading has met so far. Each file counts once, however often it is decoded."""

    def __init__(self) -> None:
        self.changes = Counter[str]()
        self.first_crop: str | None = None
        self.pictures: dict[str, Recipe] = {}  # the inputs that had any
        self.sounds: dict[str, Recipe] = {}  # likewise, with the rate that they are at
        self.channel_last: dict[str, bool] = {}  # of all variables that had pictures
        self._first_change: tuple[str, Sequence[str]] | None = None
        self._tell: Callable[[str, Sequence[str]], None] | None = None
        self._seen: set[int] = set()
        self._lock = threading.Lock()

    def recipes(self, pictures: str = "Images") -> list[str]:
        lines = [f"{pictures}: {recipe.for_pictures()}" for recipe in self.pictures.values()]
        lines += [f"Sounds: {recipe.for_sounds()}" for recipe in self.sounds.values()]
        return list(dict.fromkeys(lines))

    def summary(self, pictures: str = "Images", most: int = 4) -> list[str]:
        """How the inputs were prepared, and how many pictures were changed in each common way."""
        lines = [f"{count:,} {change}" for change, count in self.changes.most_common(most)]
        more = ["and others likewise"] * (len(self.changes) > most)
        return [*self.recipes(pictures), *lines, *more]

    def note(self, path: str, changes: Sequence[str]) -> None:
        with self._lock:
            if changes and hash(path) not in self._seen:
                self._seen.add(hash(path))
                self.changes.update(changes)
                if self._tell and not self._first_change:
                    self._tell(path, changes)
                self._first_change = self._first_change or (path, changes)
                self.first_crop = self.first_crop or (path if CROPPED in changes else None)

    def on_first_change(self, tell: Callable[[str, Sequence[str]], None]) -> None:
        """Call `tell` once, now or later, for the first picture that did not fit as it was."""
        with self._lock:
            self._tell = tell
            if self._first_change:
                tell(*self._first_change)


@dataclass(frozen=True)
class Reading:
    """What a network needs of its data. With the defaults, files come as they are stored."""

    recipes: Mapping[str, Recipe] = field(default_factory=dict)  # of the inputs
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # of one sample
    labels: Mapping[str, Labels] = field(default_factory=dict)
    classes: Sequence[str] = ()  # for cells that hold names, if the header has none
    scales_targets: bool = True  # whether pictures that are neither inputs nor labels go to 0..1
    takes_nan: bool = True
    style: CsvStyle = ANY_STYLE
    journal: Journal = field(default_factory=Journal)
    free_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # that follow the file
    wide: Mapping[str, DType] = field(default_factory=dict)  # types that float32 cannot hold
    boxes: Collection[str] = ()  # the variables that hold such
    unscaled: Collection[str] = ()  # targets that the network takes as they come
    needs_targets: bool = False  # whether a table's row may not leave its amounts out

    def encoding_of(self, name: str) -> Encoding | None:
        """A table's columns go to the input `x`, or to the only input."""
        is_fed = name in self.recipes and (name == USUAL_INPUT or len(self.recipes) == 1)
        return self.recipes[name].table if is_fed else None


class SampleReader:
    """An input's pictures are converted, resized and scaled. Masks are only resized."""

    def __init__(self, variable: str, reading: Reading) -> None:
        self._variable, self.reading, self._journal = variable, reading, reading.journal
        self._shape, self._is_input = reading.shapes.get(variable), variable in reading.recipes
        self._labels = None if self._is_input else reading.labels.get(variable)
        first = next(iter(reading.recipes.values()), Recipe())
        self._recipe = reading.recipes.get(variable) or Recipe(
            resize=first.resize,
            background=first.background,
            sound_scale=first.sound_scale,
            sample_rate=first.sample_rate,
            pixels="unit" if reading.scales_targets else "raw",
        )
        self._most_pixels = PIXELS.most

    def files(self, paths: Sequence[str]) -> Sample:
        """Several, as of `x__0`, `x__1`, ..., are stacked on a new first axis."""
        if len(paths) == 1:
            return self._file(paths[0], self._shape)
        shape = self._shape
        each = shape[1:] if shape and shape[0] == len(paths) else None
        parts = [self._file(path, each) for path in paths]
        shapes = list(dict.fromkeys(part.values.shape for part in parts))
        require(
            len(shapes) == 1, f"expected files of one shape, found {shapes[0]} and {shapes[-1]}"
        )
        if all(part.form == parts[0].form for part in parts):
            return parts[0]._replace(values=np.stack([part.values for part in parts]))
        return Sample(np.stack([part.scaled(part.values) for part in parts]))

    def content(self, content: bytes, extension: str, path: str, shape: Shape | None) -> Sample:
        """Whatever has no other `extension` is taken for a picture."""
        if extension == ".wav":
            clips = self.clips(content)
            require(
                len(clips) == 1,
                f"it is {len(clips)} times as long as the {clips.shape[1]:,} samples that the "
                "network takes; `nnrt infer` and `nnrt dataset` cut such a sound into pieces",
            )
            return Sample(clips[0])
        if extension in arrays.NUMPY_EXTENSIONS:
            found = list(arrays.read_numpy(content).values())
            require(len(found) == 1, f"expected one array, found {len(found)}")
            return self.numbers(found[0])
        if extension in arrays.TEXT_EXTENSIONS:
            return self._matrix(content, shape)
        plain = read_plain_png(content, self._most_pixels)
        if plain is not None and (not shape or shape == plain.shape or fits(plain.shape, shape)):
            return self.pixels(plain)
        return self._picture(path, images.decode(io.BytesIO(content)), shape)

    def numbers(self, values: Array) -> Sample:
        if not self.reading.takes_nan and values.dtype.kind == "f" and np.isnan(values).any():
            place = tuple(np.argwhere(np.isnan(values))[0].tolist())
            raise NnrtError(f"found NaN at index {place}, and {NO_NAN}")
        return Sample(values)

    def pixels(self, values: Array, channel_last: bool = False) -> Sample:
        """Decoded pixels, with the scaling that they are due."""
        recipe, is_picture = self._recipe, values.ndim >= 3
        top = 256**values.itemsize - 1 if values.dtype.kind == "u" else 1
        sample = self.numbers(values)._replace(channel_last=channel_last)
        if is_picture:
            self._journal.channel_last[self._variable] = channel_last
        if self._labels == "classes":
            return sample
        if self._labels == "binary":  # a mask may mark its object with 1
            return Sample(values / np.float32(top if values.max() > 1 else 1))
        if self._is_input and is_picture:
            scale = recipe.pixel_scale()
            self._journal.pictures[self._variable] = recipe
            if recipe.changes_pixels:
                require(
                    top > 1 or scale > _SMALL_SCALE or not 0 < np.abs(values).max() <= 1,
                    f"its pixels are floats of at most 1, but the scale of {scale:.4g} is for "
                    "pixels of 0 to 255; give `scale=1`",
                )
                return sample._replace(divisor=images.levels_per_step(values), recipe=recipe)
        return sample._replace(divisor=1 if recipe.pixels == "raw" else top)

    def samples(self, values: Array) -> Sample:
        """Sound in the range of 16 bits, with the scaling that it is due."""
        self._journal.sounds.setdefault(self._variable, self._recipe)
        scale = self._recipe.sample_scale()
        return self.numbers(values if scale == 1 else values * np.float32(scale))

    def _file(self, path: str, shape: Shape | None) -> Sample:
        with located(path), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return self.content(file.readall(), path[path.rfind(".") :].lower(), path, shape)

    def _matrix(self, content: bytes, shape: Shape | None) -> Sample:
        values = arrays.read_matrix(content, style := self.reading.style)
        if shape and not _has_pairs(shape, values.size):
            require(
                values.shape[1] != 2 or not arrays.may_be_one_column(content, style),
                f"the network expects shape {shape}, found two numbers on each line; "
                "if the commas are decimal marks, give `decimal='comma'`",
            )
        if shape and self._variable in self.reading.boxes:
            values = boxes.fitted(values, shape)
        if self._variable not in self.reading.wide:
            return self.numbers(as_float32(values))
        arrays.require_exact(values, self.reading.wide[self._variable])
        return self.numbers(values)

    def clips(self, content: bytes) -> Array:
        """A WAV file as samples of the network, which is one unless the recipe has their length.

        Without a rate in the recipe, the first file sets it.
        """
        (values, rate), wanted = read_wav(content), self._recipe.sample_rate
        at_rate = self._recipe._replace(sample_rate=wanted or rate)
        first = self._journal.sounds.setdefault(self._variable, at_rate).sample_rate or rate
        require(
            wanted or rate == first,
            f"it has {rate:,} samples a second, and the first file has {first:,}; give "
            "`sample_rate` with the rate that the network is for, and all are converted to it",
        )
        values, shape = (
            self.samples(resampled(values, rate, first)).values,
            self._recipe.sound_shape,
        )
        return clips_of(values, shape) if shape else values[None]

    def _picture(self, path: str, image: Image.Image, shape: Shape | None) -> Sample:
        if not shape:
            return self.pixels(images.as_stored(image))
        turned = images.upright(image)
        changes, layout = [TURNED] * (turned is not image), layout_of(shape, turned.size)
        if not self._is_input and (self._labels == "classes" or (layout and layout.channels == 1)):
            turned = images.as_mask(turned)
        channels = images.channels_of(turned)
        if layout is None or fits((channels, turned.height, turned.width), shape):
            self._journal.note(path, changes)
            return self.pixels(images.as_stored(turned))
        if not self._is_input and (self._labels or layout.channels == 1):
            layout = layout._replace(channels=channels)  # colours cannot be mixed into classes
        pixels, more = conformed(turned, layout, self._recipe, smooth=self._is_input)
        is_in_proportion = turned.width * layout.height == turned.height * layout.width
        require(
            is_in_proportion
            or not self.reading.boxes
            or self._recipe.resize in ("stretch", "none"),
            "it has other proportions than the input, so a crop or padding would move it away "
            "from its boxes; make the dataset again with this model, or give `resize='stretch'`",
        )
        self._journal.note(path, changes + more)
        last = layout.channel_last
        return self.pixels(pixels.transpose(1, 2, 0) if last else pixels, last)


def _has_pairs(shape: Shape, size: int) -> bool:
    """Whether `size` numbers in two columns can be one sample of `shape`, or several."""
    return 2 in shape or math.prod(shape) == size
