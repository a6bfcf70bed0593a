"""Making a training and a validation set from a folder of class folders."""

import glob
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.folders import HIDDEN, staged
from nnrt.base.guard import Guard
from nnrt.base.limits import PIXELS
from nnrt.data.class_names import distinct, in_order, plain_name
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
from nnrt.data.splits import DatasetReport, Output, members_of, report_of
from nnrt.data.text import write_csv

T = TypeVar("T")

_MOST_PROBLEMS = 10
_MOST_THREADS = 8
_UNREAD_PICTURES = (
    *(".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".psd", ".tga", ".exr"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw"),
)
_UNREAD_SOUNDS = (".mp3", ".flac", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".wma")
_UNREAD = dict.fromkeys(_UNREAD_PICTURES, "JPEG or PNG") | dict.fromkeys(_UNREAD_SOUNDS, "WAV")
_LUMA = (0.299, 0.587, 0.114)


class Form(NamedTuple):
    """What every image is converted to. A 0 means whatever most of them have."""

    channels: int = 0
    height: int = 0
    width: int = 0


class Stored(NamedTuple):
    cell: str  # that names the copy
    changes: list[str] | None  # None if it was copied
    lot: float  # from 0 to 1
    size: tuple[int, int]  # of the original, once it is upright


def make_dataset(
    folder: Path, classes: Mapping[str, list[Path]], form: Form, recipe: Recipe, output: Output
) -> DatasetReport:
    """Of the `recipe`, only the resizing and the background apply."""
    names, labels, stems = plan_copies(folder, classes, "images", output)
    form = completed(form, list(stems))
    with staged(output.folder, "dataset", output.guard) as draft:
        stored = store_pictures(stems, draft, form, recipe, output)
        held = output.held_out([each.lot for each in stored], labels)
        files = output.write(
            draft, _headings(names), lambda i: [stored[i].cell, str(labels[i])], held
        )
        record_resizing(draft / "images", stored, recipe)
    converted = sum(each.changes is not None for each in stored)
    return report_of(names, members_of(labels, len(names)), held, form, files, converted)


def plan_copies(
    folder: Path, classes: Mapping[str, list[Path]], home: str, output: Output
) -> tuple[list[str], Array, dict[Path, str]]:
    """The classes' names, each file's class, and its place in the dataset without an extension."""
    require_apart(folder, output.folder / home)
    require(
        len(classes) > 1,
        f"{folder}: expected a folder of {home} for each of several classes; "
        f"found {listing(classes)}",
    )
    classes = {name: classes[name] for name in in_order(classes)}
    names = distinct([plain_name(name) for name in classes])
    stems = {
        path: f"{home}/{name}/{stem}"
        for name, paths in zip(names, classes.values(), strict=True)
        for path, stem in zip(paths, plain_stems(paths), strict=True)
    }
    output.guard.protect(lambda: stems)
    return names, np.repeat(np.arange(len(names)), list(map(len, classes.values()))), stems


def require_apart(originals: Path, copies: Path) -> None:
    require(
        not originals.resolve().is_relative_to(copies.resolve()),
        f"{originals} holds the original files, and would get their copies; "
        "choose another folder for the output",
    )


def plain_stems(paths: Iterable[Path]) -> list[str]:
    return distinct([plain_name(path.stem) for path in paths])


def store_pictures(
    stems: Mapping[Path, str], draft: Path, form: Form, recipe: Recipe, output: Output
) -> list[Stored]:
    for parent in {(draft / stem).parent for stem in stems.values()}:
        parent.mkdir(parents=True, exist_ok=True)
    return for_each(list(stems), lambda x: _store(x, draft, stems[x], form, recipe, output))


def record_resizing(folder: Path, stored: Sequence[Stored], recipe: Recipe) -> None:
    """So that a model that is trained on the copies treats new pictures in the same way."""
    is_cropped = any(CROPPED in (each.changes or ()) for each in stored)
    applied = Recipe(resize="crop" if is_cropped else recipe.resize, background=recipe.background)
    if applied.given:
        (folder / APPLIED).write_bytes(applied.serialized())


def files_apart_from(out: Path, folder: Path) -> list[Path]:
    """Those below `folder`, without the results in `out`."""
    with located(folder):
        is_inside = out.resolve().is_relative_to(folder.resolve())
        is_new = not out.is_dir() or (out / HIDDEN).is_dir() or not files_below(out)
        require(
            folder.resolve() != out.resolve() and (is_new or not is_inside),
            "expected another folder for the output, where it cannot be taken for a class",
        )
    return files_below(folder, apart_from=out)


def classes_in(
    folder: Path, every: Sequence[Path], is_sample: Callable[[Path], bool] = is_picture
) -> dict[str, list[Path]]:
    """The samples in each subfolder, by name. `every` has all files below `folder`."""
    found: dict[str, list[Path]] = {}
    for path in every:
        name, *rest = path.relative_to(folder).parts
        if rest and is_sample(path):
            found.setdefault(name, []).append(path)
    for path in every:
        name, *rest = path.relative_to(folder).parts
        require(
            name in found or not rest or path.suffix.lower() not in _UNREAD,
            f"{path}: nnrt cannot read {path.suffix} files, so the class {name!r} would have no "
            f"samples; convert them to {_UNREAD.get(path.suffix.lower())}",
        )
    for name in found:
        require(
            not (folder / name / HIDDEN).is_dir(),
            f"{folder / name} holds results of nnrt, and would be taken for a class; move it "
            f"elsewhere or, if it is a class, remove the hidden folder {HIDDEN} from it",
        )
    require(
        found or not any(map(is_sample, every)),
        f"{folder}: expected a subfolder for each class, found only files; if this folder is one "
        "class, give the folder that holds it",
    )
    tell_of_unread(folder, every, [path for paths in found.values() for path in paths])
    return dict(sorted(found.items()))


def _headings(classes: Sequence[str]) -> list[str]:
    return ["x:image", ";".join(["y:label", *classes])]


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


def completed(form: Form, paths: Sequence[Path]) -> Form:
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


def _store(
    source: Path, draft: Path, stem: str, form: Form, recipe: Recipe, output: Output
) -> Stored:
    with source.open("rb") as file:
        lot = output.lot_of_file(file)
        file.seek(0)
        image = decode(file)
        # No format has deep colour, so such a picture stays grey until it is read.
        layout = Layout(1 if is_deep(image) else form.channels, form.height, form.width)
        fits = channels_of(image) == layout.channels and image.size == (form.width, form.height)
        if fits and is_upright(image):
            shutil.copyfile(source, draft / f"{stem}{source.suffix}")
            return Stored(f"./{stem}{source.suffix}", None, lot, image.size)
        pixels, changes = conformed(image := upright(image), layout, recipe)
    extension = ".tif" if pixels.dtype.kind == "f" else ".png"
    planes = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)
    Image.fromarray(planes).save(draft / f"{stem}{extension}")
    return Stored(f"./{stem}{extension}", changes, lot, image.size)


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
    every = files_apart_from(out, folder)
    found = classes_in(folder, every, lambda x: is_picture(x) and x.parent.parent == folder)
    require(found, f"{folder}: expected a folder of images for each class, found none")
    classes = distinct([plain_name(name) for name in found])
    rows = {
        path: (f"./{classes[label]}/{stem}.png", label)
        for label, paths in enumerate(found.values())
        for path, stem in zip(paths, plain_stems(paths), strict=True)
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
