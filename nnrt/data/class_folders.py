"""Making a training and a validation set from a folder of class folders."""

import glob
import hashlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array, Shape
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.folders import HIDDEN, staged
from nnrt.base.guard import Guard
from nnrt.base.limits import PIXELS
from nnrt.data.dataset import APPLIED
from nnrt.data.fitting import CROPPED, Layout, conformed
from nnrt.data.images import (
    channels_of,
    decode,
    is_deep,
    is_upright,
    levels_per_step,
    opened,
    upright,
)
from nnrt.data.listing import files_below, is_picture, tell_of_unread
from nnrt.data.recipe import Recipe
from nnrt.data.text import write_csv

T = TypeVar("T")

TRAINING_FILE, VALIDATION_FILE = "train.csv", "valid.csv"
_MOST_PROBLEMS = 10
_MOST_THREADS = 8
_UNREAD_PICTURES = (
    *(".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".psd", ".tga", ".exr"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw"),
)
_LUMA = (0.299, 0.587, 0.114)


class Form(NamedTuple):
    """What every image is converted to. A 0 means whatever most of them have."""

    channels: int = 0
    height: int = 0
    width: int = 0


class Split(NamedTuple):
    name: str
    training: int
    validation: int


class DatasetReport(NamedTuple):
    classes: list[Split]
    shape: Shape
    converted: int
    files: list[Path]


class _Stored(NamedTuple):
    extension: str
    changes: list[str] | None  # None if it was copied
    lot: float  # from 0 to 1


def make_dataset(
    folder: Path,
    out: Path,
    form: Form,
    recipe: Recipe,
    validation_share: float,
    seed: int,
    guard: Guard,
) -> DatasetReport:
    """Of the `recipe`, only the resizing and the background apply."""
    require(
        not folder.resolve().is_relative_to((out / "images").resolve()),
        f"{folder} holds the original pictures, and would get their copies; "
        "choose another folder for the output",
    )
    classes = classes_in(folder, out)
    require(
        len(classes) > 1,
        f"{folder}: expected a folder of images for each of several classes; "
        f"found {listing(classes)}",
    )
    if all(name.isdecimal() for name in classes):
        classes = {name: classes[name] for name in sorted(classes, key=int)}
    sources = [path for paths in classes.values() for path in paths]
    guard.protect(lambda: sources)
    form = _completed(form, sources)
    names = distinct([plain_name(name) for name in classes])
    stems = [
        f"images/{name}/{stem}"
        for name, paths in zip(names, classes.values(), strict=True)
        for stem in distinct([plain_name(path.stem) for path in paths])
    ]
    counts = [len(paths) for paths in classes.values()]
    labels = np.repeat(np.arange(len(names)), counts)
    with staged(out, "dataset", guard) as draft:
        for name in names:
            (draft / "images" / name).mkdir(parents=True)
        targets = {source: draft / stem for source, stem in zip(sources, stems, strict=True)}
        stored = for_each(sources, lambda path: _store(path, targets[path], form, recipe, seed))
        lots = np.split(np.array([each.lot for each in stored]), np.cumsum(counts)[:-1])
        held_out = np.concatenate([_held_out(each, validation_share) for each in lots])
        order = np.random.default_rng(seed).permutation(len(sources))
        parts = {TRAINING_FILE: order[~held_out[order]], VALIDATION_FILE: np.flatnonzero(held_out)}
        parts = {name: rows for name, rows in parts.items() if len(rows)}
        for file, rows in parts.items():
            lines = (([f"./{stems[i]}{stored[i].extension}"], [labels[i]]) for i in rows)
            write_csv(draft / file, _headings(names), lines)
        is_cropped = any(CROPPED in (each.changes or ()) for each in stored)
        resize = "crop" if is_cropped else recipe.resize
        applied = Recipe(resize=resize, background=recipe.background)
        if applied.given:
            (draft / "images" / APPLIED).write_bytes(applied.serialized())
    sides = [np.bincount(labels[side], minlength=len(names)) for side in (~held_out, held_out)]
    splits = [Split(name, int(a), int(b)) for name, a, b in zip(names, *sides, strict=True)]
    converted = sum(each.changes is not None for each in stored)
    return DatasetReport(splits, tuple(form), converted, [out / file for file in parts])


