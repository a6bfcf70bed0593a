"""`nnrt dataset`"""

import re
from functools import partial
from typing import Any

import click

import nnrt

from . import options
from .output import counted, note, show, show_json, show_table


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{0,5})(?:[xX]([1-9]\d{0,5}))?", text)):
        raise click.BadParameter(f"expected a size such as 64x48 or 28, found {text!r}")
    return int(match[1]), int(match[2] or match[1])


_columns = partial(click.option, multiple=True, metavar="COLUMN")


@click.command(
    epilog="\b\nExamples:\n"
    "  nnrt dataset photos -o data --model model.nnp\n"
    "  nnrt dataset houses.csv -o data --target price\n"
    "  nnrt dataset motion.csv -o data --target activity --window 64"
)
@click.argument("source")
@options.outdir(required=True, help="Gets the CSVs and the files that they name.")
@click.option(
    "--valid-share",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.2,
    show_default=True,
    metavar="X",
    help="The share of the samples that goes to valid.csv.",
)
@click.option("--model", metavar="MODEL", help="Make samples that fit its input.")
@_columns("--target", help="The column to predict. Repeat it for several amounts.")
@_columns("--number", "numbers", help="This column holds amounts. May be repeated.")
@_columns("--category", "categories", help="This one holds categories. May be repeated.")
@_columns("--ignore", help="Leave this column out. May be repeated.")
@click.option(
    "--group",
    metavar="COLUMN",
    help="Rows with one value in this column, such as a recording's, stay on one side.",
)
@click.option(
    "--standardize/--no-standardize",
    default=True,
    help="Whether training adds layers that standardize amounts and sounds. Default: it does.",
)
@options.count("--window", help="Cut a sensor log into samples of N rows, or sounds into N frames.")
@options.count("--stride", help="Start a window every N rows. Default: half of --window.")
@click.option("--time", metavar="COLUMN", help="A log's time. No window spans a gap in it.")
@click.option(
    "--split",
    type=click.Choice(["time", "recording"]),
    help="Validate on the end of each log, or on whole ones. Default: whole ones, if there are "
    "enough.",
)
@click.option(
    "--mixed-windows",
    is_flag=True,
    help="Keep windows in which the class changes, with that of their last row.",
)
@options.count("--sample-rate", metavar="HZ", help="Default: as most sounds have.")
@click.option("--masks", metavar="DIR", help="A mask for each picture, with the same name.")
@click.option("--boxes", metavar="DIR", help="A YOLO .txt or Pascal VOC .xml for each picture.")
@options.labels
@options.count(
    "--channels",
    most=4,
    help="1 for grey or mono, 3 for colour; one more for alpha. Default: as most files have.",
)
@click.option("--size", type=_size, metavar="WxH", help="Default: as most images have.")
@click.option(
    "--resize",
    type=click.Choice(["crop", "pad", "stretch"]),
    help="How an image of other proportions is made to fit. Default: the model's, or crop; "
    "stretch with masks or boxes.",
)
@options.background
@options.csv_style
@options.overwrite
@options.seed
@options.as_json
def dataset(as_json: bool, **flags: Any) -> None:
    """Make train.csv and valid.csv from SOURCE.

    SOURCE is a folder with a subfolder of pictures or sounds for each class, a table with a
    --target column, sensor logs to cut by --window, or pictures that have --masks or --boxes.
    """
    made = nnrt.dataset(**flags)
    converted = f"; {counted(made.converted, 'file')} had to be converted" * bool(made.converted)
    note(*made.notes)
    note(f"{counted(made.training + made.validation, 'sample')} of shape {made.shape}{converted}")
    note(f"Wrote {', '.join(map(str, made.files))}")
    if as_json:
        show_json(made)
    elif made.classes:
        rows = [
            [str(label), name, f"{training:,}", f"{validation:,}"]
            for label, (name, training, validation) in enumerate(made.classes)
        ]
        show_table([["label", "class", "training", "validation"], *rows], numeric_from=2, indent="")
    else:
        show(f"{made.training:,} for training, and {made.validation:,} for validation")
