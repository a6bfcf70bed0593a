"""`nnrt dataset`"""

import re
from typing import Any

import click

import nnrt

from . import options
from .output import counted, note, show_json, show_table


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{0,5})(?:[xX]([1-9]\d{0,5}))?", text)):
        raise click.BadParameter(f"expected a size such as 64x48 or 28, found {text!r}")
    return int(match[1]), int(match[2] or match[1])


@click.command(epilog="Example: nnrt dataset photos -o data --model model.nnp")
@click.argument("folder")
@options.outdir(required=True, help="Gets the CSVs and the images.")
@click.option(
    "--valid-share",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.2,
    show_default=True,
    metavar="X",
    help="The chance of each picture to go to valid.csv.",
)
@click.option("--model", metavar="MODEL", help="Take the channels and size from its input.")
@options.count(
    "--channels",
    most=4,
    help="1 for grey, 3 for colour; one more for alpha. Default: as most images have.",
)
@click.option("--size", type=_size, metavar="WxH", help="Default: as most images have.")
@click.option(
    "--resize",
    type=click.Choice(["crop", "pad", "stretch"]),
    help="How an image of other proportions is made to fit. Default: the model's, or crop.",
)
@options.background
@options.overwrite
@options.seed
@options.as_json
def dataset(as_json: bool, **flags: Any) -> None:
    """Make train.csv and valid.csv from FOLDER, which has a subfolder of images for each class."""

    made = nnrt.dataset(**flags)
    total = sum(split.training + split.validation for split in made.classes)
    note(f"{counted(total, 'image')} of shape {made.shape}; {made.converted:,} had to be converted")
    note(f"Wrote {' and '.join(map(str, made.files))}")
    if as_json:
        show_json(made)
    else:
        rows = [
            [str(label), name, f"{training:,}", f"{validation:,}"]
            for label, (name, training, validation) in enumerate(made.classes)
        ]
        show_table([["label", "class", "training", "validation"], *rows], numeric_from=2, indent="")
