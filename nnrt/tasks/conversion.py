"""The tasks that turn one kind of file into another: a model, or folders of pictures."""

from pathlib import Path
from typing import Unpack

from nnrt.base.errors import require_argument, require_at_least, require_one_of
from nnrt.base.files import PathLike
from nnrt.base.guard import Guard
from nnrt.data.class_folders import DatasetReport, Form, make_dataset
from nnrt.data.recipe import Background, Recipe, Resize
from nnrt.exchange import export as targets
from nnrt.exchange.jobs import Options, Report
from nnrt.exchange.reading import described
from nnrt.runtime.recipes import picture_input
from nnrt.tasks.options import ClassNames, Invocation, Loading, ModelLike, Preparing


def export(
    model: ModelLike,
    out: PathLike,
    *,
    executor: str | None = None,
    network: str | None = None,
    inference_only: bool = False,
    fold: bool = False,
    verify: bool = True,
    opset: int | None = None,
    api_level: int | None = None,
    nnb_version: int | None = None,
    settings: str | None = None,
    default_type: str | None = None,
    labels: ClassNames | None = None,
    **options: Unpack[Preparing],
) -> Report:
    """As `Model.save`, with NNB's settings. `labels` and the recipe are saved in `out`."""
    task = Invocation(model, options, Preparing)
    data = targets.trained_with(described(task.read()), task.recipe, task.labels(labels))
    common = executor, network, task.batch_size, inference_only, fold, verify
    chosen = Options(*common, opset, api_level, nnb_version, settings, default_type, task.guard)
    return targets.export(data, out, chosen)


def dataset(
    folder: PathLike,
    out: PathLike,
    *,
    valid_share: float = 0.2,
    model: ModelLike | None = None,
    channels: int | None = None,
    size: tuple[int, int] | None = None,
    resize: Resize | None = None,
    background: Background | None = None,
    overwrite: bool = False,
    seed: int = 0,
) -> DatasetReport:
    """Make train.csv and valid.csv from a subfolder of pictures for each class.

    `size` is the width and the height. Like `channels`, it otherwise comes from `model`.
    """
    require_argument(
        0 <= valid_share < 1, f"`valid_share` must be from 0 to 1, found {valid_share}"
    )
    require_one_of((None, 1, 2, 3, 4), channels=channels)
    require_at_least(1, size=min(size or [1]))
    require_at_least(0, seed=seed)
    form, recipe = Form(), Recipe.of(resize=resize, background=background)
    guard = Guard(overwrite=overwrite)
    if model:
        task = Invocation(model, {}, Loading, overwrite)
        (layout, recipe), guard = picture_input(task.read(), recipe), task.guard
        form = Form(layout.channels, layout.height, layout.width)
    form = form._replace(channels=channels or form.channels)
    if size:
        form = form._replace(width=size[0], height=size[1])
    return make_dataset(Path(folder), Path(out), form, recipe, valid_share, seed, guard)
