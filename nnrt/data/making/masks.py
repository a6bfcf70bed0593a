"""Making a dataset from pictures and their masks, which become pictures of class numbers."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from nnrt.base.arrays import Array
from nnrt.base.errors import NnrtError, located, require
from nnrt.base.folders import staged
from nnrt.data.class_folders import Form, completed, for_each, record_resizing, store_pictures
from nnrt.data.class_names import distinct, plain_name
from nnrt.data.fitting import Layout, conformed
from nnrt.data.images import as_mask, as_stored, converted, decode, upright
from nnrt.data.listing import is_picture
from nnrt.data.making.pairs import pairs_in, require_same_proportions, stems_of
from nnrt.data.recipe import Recipe
from nnrt.data.splits import DatasetReport, Output, report_of

_VOID, _IGNORED = 255, -1  # Pascal VOC's mark for pixels that do not count, and the losses'
_MOST_UNNAMED = 64  # classes; more values than that are usually blurred edges
_MOST_CLASSES = 2**16


class _Survey(NamedTuple):
    values: set[int]  # empty if it has colours and no palette
    colours: set[int]
    palette: set[tuple[int, int]]  # its values with their colours, if it has one


class _Legend(NamedTuple):
    by_colour: bool
    numbers: dict[int, int]  # the class of each value or colour
    names: list[str]


def make_mask_dataset(
    source: Path, folder: Path, labels: Sequence[str], form: Form, recipe: Recipe, output: Output
) -> DatasetReport:
    pairs = pairs_in(source, folder, is_picture, "mask", output)
    masks, stems = list(pairs.values()), stems_of(pairs)
    surveys = for_each(masks, _survey)
    with located(folder):
        legend = _legend(surveys, labels)
    form, names = completed(form, list(pairs)), distinct(list(map(plain_name, legend.names)))
    # A PNG has no negative values. All masks get one format, since it decides their scaling.
    is_plain = all(0 <= number < 256 for number in legend.numbers.values())
    places = [f"./masks/{Path(x).name}{'.png' if is_plain else '.tif'}" for x in stems.values()]
    rows = {mask: row for row, mask in enumerate(masks)}
    with staged(output.folder, "dataset", output.guard) as draft:
        stored = store_pictures(stems, draft, form, recipe, output)
        (draft / "masks").mkdir()

        def store(mask: Path) -> None:
            classes = _classes(mask, legend, stored[rows[mask]].size, form, recipe)
            picture = Image.fromarray(classes.astype(np.uint8 if is_plain else np.float32))
            picture.save(draft / places[rows[mask]], compression="tiff_deflate")

        for_each(masks, store)
        held = output.held_out([each.lot for each in stored])
        headings = ["x:image", ";".join(["y:mask", *names])]
        files = output.write(draft, headings, lambda i: [stored[i].cell, places[i]], held)
        record_resizing(draft, stored, recipe)
    present = [
        {legend.numbers[code] for code in (x.colours if legend.by_colour else x.values)}
        for x in surveys
    ]
    members = [np.flatnonzero([n in each for each in present]) for n in range(len(names))]
    changed = sum(each.changes is not None for each in stored)
    return report_of(names, members, held, form, files, changed, _notes(legend))


def _opened(path: Path) -> Image.Image:
    with path.open("rb") as file:
        image = decode(file)
    require(image.format != "JPEG", "JPEG blurs the edges of a mask; save the original as a PNG")
    return upright(image)


def _colours(image: Image.Image) -> Array:
    """As 0xRRGGBB. What is wholly transparent counts as black."""
    pixels = np.asarray(converted(image, "RGBA"), np.int32)
    return np.asarray(pixels[..., :3] @ [1 << 16, 1 << 8, 1] * (pixels[..., 3] > 0))


def _survey(path: Path) -> _Survey:
    image = _opened(path)
    values, colours = as_stored(as_mask(image)), _colours(image).ravel()
    if len(values) > 1:
        return _Survey(set(), set(np.unique(colours).tolist()), set())
    levels, firsts = np.unique(values, return_index=True)
    require(
        np.isfinite(levels).all() and (levels == levels.round()).all() and levels[-1] < 2**31,
        "expected whole numbers for the classes, found others",
    )
    pairs = set(zip(levels.astype(int).tolist(), colours[firsts].tolist(), strict=True))
    return _Survey(
        {x for x, _ in pairs}, {x for _, x in pairs}, pairs if image.mode == "P" else set()
    )


def _legend(surveys: Sequence[_Survey], labels: Sequence[str]) -> _Legend:
    palette = set[tuple[int, int]]().union(*(each.palette for each in surveys))
    # A program that shrinks PNGs gives each its own palette.
    if len(dict(palette)) < len(palette) or not all(each.values for each in surveys):
        colours = set[int]().union(*(each.colours for each in surveys))
        return _ranked({colour: f"#{colour:06x}" for colour in colours}, labels, by_colour=True)
    values = set[int]().union(*(each.values for each in surveys))
    has_void = _VOID in values and len(labels) <= _VOID and not values <= {0, _VOID}
    ignored = {value for value in values if value < 0 or (has_void and value == _VOID)}
    count = 1 + max(values - ignored, default=0)
    is_dense = bool(palette) or count <= 2 * len(values)
    if not (count <= len(labels) if labels else is_dense):
        return _ranked({value: f"grey {value}" for value in values}, labels, by_colour=False)
    if has_void and not any(_VOID in x.values and x.values - {0, _VOID} for x in surveys):
        raise NnrtError(
            "some masks mark objects with 255 and others with class numbers, and none has both; "
            "save them all in one way"
        )
    names = _names(list(map(str, range(min(count, _MOST_CLASSES)))), labels, at_least=True)
    return _Legend(False, {x: _IGNORED if x in ignored else x for x in values}, names)


def _ranked(codes: Mapping[int, str], labels: Sequence[str], by_colour: bool) -> _Legend:
    """Colours, and shades that are far apart, are numbered in their order."""
    names = _names([codes[code] for code in sorted(codes)], labels, at_least=False)
    return _Legend(by_colour, {code: number for number, code in enumerate(sorted(codes))}, names)


def _names(found: Collection[str], labels: Sequence[str], at_least: bool) -> list[str]:
    require(
        labels or len(found) <= _MOST_UNNAMED,
        f"the masks have {len(found):,} values or colours. If their edges are blurred, save them "
        "again with no smoothing; if these are all classes, name them with `labels`",
    )
    require(
        not labels or at_least or len(labels) == len(found),
        f"`labels` has {len(labels)} names, but the masks have {len(found)} values or colours",
    )
    require(len(labels or found) > 1, "expected masks of several classes, found one value in all")
    return list(labels or found)


def _classes(path: Path, legend: _Legend, size: tuple[int, int], form: Form, how: Recipe) -> Array:
    """The mask of a picture of `size`, resized as that is."""
    image = _opened(path)
    require_same_proportions(image.size, size)
    codes = _colours(image) if legend.by_colour else as_stored(as_mask(image))[0]
    known = sorted(legend.numbers)
    numbers = np.array([legend.numbers[code] for code in known], np.float32)
    picture = Image.fromarray(numbers[np.searchsorted(known, codes)])
    return np.asarray(conformed(picture, Layout(1, *form[1:]), how, smooth=False)[0][0])


def _notes(legend: _Legend) -> list[str]:
    changed = {code: n for code, n in sorted(legend.numbers.items()) if code != n}
    spelling = "#{:06x}" if legend.by_colour else "{}"
    parts = [
        f"{spelling.format(code)} {'does not count' if n == _IGNORED else f'is class {n}'}"
        for code, n in changed.items()
    ]
    return [f"In the masks, {', '.join(parts)}"] * bool(parts)
