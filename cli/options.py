"""Arguments and options that several commands share."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import click

import nnrt

from .output import lines_of

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def count(*names: str, least: int = 1, most: int | None = None, **settings: Any) -> Decorator:
    """An option that takes a whole number. Its help shows the default, if it has one."""
    settings.setdefault("metavar", "N")
    kind, shown = click.IntRange(least, most), "default" in settings
    return click.option(*names, type=kind, show_default=shown, **settings)


# Each command gives these its own help.
outdir = partial(click.option, "-o", "--outdir", "out", metavar="DIR")
dataset = partial(click.option, "-d", "--dataset", "data", required=True, metavar="DATA")
variable_type = partial(click.option, "-T", "--default-variable-type", metavar="TYPE")

model = click.argument("model")
parameters = click.option(
    "-p",
    "--param",
    "parameters",
    multiple=True,
    metavar="FILE",
    help="More parameters, from .h5, .protobuf or .nnp. Later files win.",
)
batch_size = count("-b", "--batch-size", help="Default: the file's.")
context = click.option(
    "--ctx",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="cpu, cuda[:N], cudnn[:N], numpy or auto.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float32", "tf32", "half", "bf16"]),
    help="Of products and convolutions; tf32 and half use a GPU's tensor cores, and bf16 "
    "runs a model sooner on some processors. "
    "Default: float32, or half on a GPU if the file says so.",
)
threads = count("--threads", help="Default: all cores.")
seed = count("--seed", least=0, default=0, help="Seeds every random choice.")


def _axis_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isdecimal()):
        raise click.BadParameter("expected AXIS=N, as in sequence_length=128")
    return name, int(size)


# An option that may be repeated, and whose `type` gives a key and a value each time.
mapping = partial(click.option, multiple=True, callback=lambda ctx, option, pairs: dict(pairs))
sizes = mapping(
    "--size",
    "sizes",
    type=_axis_size,
    metavar="AXIS=N",
    help="The size of a dynamic axis of the model. `nnrt info` lists them.",
)
executor = click.option("--executor", metavar="NAME", help="Default: the file's first.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
labels = click.option(
    "--labels",
    metavar="FILE|A,B,...",
    help="Names for the classes: a file with one on each line, or a list.",
)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


running = together(context, precision, threads, seed, sizes)


def _numbers(text: str) -> list[float]:
    from fractions import Fraction

    try:
        return [float(Fraction(part)) for part in text.split(",")]
    except (ValueError, ArithmeticError) as error:
        raise click.BadParameter(
            f"expected numbers such as 0.5 or 1/255, found {text!r}"
        ) from error


def _number(text: str) -> float:
    number, *others = _numbers(text)
    if others:
        raise click.BadParameter(f"expected one number, with a decimal point; found {text!r}")
    return number


background = click.option(
    "--background",
    type=click.Choice(["white", "black"]),
    help="The colour behind transparent pixels. Default: the model's, or white.",
)

recipe = together(
    click.option(
        "--preset",
        type=click.Choice(["imagenet", "unit", "raw"]),
        help="Scale pictures as for ImageNet, from 0 to 1, or from 0 to 255. Default: as the model "
        "says, which also holds for the next options.",
    ),
    click.option("--scale", type=_number, metavar="X", help="Multiply pixels of 0 to 255 by X."),
    click.option(
        "--mean", type=_numbers, metavar="X[,X,X]", help="Subtract this from scaled pixels."
    ),
    click.option("--std", type=_numbers, metavar="X[,X,X]", help="Divide by this after --mean."),
    click.option(
        "--bgr/--rgb", default=None, help="Put blue or red first. --mean and --std follow suit."
    ),
    click.option(
        "--resize",
        type=click.Choice(["crop", "pad", "stretch", "none"]),
        help="How a picture of other proportions is made to fit. none keeps its size. A "
        "classifier's pictures are usually cropped, and others stretched.",
    ),
    background,
    click.option(
        "--sound-scale", type=_number, metavar="X", help="Multiply samples of -32768 to 32767 by X."
    ),
    count("--sample-rate", metavar="HZ", help="Convert sounds to this rate."),
)

overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace files in DIR that this command did not write."
)

csv_style = together(
    click.option("--encoding", metavar="NAME", help="Of CSV files. Default: detected."),
    click.option("--delimiter", metavar="CHAR", help="Of CSV files. Default: detected."),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark in CSV files. With it, thousands separators are read too.",
    ),
)


def one_model(model: str | None, config: str | None) -> str:
    """nnabla_cli gives it with -c."""
    models = [name for name in (model, config) if name]
    if len(models) != 1:
        raise click.UsageError(f"expected one MODEL, found {len(models)}")
    return models[0]


def processes(mpi: bool, **settings: Any) -> AbstractContextManager[Any]:
    errors = sys.stderr  # which all but the first process then lose
    return nnrt.processes(
        mpi, report=lambda cause: click.echo(f"Error: {lines_of(cause)}", errors), **settings
    )
