"""`nnrt dataset`"""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from . import options
from .output import counted, note, printable, show_json, show_table

if TYPE_CHECKING:
    from nnrt.data.class_folders import Form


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
    help="The share of each class that goes to valid.csv.",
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
    default="crop",
    show_default=True,
    help="How an image of other proportions is made to fit.",
)
@options.seed
@options.as_json
def dataset(
    folder: Path,
    outdir: Path,
    valid_share: float,
    model: str | None,
    channels: int | None,
    size: tuple[int, int] | None,
    resize: Literal["crop", "pad", "stretch"],
    seed: int,
    as_json: bool,
) -> None:
    """Make train.csv and valid.csv from FOLDER, which has a subfolder of images for each class."""
    from nnrt.data.class_folders import VALIDATION_FILE, Form, make_dataset

    if math.isnan(valid_share):
        raise click.BadParameter("expected a number, found nan", param_hint="--valid-share")
    form = _form_of(model) if model else Form()
    form = form._replace(channels=channels or form.channels)
    if size:
        form = form._replace(width=size[0], height=size[1])
    made = make_dataset(folder, outdir, form, resize, valid_share, seed)

    total = sum(split.training + split.validation for split in made.classes)
    note(f"{counted(total, 'image')} of shape {made.shape}; {made.converted:,} had to be converted")
    note(f"Wrote {' and '.join(map(str, made.files))}")
    if (stale := outdir / VALIDATION_FILE) not in made.files and stale.exists():
        note(f"Warning: {stale} is from an earlier run, and its images are now training data")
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


def _form_of(model: str) -> Form:
    from nnrt.base.errors import NnrtError
    from nnrt.data.class_folders import Form
    from nnrt.exchange.reading import read_to_run
    from nnrt.runtime.executor import describe_executor
    from nnrt.runtime.wiring import Wiring

    contents = read_to_run([model])
    executor = describe_executor(contents, None, None)
    outputs = [entry.variable_name for entry in executor.output_variable]
    inputs = Wiring(contents, executor, outputs, None).inputs
    for shape in inputs.values():
        match shape[1:]:
            case (1 | 2 | 3 | 4 as channels, height, width):
                return Form(channels, height, width)
            case (height, width):
                return Form(1, height, width)
            case (height, width, 1 | 2 | 3 | 4 as channels):
                return Form(channels, height, width)
    raise NnrtError(
        f"{model}: expected an input with the shape of an image, found {inputs}; "
        "use --channels and --size"
    )
