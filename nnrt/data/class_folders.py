"""Making a training and a validation set from a folder of class folders."""

import os
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from nnrt.base.arrays import Shape
from nnrt.base.errors import NnrtError, listing, located, require
from nnrt.base.limits import PIXELS
from nnrt.data.images import (
    IMAGE_EXTENSIONS,
    ImageSettings,
    channels_of,
    decode,
    fit,
    is_upright,
    opened,
)
from nnrt.data.staging import csv_writer, staged

T = TypeVar("T")

TRAINING_FILE, VALIDATION_FILE = "train.csv", "valid.csv"
_MOST_PROBLEMS = 10
_MOST_THREADS = 8


class Form(NamedTuple):
    """What every image is converted to. A 0 means whatever most of them have."""

    channels: int = 0
    height: int = 0
    width: int = 0


class Split(NamedTuple):
    name: str
    training: int
    validation: int


class Made(NamedTuple):
    classes: list[Split]
    shape: Shape
    converted: int
    files: list[Path]


def images_in(folder: Path, apart_from: Path | None = None) -> list[Path]:
    """The images below `folder`, by name, without hidden ones."""
    found = []
    left_out = apart_from.resolve() if apart_from else None

    def refuse(error: OSError) -> None:
        with located(error.filename):
            raise error

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [f for f in folders if _is_shown(f) and Path(parent, f).resolve() != left_out]
        found += [
            Path(parent, f) for f in files if _is_shown(f) and f.lower().endswith(IMAGE_EXTENSIONS)
        ]
    return sorted(found)


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def make_dataset(
    folder: Path,
    out: Path,
    form: Form,
    resize: Literal["crop", "pad", "stretch"],
    validation_share: float,
    seed: int,
) -> Made:
    classes = _classes(folder, out)
    sources = [path for paths in classes.values() for path in paths]
    form = _completed(form, sources)
    names = distinct([plain_name(name) for name in classes])
    stems = [
        f"images/{name}/{stem}"
        for name, paths in zip(names, classes.values(), strict=True)
        for stem in distinct([plain_name(path.stem) for path in paths])
    ]
    labels = np.repeat(np.arange(len(names)), [len(paths) for paths in classes.values()])
    held_out = np.concatenate(
        [_held_out(name, len(paths), validation_share, seed) for name, paths in classes.items()]
    )
    header = ["x:image", ";".join(["y:label", *names])]
    order = np.random.default_rng(seed).permutation(len(sources))
    parts = {TRAINING_FILE: order[~held_out[order]], VALIDATION_FILE: np.flatnonzero(held_out)}
    parts = {name: rows for name, rows in parts.items() if len(rows)}
    with staged(out) as draft:
        for name in names:
            (draft / "images" / name).mkdir(parents=True)
        targets = {source: draft / stem for source, stem in zip(sources, stems, strict=True)}
        stored = for_each(sources, lambda path: _store(path, targets[path], form, resize))
        for file, rows in parts.items():
            with csv_writer(draft / file) as write:
                write(header, ())
                for row in rows:
                    write([f"./{stems[row]}{stored[row][0]}"], [str(labels[row])])
    counts = [np.bincount(labels[side], minlength=len(names)) for side in (~held_out, held_out)]
    splits = [Split(name, int(a), int(b)) for name, a, b in zip(names, *counts, strict=True)]
    converted = sum(was_converted for _, was_converted in stored)
    return Made(splits, tuple(form), converted, [out / file for file in parts])


def _classes(folder: Path, out: Path) -> dict[str, list[Path]]:
    with located(folder):
        require(
            folder.resolve() != out.resolve(),
            "expected another folder for the output, where it cannot be taken for a class",
        )
        folders = [path for path in folder.iterdir() if path.is_dir() and _is_shown(path.name)]
        found = {p.name: images_in(p, out) for p in folders if p.resolve() != out.resolve()}
        names = sorted(name for name, paths in found.items() if paths)
        require(
            len(names) > 1,
            f"expected a folder of images for each of several classes; found {listing(names)}",
        )
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    return {name: found[name] for name in names}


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


def _held_out(name: str, count: int, share: float, seed: int) -> np.typing.NDArray[np.bool]:
    """Each class has its own stream, so that adding a class does not move the others' split."""
    wanted = min(count - 1, max(1, round(count * share))) if share else 0
    return np.random.default_rng([seed, zlib.crc32(os.fsencode(name))]).permutation(count) < wanted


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


def _store(
    source: Path, stem: Path, form: Form, resize: Literal["crop", "pad", "stretch"]
) -> tuple[str, bool]:
    """Returns the extension that the file got, and whether it was converted."""
    with source.open("rb") as file:
        image = decode(file)
        fits = channels_of(image) == form.channels and image.size == (form.width, form.height)
        if fits and is_upright(image):
            shutil.copyfile(source, f"{stem}{source.suffix}")
            return source.suffix, False
        pixels = fit(image, tuple(form), ImageSettings(1, resize=resize)).array.round().clip(0, 255)
    planes = pixels.astype(np.uint8).transpose(1, 2, 0)
    Image.fromarray(planes[..., 0] if form.channels == 1 else planes).save(f"{stem}.png")
    return ".png", True
