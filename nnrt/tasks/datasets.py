"""Making a dataset from pictures, sounds, a table or sensor logs."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from nnrt.base.arrays import Shape
from nnrt.base.errors import (
    located,
    require,
    require_argument,
    require_at_least,
    require_one_of,
)
from nnrt.base.files import PathLike
from nnrt.base.guard import Guard
from nnrt.data.class_folders import Form, classes_in, files_apart_from, make_dataset
from nnrt.data.encoding import Encoding
from nnrt.data.listing import is_picture
from nnrt.data.making.column_roles import Choices
from nnrt.data.making.detection import make_box_dataset
from nnrt.data.making.logs import SplitBy, Windowing, make_log_dataset
from nnrt.data.making.masks import make_mask_dataset
from nnrt.data.making.sounds import SoundForm, is_sound, make_sound_dataset
from nnrt.data.making.tables import TableOptions, make_table_dataset
from nnrt.data.recipe import Background, Recipe, Resize
from nnrt.data.splits import DatasetReport, Output
from nnrt.data.text import CsvStyle
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import picture_input, sample_shapes
from nnrt.tasks.options import ClassNames, Invocation, Loading, ModelLike, class_names_of

Names = str | Sequence[str]

_PICTURES = ("channels", "size", "resize", "background")
_TABLES = ("target", "numbers", "categories", "ignore", "group", "standardize", *CsvStyle._fields)
_OPTIONS = {  # that each kind of data takes
    "class folders of pictures": _PICTURES,
    "pictures with masks": (*_PICTURES, "masks", "labels"),
    "pictures with boxes": (*_PICTURES, "boxes", "labels"),
    "sounds": ("channels", "sample_rate", "window", "standardize"),
    "a table": _TABLES,
    "a sensor log": (*_TABLES, "window", "stride", "time", "split", "mixed_windows"),
}
_CLASSES, _MASKS, _BOXES, _SOUNDS, _TABLE, _LOG = _OPTIONS


def dataset(
    source: PathLike,
    out: PathLike,
    *,
    valid_share: float = 0.2,
    model: ModelLike | None = None,
    target: Names = (),
    numbers: Names = (),
    categories: Names = (),
    ignore: Names = (),
    group: str | None = None,
    standardize: bool = True,
    window: int | None = None,
    stride: int | None = None,
    time: str | None = None,
    split: SplitBy | None = None,
    mixed_windows: bool = False,
    sample_rate: int | None = None,
    masks: PathLike | None = None,
    boxes: PathLike | None = None,
    labels: ClassNames | None = None,
    channels: int | None = None,
    size: tuple[int, int] | None = None,
    resize: Resize | None = None,
    background: Background | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    overwrite: bool = False,
    seed: int = 0,
) -> DatasetReport:
    """Make train.csv and valid.csv in the folder `out`.

    `source` is a folder with a subfolder of pictures or sounds for each class, a table with a
    `target` column, sensor logs to cut by `window`, or pictures that have `masks` or `boxes`.
    `size` is a picture's width and height. What is not given comes from `model`, or from the data.
    """
    given = {name: bool(x) for name, x in locals().items()} | {"standardize": not standardize}
    require_argument(
        0 <= valid_share < 1, f"`valid_share` must be from 0 to 1, found {valid_share}"
    )
    require_one_of((None, 1, 2, 3, 4), channels=channels)
    require_one_of((None, "time", "recording"), split=split)
    require_at_least(1, size=min(size or [1]), window=window, stride=stride)
    require_at_least(0, seed=seed)
    recipe = Recipe.of(resize=resize, background=background, sample_rate=sample_rate)
    task = Invocation(model, {}, Loading, overwrite) if model else None
    read, guard = (task.read(), task.guard) if task else (None, Guard(overwrite=overwrite))
    saved = Recipe.saved_in(read.attachments if read else {})
    source, output = Path(source), Output(Path(out), valid_share, seed, guard)
    with located(source):
        source.stat()
    is_listed = source.is_dir() and not (masks or boxes)
    every = files_apart_from(output.folder, source) if is_listed else []
    kind = _kind_of(source, every, given, saved.table)
    for name in (name for names in _OPTIONS.values() for name in names if given[name]):
        require_argument(name in _OPTIONS[kind], f"`{name}` does not apply to {kind}")

    if kind in (_TABLE, _LOG):
        kinds = _listed(numbers), _listed(categories), _listed(ignore)
        choices = Choices(_listed(target), *kinds, group or "", time or "")
        style = CsvStyle.of(encoding, delimiter, decimal)
        windowing = Windowing(window or 0, stride or 0, split, mixed_windows)
        options = TableOptions(choices, style, standardize, saved.table, _shapes(read))
        return _from_rows(source, options, windowing, output)
    if kind == _SOUNDS:
        length, count = _sound_shape(read) if read else (0, 0)
        rate = recipe.over(saved).sample_rate or 0
        sounds = SoundForm(rate, window or length, channels or count)
        classes = classes_in(source, every, is_sound)
        return make_sound_dataset(source, classes, sounds, standardize, output)

    form = Form()
    if read:
        layout, recipe = picture_input(read, recipe)
        form = Form(layout.channels, layout.height, layout.width)
    form = form._replace(channels=channels or form.channels)
    form = form._replace(width=size[0], height=size[1]) if size else form
    if not (answers := masks or boxes):
        return make_dataset(source, classes_in(source, every), form, recipe, output)
    require_argument(resize != "none", f"{kind} are stored at one size, so `resize` cannot be none")
    # A crop would lose what is to be found at the edges.
    recipe = recipe._replace(resize=resize or ("pad" if recipe.resize == "pad" else "stretch"))
    names = class_names_of(labels, CsvStyle(), guard)
    make = make_mask_dataset if masks else make_box_dataset
    return make(source, Path(answers), names, form, recipe, output)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _kind_of(
    source: Path, every: Sequence[Path], given: Mapping[str, bool], known: Encoding | None
) -> str:
    if given["masks"] or given["boxes"]:
        return _MASKS if given["masks"] else _BOXES
    sounds, pictures = sum(map(is_sound, every)), sum(map(is_picture, every))
    if sounds > pictures:
        return _SOUNDS
    if given["window"] or (known and known.window):
        return _LOG
    if not source.is_dir():
        require_argument(
            given["target"] or known,
            f"{source} is a file; give `target` with the column to predict or, for a sensor log, "
            "`window` with the number of rows in a sample",
        )
        return _TABLE
    require_argument(
        pictures or not any(path.suffix.lower() == ".csv" for path in every),
        f"{source} holds CSV files; give `window` if they are sensor logs, or name one table",
    )
    return _CLASSES


def _from_rows(
    source: Path, options: TableOptions, windowing: Windowing, output: Output
) -> DatasetReport:
    choices, (size, stride, split, mixed) = options.choices, windowing
    if known := options.known:
        size, stride = size or known.window, stride or known.stride
        mixed = mixed or known.mixed_windows
        choices = choices._replace(
            targets=choices.targets or [y.name for y in known.targets if y.name],
            group=choices.group or known.group,
            time=choices.time or known.time,
        )
        options = options._replace(choices=choices)
    if not size:
        return make_table_dataset(source, options, output)
    windowing = Windowing(size, stride or max(1, size // 2), split, mixed)
    return make_log_dataset(source, options, windowing, output)


def _shapes(model: ModelData | None) -> list[Shape]:
    return list(sample_shapes(model).values()) if model else []


def _sound_shape(model: ModelData) -> tuple[int, int]:
    shapes = sample_shapes(model)
    sizes = [size for shape in shapes.values() for size in shape if size > 1]
    require(
        len(shapes) == 1 and len(sizes) in (1, 2) and sizes[0] == max(sizes),
        f"{model.label}: expected one input of shape (samples, channels), found {shapes}",
    )
    return sizes[0], math.prod(sizes[1:])
