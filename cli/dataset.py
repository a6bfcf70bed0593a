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
    epilog=options.examples(
        "nnrt dataset photos -o data --model model.nnp",
        "nnrt dataset houses.csv -o houses --target price",
        "nnrt dataset motion.csv -o motion --target activity --window 64",
    )
)
@click.argument("source")
@options.outdir(
    required=True, help="Write the two CSVs, and the files that they name, into this folder."
)
@click.option(
    "--valid-share",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.2,
    show_default=True,
    metavar="X",
    help="Put this share of the samples into valid.csv, and the rest into train.csv.",
)
@click.option(
    "--model", metavar="MODEL", help="Make samples that fit the input of this model file."
)
@_columns(
    "--target",
    help="Predict this column of a table or a log. To predict several amounts, repeat the flag.",
)
@_columns(
    "--number",
    "numbers",
    help="Treat this column as amounts, such as prices. Repeat the flag for several columns.",
)
@_columns(
    "--category",
    "categories",
    help="Treat this column as categories, even if it holds numbers. Repeat the flag for several "
    "columns.",
)
@_columns(
    "--ignore",
    help="Leave this column out of the model's input. Repeat the flag for several columns.",
)
@click.option(
    "--group",
    metavar="COLUMN",
    help="Name the column that tells whose row it is, such as a patient's or a recording's. Rows "
    "with the same value go together to training or to validation.",
)
@click.option(
    "--standardize/--no-standardize",
    default=True,
    help="Choose whether `nnrt train` will add layers that bring amounts and sounds to a standard "
    "scale. Default: --standardize.",
)
@options.count(
    "--window",
    help="Cut a sensor log into windows of N rows, each of which is one sample. For sounds, make "
    "each sample N frames long.",
)
@options.count(
    "--stride", help="Start a new window of a log every N rows. Default: half of --window."
)
@click.option(
    "--time",
    metavar="COLUMN",
    help="Name the column that holds a log's time. No window spans a gap in it. Default: nnrt "
    "looks for such a column.",
)
@click.option(
    "--split",
    type=click.Choice(["time", "recording"]),
    help="Choose which windows of the logs go to validation. time takes the last ones of each "
    "recording, and recording takes whole recordings. Default: recording, if there are enough "
    "of them.",
)
@click.option(
    "--mixed-windows",
    is_flag=True,
    help="Keep the windows in which the class changes, and give each the class of its last row. "
    "Without this flag they are left out.",
)
@options.count(
    "--sample-rate",
    metavar="HZ",
    help="Convert every sound to this many samples a second. Default: the rate of --model, or else "
    "of most of the sounds.",
)
@click.option(
    "--masks",
    metavar="DIR",
    help="Make a dataset for segmentation from the masks in this folder. Each mask is a picture of "
    "classes, and has the name of its picture in SOURCE.",
)
@click.option(
    "--boxes",
    metavar="DIR",
    help="Make a dataset for object detection from the boxes in this folder. It holds a YOLO .txt "
    "or a Pascal VOC .xml file with the name of each picture in SOURCE.",
)
@options.labels
@options.count(
    "--channels",
    most=4,
    help="Give each sample N channels. A picture has 1 for grey or 3 for colour, and one more for "
    "transparency. A sound has 1 for mono. Default: that of --model, or else of most of the "
    "files.",
)
@click.option(
    "--size",
    type=_size,
    metavar="WxH",
    help="Resize the pictures to this width and height, such as 64x48, or 28 for a square. "
    "Default: the size of --model, or else of most of the pictures.",
)
@click.option(
    "--resize",
    type=click.Choice(["crop", "pad", "stretch"]),
    help="Choose how a picture of other proportions is made to fit. crop keeps its centre, pad "
    "adds black borders, and stretch distorts it. Default: the setting of --model, or else "
    "crop, but stretch with --masks or --boxes.",
)
@options.background
@options.csv_style
@options.overwrite
@options.seed
@options.as_json
def dataset(as_json: bool, **flags: Any) -> None:
    """Make a dataset for `nnrt train` from your own files.

    It writes train.csv to train on, and valid.csv to measure the result on. Each row of these is
    one sample.

    SOURCE is a folder with a subfolder of pictures or sounds for each class. It may also be a CSV
    table, with --target; a sensor log or a folder of logs, with --window; or a folder of pictures,
    with --masks or --boxes.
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
