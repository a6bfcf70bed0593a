"""What a sample is to a person: a picture, a series or the row of a table."""

import io
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.errors import counted, listing, require
from nnrt.data import images
from nnrt.data.fitting import Layout, layout_of
from nnrt.data.recipe import Recipe
from nnrt.tasks.explanation.subject import Subject

_MOST_COLUMNS, _MOST_CHANNELS = 100, 16  # without names, more of them make a series or a picture


class View(NamedTuple):
    """A picture is (channels, height, width), a series (channels, time) and a row (columns,)."""

    kind: Literal["picture", "series", "table"]
    shape: tuple[int, ...]
    channel_last: bool = False  # in the sample
    names: Sequence[str] = ()  # of the channels of a series, or of the columns
    recipe: Recipe | None = None  # that a picture was read by

    def arranged(self, sample: Array) -> Array:
        if not self.channel_last:
            return sample.reshape(self.shape)
        return np.moveaxis(sample.reshape(*self.shape[1:], self.shape[0]), -1, 0)

    def pixels(self, sample: Array) -> Array:
        """What the network saw, with the recipe undone, as RGB from 0 to 1."""
        planes = np.moveaxis(self.arranged(sample), 0, -1).astype(np.float64)
        if recipe := self.recipe:
            mean, std = recipe.statistics
            planes = (planes * std + mean) / (255 * recipe.pixel_scale() or 1)
        if (channels := planes.shape[-1]) in (3, 4):
            planes = planes[..., 2::-1] if recipe and recipe.bgr else planes[..., :3]
        else:
            grey = planes[..., :1] if channels == 2 else planes.mean(-1, keepdims=True)
            planes = grey.repeat(3, -1)
        low, high = min(0, planes.min()), max(1, planes.max())
        return np.asarray((planes - low) / (high - low))

    def black(self) -> Array:
        """A picture without light, as its recipe would give it."""
        assert self.recipe
        pixels = np.zeros(self.shape)
        return self.recipe.applied(
            np.moveaxis(pixels, 0, -1) if self.channel_last else pixels, self.channel_last
        )


def view_of(subject: Subject, name: str, names: Sequence[str]) -> View:
    """A file of pixels is a picture. Numbers go by their shape, and by the `names` of a few."""
    shape, journal = subject.arrays[name].shape, subject.reading.journal
    long = tuple(size for size in shape if size > 1) or (1,)
    table = subject.reading.encoding_of(name)
    table = table if table and math.prod(table.shape) == math.prod(shape) else None
    names = names or (table.features if table else ())
    is_wide = len(long) == 2 and min(long) > _MOST_CHANNELS and not names
    if (recipe := journal.pictures.get(name)) or is_wide or len(long) > 2:
        require(not names, f"`features` is for tables and series, but {name!r} is a picture")
        layout = _layout(subject, name, long)
        return View("picture", layout[:3], layout.channel_last, recipe=recipe)
    if table:
        view = View("series" if table.window else "table", table.shape[::-1], bool(table.window))
    elif len(long) == 2:
        is_last = len(names) == long[1] if len(names) in long else long[1] <= long[0]
        view = View("series", long[::-1] if is_last else long, is_last)
    elif (
        name in journal.sounds
        or (long[0] > _MOST_COLUMNS and not names)
        or len(names) == 1 < long[0]
    ):
        view = View("series", (1, *long))
    else:
        view = View("table", long)
    count, part = view.shape[0], "column" if view.kind == "table" else "channel"
    require(
        len(names) in (0, count),
        f"`features` has {counted(len(names), 'name')} ({listing(names, 3)}), "
        f"but {name!r} has {counted(count, part)}",
    )
    return view._replace(
        names=names or [f"{name}__{i}" if count > 1 else name for i in range(count)]
    )


def _layout(subject: Subject, name: str, long: Sequence[int]) -> Layout:
    shape, size = subject.arrays[name].shape[-3:], (1, 1)
    if len(shape) == 1:  # a flat input has the size of its file
        size = images.upright(images.decode(io.BytesIO(subject.files[name].read_bytes()))).size
    layout = layout_of(shape, size)
    if layout and math.prod(layout[:3]) == math.prod(long):
        return layout
    return Layout(math.prod(long[:-2]), long[-2], long[-1])