def classes_in(folder: Path, out: Path, deepest: int | None = None) -> dict[str, list[Path]]:
    """The pictures in each subfolder, by name. No path has more than `deepest` parts."""
    with located(folder):
        is_inside = out.resolve().is_relative_to(folder.resolve())
        is_new = not out.is_dir() or (out / HIDDEN).is_dir() or not files_below(out)
        require(
            folder.resolve() != out.resolve() and (is_new or not is_inside),
            "expected another folder for the output, where it cannot be taken for a class",
        )
    every, found = files_below(folder, apart_from=out), dict[str, list[Path]]()
    for path in every:
        name, *rest = path.relative_to(folder).parts
        if rest and is_picture(path) and len(rest) < (deepest or len(path.parts)):
            found.setdefault(name, []).append(path)
    for path in every:
        name, *rest = path.relative_to(folder).parts
        require(
            name in found or not rest or path.suffix.lower() not in _UNREAD_PICTURES,
            f"{path}: nnrt cannot read {path.suffix} files, so the class {name!r} would have no "
            "pictures; convert them to JPEG or PNG",
        )
    for name in found:
        require(
            not (folder / name / HIDDEN).is_dir(),
            f"{folder / name} holds results of nnrt, and would be taken for a class; move it "
            f"elsewhere or, if it is a class, remove the hidden folder {HIDDEN} from it",
        )
    tell_of_unread(folder, every, [path for paths in found.values() for path in paths])
    return dict(sorted(found.items()))


def _headings(classes: Sequence[str]) -> list[str]:
    return ["x:image", ";".join(["y:label", *classes])]


def plain_name(name: str) -> str:
    """A name that survives as a file's name, as a CSV's cell and in a header's list of classes."""
    printable = "".join(c if c.isprintable() else "_" for c in name)
    return re.sub(r"[;\\]", "_", printable).strip().strip(".") or "_"


def distinct(names: Sequence[str]) -> list[str]:
    """Some file systems ignore letter case, so names must differ in more than that."""
    result, taken = [], set[str]()
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in taken:
            candidate = f"{name}_{(number := number + 1)}"
        taken.add(candidate.casefold())
        result.append(candidate)
    return result


def _held_out(lots: Array, share: float) -> Array:
    """Each picture's own lot decides, unless that would leave one side of its class empty."""
    held: Array = lots < share
    if share and not held.any():
        held = lots == lots.min()
    if held.all():
        held = lots < lots.max()
    if share and len(lots) > 1 and not held.any():  # they are all one picture
        held[0] = True
    return held


def for_each(paths: Sequence[Path], work: Callable[[Path], T]) -> list[T]:
    """All files that fail are reported together."""

    def attempt(path: Path) -> T | NnrtError:
        try:
            with located(path):
                return work(path)
        except NnrtError as error:
            return error

    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        results = list(pool.map(attempt, paths))
    problems = [str(result) for result in results if isinstance(result, NnrtError)]
    more = [f"and {len(problems) - _MOST_PROBLEMS} more"] * (len(problems) > _MOST_PROBLEMS)
    require(not problems, "\n  ".join(problems[:_MOST_PROBLEMS] + more))
    return [result for result in results if not isinstance(result, NnrtError)]


def _completed(form: Form, paths: Sequence[Path]) -> Form:
    def measure(path: Path) -> tuple[int, tuple[int, int]]:
        with path.open("rb") as file, opened(file) as image:
            return channels_of(image), image.size

    if not (form.channels and form.width):
        channels, sizes = zip(*for_each(paths, measure), strict=True)
        width, height = Counter(sizes).most_common(1)[0][0]
        form = form._replace(
            channels=form.channels or Counter(channels).most_common(1)[0][0],
            height=form.height or height,
            width=form.width or width,
        )
    PIXELS.check(form.width * form.height, f"a size of {form.width}x{form.height} has")
    return form


def _store(source: Path, stem: Path, form: Form, recipe: Recipe, seed: int) -> _Stored:
    with source.open("rb") as file:
        # By content, so that neither a new name nor a copy takes a picture to the other side.
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(b"%d " % seed)).digest()
        lot = int.from_bytes(digest[:6]) / 2**48
        file.seek(0)
        image = decode(file)
        # No format has deep colour, so such a picture stays grey until it is read.
        layout = Layout(1 if is_deep(image) else form.channels, form.height, form.width)
        fits = channels_of(image) == layout.channels and image.size == (form.width, form.height)
        if fits and is_upright(image):
            shutil.copyfile(source, f"{stem}{source.suffix}")
            return _Stored(source.suffix, None, lot)
        pixels, changes = conformed(upright(image), layout, recipe)
    extension = ".tif" if pixels.dtype.kind == "f" else ".png"
    planes = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)
    Image.fromarray(planes).save(f"{stem}{extension}")
    return _Stored(extension, changes, lot)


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
            with located(name):
                write_csv(draft / name, _headings(classes), (([x], [y]) for x, y in part))
    return classes, {out / name: len(part) for name, part in parts.items()}


def _converted(path: Path, form: Form, pad: bool) -> Image.Image:
    with path.open("rb") as file:
        source = decode(file)
        layout = Layout(1 if channels_of(source) < 3 else 3, form.height, form.width)
        recipe = Recipe(resize="none", background="white")
        pixels, _ = conformed(upright(source), layout, recipe)
    levels = pixels / levels_per_step(pixels)
    planes = levels.round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
    image = Image.fromarray(planes[..., 0] if layout.channels == 1 else planes)
    image = _in_proportion(image, form, pad)
    image = image.resize((form.width, form.height), Image.Resampling.BILINEAR)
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
