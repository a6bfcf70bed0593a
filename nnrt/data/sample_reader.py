"""The files of one variable of a dataset, as samples that fit the network."""

import io
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtWarning, located, require
from nnrt.base.limits import PIXELS
from nnrt.data import images
from nnrt.data.arrays import ARRAY_READERS
from nnrt.data.columns import Sample, fits
from nnrt.data.image_choices import ImageChoices
from nnrt.data.images import Fitted, Layout
from nnrt.data.png import read_plain_png
from nnrt.data.text import CsvStyle
from nnrt.data.wav import range_of

USUAL_INPUT = "x"
Report = Callable[[str, Sequence[str]], None]  # gets an image's path, and what was done to it


class Fitting(NamedTuple):
    """Images of `inputs` are converted, resized and scaled. Others, such as masks, only resized."""

    choices: ImageChoices
    shapes: Mapping[str, Shape]  # of one sample, by variable
    inputs: Collection[str]
    report: Report


class ChangeCounter:
    """A `Report` that counts each image once, however often it is decoded."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self._seen: set[int] = set()
        self._lock = threading.Lock()

    def __call__(self, path: str, changes: Sequence[str]) -> None:
        with self._lock:
            if hash(path) not in self._seen:
                self._seen.add(hash(path))
                self.counts.update(changes)


def first_change_warner() -> Report:
    """For a long run, which must tell before its end."""
    told = threading.Lock()

    def report(path: str, changes: Sequence[str]) -> None:
        if told.acquire(blocking=False):
            message = f"{path} was {' and '.join(changes)}. So is any other image that needs it"
            warnings.warn(message, NnrtWarning, stacklevel=2)

    return report


class SampleReader:
    def __init__(
        self, variable: str, normalize: bool, style: CsvStyle, fitting: Fitting | None
    ) -> None:
        self._normalize, self._style, self._fitting = normalize, style, fitting
        self._shape = fitting.shapes.get(variable) if fitting else None
        self._is_input = fitting is not None and variable in fitting.inputs
        choices = fitting.choices if fitting else ImageChoices()
        settings = choices.settings(not normalize)
        self._resize = settings.resize
        self._settings = settings if self._is_input and choices.change_values else None
        self._most_pixels = PIXELS.most
        self._sounds: list[str] = []  # the first two ranges of samples that occurred
        self.gave_input_image = False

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

    def pixels(self, values: Array, channel_last: bool = False) -> Sample:
        """Decoded pixels, with the scaling that they are due."""
        is_image = values.ndim >= 3
        self.gave_input_image |= self._is_input and is_image
        if self._settings and is_image:
            return Sample(values, images.levels_per_step(values), self._settings, channel_last)
        is_scaled = self._normalize and values.dtype.kind == "u"
        return Sample(values, 256**values.itemsize - 1 if is_scaled else 1)

    def _file(self, path: str, shape: Shape | None) -> Sample:
        with located(path), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            content, extension = file.readall(), path[path.rfind(".") :].lower()
            if reader := ARRAY_READERS.get(extension):
                values = reader(io.BytesIO(content), self._style)
                if extension == ".wav":
                    self._compare_sound(path, range_of(values))
                return Sample(values)
            plain = read_plain_png(content, self._most_pixels)
            if plain is not None and (
                not shape or shape == plain.shape or fits(plain.shape, shape)
            ):
                return self.pixels(plain)
            return self._image(path, images.decode(io.BytesIO(content)), shape)

    def _image(self, path: str, image: Image.Image, shape: Shape | None) -> Sample:
        if not (self._fitting and shape):
            return self.pixels(images.as_stored(image))
        turned = images.upright(image)
        (pixels, changes), channel_last = self._conformed(turned, shape)
        if changes := [images.TURNED] * (turned is not image) + changes:
            self._fitting.report(path, changes)
        return self.pixels(pixels.transpose(1, 2, 0) if channel_last else pixels, channel_last)

    def _conformed(self, image: Image.Image, shape: Shape) -> tuple[Fitted, bool]:
        """Also says whether the network wants the channels last."""
        channels = images.channels_of(image)
        layout = images.layout_of(shape, image.size)
        if layout is None or fits((channels, image.height, image.width), shape):
            return Fitted(images.as_stored(image), []), False
        if not self._is_input:  # its values may be classes, which must not be mixed
            layout = Layout(channels, *layout[1:])
        fitted = images.conformed(image, layout, self._resize, smooth=self._is_input)
        return fitted, layout.channel_last

    def _compare_sound(self, path: str, found: str) -> None:
        if len(self._sounds) < 2 and found not in self._sounds:
            self._sounds.append(found)
            if len(self._sounds) == 2:
                message = f"{path} has {found}, but the first file has {self._sounds[0]}"
                warnings.warn(f"{message}; sound is not scaled", NnrtWarning, stacklevel=2)
