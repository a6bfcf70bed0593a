"""`nnabla_cli conv_dataset` and `create_image_classification_dataset`"""

from pathlib import Path

import click

import nnrt

from .. import options
from ..output import counted, show, show_json


@click.command("conv_dataset", epilog="Example: nnrt conv_dataset -S train.csv train.cache")
@click.argument("source", type=Path)
@click.argument("destination", type=Path)
@click.option("-F", "--force", is_flag=True, help="Replace a cache that is there.")
@click.option("-S", "--shuffle", is_flag=True, help="Shuffle the rows, always in the same way.")
@click.option("-N", "--normalize", is_flag=True, help="Store pixels as floats from 0 to 1.")
@click.option(
    "-t",
    "--num_of_threads",
    "threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="Default: all cores.",
)
@options.as_json
def conv_dataset(
    source: Path,
    destination: Path,
    force: bool,
    shuffle: bool,
    normalize: bool,
    threads: int | None,
    as_json: bool,
) -> None:
    """Make the cache folder DESTINATION from SOURCE, which is a CSV or a cache."""

    rows = nnrt.nnabla_cli.conv_dataset(source, destination, shuffle, normalize, threads, force)
    if as_json:
        show_json({"folder": str(destination), "rows": rows})
    else:
        show(f"Wrote {counted(rows, 'row')} to {destination}")


def _file_name(ctx: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if (name is not None and Path(name).parts != (Path(name).name,)) or name == "..":
        raise click.BadParameter(f"expected a name with no folder, found {name!r}")
    return name and Path(name).name


_SIDE, _PERCENT = click.IntRange(min=1), click.IntRange(0, 100)


@click.command(
    "create_image_classification_dataset",
    epilog="Example: nnrt create_image_classification_dataset -i photos -o data -c 3 -w 32 -g 32 "
    "-m trimming -s true -f1 train.csv -f2 test.csv -r2 20",
)
@click.option(
    "-i",
    "--sourcedir",
    required=True,
    type=Path,
    metavar="DIR",
    help="Has a folder for each class.",
)
@click.option(
    "-o", "--outdir", required=True, type=Path, metavar="DIR", help="Gets the CSVs and the images."
)
@click.option("-c", "--channel", required=True, type=click.Choice([1, 3]), help="Grey or colour.")
@click.option("-w", "--width", required=True, type=_SIDE, metavar="N", help="Of the results.")
@click.option("-g", "--height", required=True, type=_SIDE, metavar="N", help="Of the results.")
@click.option(
    "-m",
    "--mode",
    required=True,
    type=click.Choice(["trimming", "padding"]),
    help="How an image of other proportions is made to fit.",
)
@click.option(
    "-s", "--shuffle", required=True, type=bool, metavar="true|false", help="Before splitting."
)
@click.option(
    "-f1", "--file1", required=True, callback=_file_name, metavar="NAME", help="The first CSV."
)
@click.option(
    "-r1", "--ratio1", type=_PERCENT, metavar="N", help="Its percentage. Default: the rest."
)
@click.option("-f2", "--file2", callback=_file_name, metavar="NAME", help="The second CSV.")
@click.option("-r2", "--ratio2", type=_PERCENT, metavar="N", help="Its percentage.")
@options.overwrite
@options.seed
@options.as_json
def create_image_classification_dataset(
    sourcedir: Path,
    outdir: Path,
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
    """Make CSVs and PNG images from class folders, as nnabla_cli does. See also `nnrt dataset`."""

    if file1 == file2:
        raise click.UsageError("--file1 and --file2 must differ")
    if ratio2 is None:
        ratio2 = 0 if ratio1 is None else 100 - ratio1
    if ratio1 is not None and ratio1 + ratio2 != 100:
        raise click.UsageError(f"--ratio1 and --ratio2 add up to {ratio1 + ratio2}, not to 100")
    classes, files = nnrt.nnabla_cli.create_image_classification_dataset(
        sourcedir,
        outdir,
        (channel, height, width),
        pad=mode == "padding",
        names=[file1, file2] if file2 else [file1],
        second_percent=ratio2,
        seed=seed if shuffle else None,
        overwrite=overwrite,
    )
    if as_json:
        show_json({"classes": classes, "files": {str(path): n for path, n in files.items()}})
    else:
        for path, rows in files.items():
            show(f"Wrote {counted(rows, 'row')} to {path}")
