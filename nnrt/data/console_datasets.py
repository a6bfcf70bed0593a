"""Class folders as a dataset with the files, order and pixels that nnabla and Console give it."""

import glob
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from nnrt.base.errors import located, require
from nnrt.base.folders import staged
from nnrt.base.guard import Guard
from nnrt.base.limits import PIXELS
from nnrt.data import images
from nnrt.data.class_folders import Form, classes_in, distinct, for_each, plain_name
from nnrt.data.csv_writing import csv_writer
from nnrt.data.dataset import APPLIED
from nnrt.data.fitting import Layout, conformed
from nnrt.data.recipe import Recipe

_LUMA = (0.299, 0.587, 0.114)


def make_console_dataset(
    folder: Path,
    out: Path,
    form: Form,
    *,
    pad: bool,
    names: Sequence[str],
    second_percent: int,
    seed: int | None,
    guard: Guard,
) -> tuple[list[str], dict[Path, int]]:
    """Returns the classes, and the rows in each CSV. With no `seed`, rows stay in order."""
    PIXELS.check(form.width * form.height, f"a size of {form.width}x{form.height} has")
    require(
        names[1:] or not second_percent,
        f"{second_percent}% of the images would be in no CSV; name one with --file2",
    )
    found = classes_in(folder, out, deepest=2)
    require(found, f"{folder}: expected a folder of images for each class, found none")
    classes = distinct([plain_name(name) for name in found])
    rows = {
        path: (f"./{classes[label]}/{stem}.png", label)
        for label, paths in enumerate(found.values())
        for path, stem in zip(paths, distinct([plain_name(p.stem) for p in paths]), strict=True)
    }
    listed = list(rows.values())
    if seed is not None:
        listed = [listed[i] for i in np.random.default_rng(seed).permutation(len(listed))]
    cut = len(listed) * (100 - second_percent) // 100
    parts = {n: part for n, part in zip(names, (listed[:cut], listed[cut:]), strict=False) if part}
    guard.protect(lambda: rows)
    with staged(out, "dataset", guard, named=list(map(glob.escape, parts))) as draft:
        (draft / APPLIED).write_bytes(Recipe(resize="pad" if pad else "crop").serialized())
        for name in classes:
            (draft / name).mkdir()
        for_each(list(rows), lambda path: _converted(path, form, pad).save(draft / rows[path][0]))
        for name, part in parts.items():
            with located(name), csv_writer(draft / name) as write:
                write(["x:image", ";".join(["y:label", *classes])], ())
                for path_cell, label in part:
                    write([path_cell], [str(label)])
    return classes, {out / name: len(part) for name, part in parts.items()}


def _converted(path: Path, form: Form, pad: bool) -> Image.Image:
    with path.open("rb") as file:
        source = images.decode(file)
        layout = Layout(1 if images.channels_of(source) < 3 else 3, form.height, form.width)
        recipe = Recipe(resize="none", background="white")
        pixels = conformed(images.upright(source), layout, recipe).array
    levels = pixels / images.levels_per_step(pixels)
    planes = levels.round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
    image = Image.fromarray(planes[..., 0] if layout.channels == 1 else planes)
    image = _in_proportion(image, form, pad).resize(
        (form.width, form.height), Image.Resampling.BILINEAR
    )
    if form.channels == 1 and image.mode == "RGB":
        return Image.fromarray(np.dot(np.asarray(image), _LUMA).astype(np.uint8))
    return image.convert("RGB" if form.channels == 3 else "L")


def _in_proportion(image: Image.Image, form: Form, pad: bool) -> Image.Image:
    """Cut or padded along one axis, by whole pixels."""
    size, wanted = image.size, (form.width, form.height)
    is_tall = size[1] * wanted[0] > size[0] * wanted[1]
    axis = int(is_tall != pad)
    length = max(1, size[1 - axis] * wanted[axis] // wanted[1 - axis])
    margin = abs(size[axis] - length) // 2
    box = [0, 0, *size]
    box[axis], box[axis + 2] = (-margin, length - margin) if pad else (margin, size[axis] - margin)
    PIXELS.check(size[1 - axis] * length, "with its padding it has")
    return image.crop((box[0], box[1], box[2], box[3]))
