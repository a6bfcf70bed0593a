"""`nnabla_cli conv_dataset` and `create_image_classification_dataset`"""

from pathlib import Path
from typing import Any

import click

import nnrt

from .. import options
from ..output import counted, show_result


@click.command(
    "conv_dataset", epilog=options.examples("nnrt conv_dataset -S train.csv train.cache")
)
@click.argument("source", type=Path)
@click.argument("destination", type=Path)
@click.option("-F", "--force", is_flag=True, help="Replace a cache that is already in DESTINATION.")
@click.option(
    "-S", "--shuffle", is_flag=True, help="Shuffle the rows. The order is the same in every run."
)
@click.option(
    "-N",
    "--normalize",
    is_flag=True,
    help="Store pixels as floats from 0 to 1, rather than as integers.",
)
@options.count(
    "-t",
    "--num_of_threads",
    "threads",
    help="Read the files with N threads. Default: one for each core.",
)
@options.as_json
def conv_dataset(source: Path, destination: Path, as_json: bool, **chosen: Any) -> None:
    """Convert a dataset to a cache folder, which holds its samples as decoded arrays.

    SOURCE is a dataset's CSV or another cache folder, and DESTINATION is the folder to write.
    """
    rows = nnrt.nnabla_cli.conv_dataset(source, destination, **chosen)
    show_result({"folder": destination, "rows": rows}, as_json, _wrote(destination, rows))


def _wrote(path: Path, rows: int) -> str:
    return f"Wrote {counted(rows, 'row')} to {path}"


def _file_name(name: str) -> str:
    if Path(name).parts != (Path(name).name,) or name == "..":
        raise click.BadParameter(f"expected a name with no folder, found {name!r}")
    return Path(name).name


@click.command(
    "create_image_classification_dataset",
    epilog=options.examples(
        "nnrt create_image_classification_dataset -i photos -o data -c 3 -w 32 -g 32 -m "
        "trimming -s true -f1 train.csv -f2 test.csv -r2 20"
    ),
)
@click.option(
    "-i",
    "--sourcedir",
    required=True,
    type=Path,
    metavar="DIR",
    help="Read the pictures from this folder, which has a subfolder for each class.",
)
@options.outdir(
    required=True, type=Path, help="Write the CSVs and the converted pictures into this folder."
)
@click.option(
    "-c",
    "--channel",
    required=True,
    type=click.Choice([1, 3]),
    help="Make grey pictures with 1, or colour pictures with 3.",
)
@options.count("-w", "--width", required=True, help="Make the pictures N pixels wide.")
@options.count("-g", "--height", required=True, help="Make the pictures N pixels high.")
@click.option(
    "-m",
    "--mode",
    required=True,
    type=click.Choice(["trimming", "padding"]),
    help="Choose how a picture of other proportions is made to fit. trimming cuts off its edges, "
    "and padding adds borders.",
)
@click.option(
    "-s",
    "--shuffle",
    required=True,
    type=bool,
    metavar="true|false",
    help="Say whether to shuffle the pictures before they are shared out between the CSVs.",
)
@click.option(
    "-f1",
    "--file1",
    required=True,
    type=_file_name,
    metavar="NAME",
    help="Give this name to the first CSV, such as train.csv.",
)
@options.count(
    "-r1",
    "--ratio1",
    least=0,
    most=100,
    help="Put N percent of the pictures into the first CSV. Default: all that the second does not "
    "get.",
)
@click.option(
    "-f2",
    "--file2",
    type=_file_name,
    metavar="NAME",
    help="Give this name to a second CSV, such as test.csv.",
)
@options.count(
    "-r2",
    "--ratio2",
    least=0,
    most=100,
    help="Put N percent of the pictures into the second CSV. Default: what --ratio1 leaves, or "
    "else 0.",
)
@options.overwrite
@options.seed
@options.as_json
def create_image_classification_dataset(
    sourcedir: Path,
    out: Path,
    channel: int,
    width: int,
    height: int,
    mode: str,
    shuffle: bool,
    file1: str,
    ratio1: int | None,
    file2: str | None,
    ratio2: int | None,
    overwrite: bool,
    seed: int,
    as_json: bool,
) -> None:
    """Make a dataset from a folder of pictures for each class, as nnabla_cli does.

    The pictures are converted to PNG files of one size, and are listed in one or two CSVs. `nnrt
    dataset` does the same job with fewer flags.
    """

    if file1 == file2:
        raise click.UsageError("--file1 and --file2 must differ")
    if ratio2 is None:
        ratio2 = 0 if ratio1 is None else 100 - ratio1
    if ratio1 is not None and ratio1 + ratio2 != 100:
        raise click.UsageError(f"--ratio1 and --ratio2 add up to {ratio1 + ratio2}, not to 100")
    classes, files = nnrt.nnabla_cli.create_image_classification_dataset(
        sourcedir,
        out,
        (channel, height, width),
        pad=mode == "padding",
        names=[file1, file2] if file2 else [file1],
        second_percent=ratio2,
        seed=seed if shuffle else None,
        overwrite=overwrite,
    )
    lines = (_wrote(path, rows) for path, rows in files.items())
    show_result({"classes": classes, "files": files}, as_json, *lines)
