"""`nnrt dataset`"""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import options
from .output import counted, note, printable, show_json, show_table

if TYPE_CHECKING:
    from nnrt.data.recipe import Background, Resize


def _size(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,5})(?:[xX]([1-9]\d{0,5}))?", text)):
        raise click.BadParameter(f"expected a size such as 64x48 or 28, found {text!r}")
    return int(match[1]), int(match[2] or match[1])


@click.command(epilog="Example: nnrt dataset photos -o data --model model.nnp")
@click.argument("folder", type=Path)
@click.option(
    "-o", "--outdir", required=True, type=Path, metavar="DIR", help="Gets the CSVs and the images."
)
@click.option(
    "--valid-share",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.2,
    show_default=True,
    metavar="X",
    help="The chance of each picture to go to valid.csv.",
)
@click.option("--model", metavar="MODEL", help="Take the channels and size from its input.")
@click.option(
    "--channels",
    type=click.IntRange(1, 4),
    metavar="N",
    help="1 for grey, 3 for colour; one more for alpha. Default: as most images have.",
)
@click.option("--size", callback=_size, metavar="WxH", help="Default: as most images have.")
@click.option(
    "--resize",
    type=click.Choice(["crop", "pad", "stretch"]),
    help="How an image of other proportions is made to fit. Default: the model's, or crop.",
)
@options.background
@options.overwrite
@options.seed
@options.as_json
def dataset(
    folder: Path,
    outdir: Path,
    valid_share: float,
    model: str | None,
    channels: int | None,
    size: tuple[int, int] | None,
    resize: Resize | None,
    background: Background | None,
    overwrite: bool,
    seed: int,
    as_json: bool,
) -> None:
    """Make train.csv and valid.csv from FOLDER, which has a subfolder of images for each class."""
    from nnrt.base.guard import Guard
    from nnrt.data.class_folders import Form, make_dataset
    from nnrt.data.recipe import Recipe

    if math.isnan(valid_share):
        raise click.BadParameter("expected a number, found nan", param_hint="--valid-share")
    form, recipe = Form(), Recipe(resize=resize, background=background)
    if model:
        from nnrt.exchange.reading import read_to_run
        from nnrt.runtime.recipes import picture_input

        layout, recipe = picture_input(read_to_run([model]), recipe)
        form = Form(layout.channels, layout.height, layout.width)
    form = form._replace(channels=channels or form.channels)
    if size:
        form = form._replace(width=size[0], height=size[1])
    guard = Guard(filter(None, [model]), overwrite)
    made = make_dataset(folder, outdir, form, recipe, valid_share, seed, guard)

    total = sum(split.training + split.validation for split in made.classes)
    note(f"{counted(total, 'image')} of shape {made.shape}; {made.converted:,} had to be converted")
    note(f"Wrote {' and '.join(map(str, made.files))}")
    if as_json:
        show_json(
            {
                "classes": [split._asdict() for split in made.classes],
                "shape": made.shape,
                "converted": made.converted,
                "files": list(map(str, made.files)),
            }
        )
    else:
        rows = [
            [str(label), printable(name), f"{training:,}", f"{validation:,}"]
            for label, (name, training, validation) in enumerate(made.classes)
        ]
        show_table([["label", "class", "training", "validation"], *rows], numeric_from=2, indent="")
