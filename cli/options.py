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


def examples(*lines: str) -> str:
    """The end of a command's help. Click does not wrap it, so that each line can be copied."""
    return "\n  ".join(["\b\nExamples:" if lines[1:] else "\b\nExample:", *lines])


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
    help="Load parameters (weights) from this .h5, .protobuf or .nnp file, in place of the "
    "model's own of the same names. If you repeat the flag, later files win.",
)
batch_size = count(
    "-b",
    "--batch-size",
    help="Put N samples in each batch. Default: the batch size in the model file.",
)
context = click.option(
    "--ctx",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="Choose the context, which is where the model runs. cpu uses this processor, cuda and "
    "cudnn use an NVIDIA GPU (cudnn:1 is the second GPU), and numpy is the slow "
    "reference. auto takes a GPU if one works, and otherwise cpu.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float32", "tf32", "half", "bf16"]),
    help="Compute matrix products and convolutions in this precision. tf32 and half use a "
    "GPU's tensor cores. bf16 needs a processor with AVX-512 BF16, and cannot train. "
    "Default: float32, or half on a GPU if the model file asks for it.",
)
threads = count(
    "--threads",
    help="Use N threads on the processor. Default: one for each core that nnrt may use.",
)
seed = count(
    "--seed",
    least=0,
    default=0,
    help="Start every random choice from this seed, so that a run can be repeated.",
)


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
    help="Set the size of an axis that the model leaves free, as in sequence_length=128. `nnrt "
    "info` lists these dynamic axes. Repeat the flag for several.",
)
executor = click.option(
    "--executor",
    metavar="NAME",
    help="Use the executor with this name. An executor is the part of a model that says which "
    "network to run, with which inputs and outputs. Default: the model's first.",
)
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON, for a script to read."
)
labels = click.option(
    "--labels",
    metavar="FILE|A,B,...",
    help="Name the classes, in the order of their numbers. Give a text file with one name on "
    "each line, or a list such as cat,dog.",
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
    help="Put this colour behind transparent pixels. Default: the model's setting, or else white.",
)

recipe = together(
    click.option(
        "--preset",
        type=click.Choice(["imagenet", "unit", "raw"]),
        help="Scale pictures in a common way. imagenet applies ImageNet's mean and standard "
        "deviation, unit gives pixels from 0 to 1, and raw leaves them from 0 to 255. "
        "Default: the model's setting.",
    ),
    click.option(
        "--scale",
        type=_number,
        metavar="X",
        help="Multiply each pixel, which is read as 0 to 255, by X. A fraction such as 1/255 is "
        "allowed. Default: the model's setting.",
    ),
    click.option(
        "--mean",
        type=_numbers,
        metavar="X[,X,X]",
        help="Subtract this from each pixel after --scale. Give one number, or one for each "
        "channel. Default: the model's setting, or else 0.",
    ),
    click.option(
        "--std",
        type=_numbers,
        metavar="X[,X,X]",
        help="Divide each pixel by this after --mean is subtracted. Give one number, or one for "
        "each channel. Default: the model's setting, or else 1.",
    ),
    click.option(
        "--bgr/--rgb",
        default=None,
        help="Give the network the blue channel first, or the red one. --mean and --std are read "
        "in the same order. Default: the model's setting, or else --rgb.",
    ),
    click.option(
        "--resize",
        type=click.Choice(["crop", "pad", "stretch", "none"]),
        help="Choose how a picture of other proportions is made to fit the input. crop keeps its "
        "centre, pad adds black borders, stretch distorts it, and none keeps its size. "
        "Default: the model's setting, or else usually crop for a classifier and stretch for "
        "other networks.",
    ),
    background,
    click.option(
        "--sound-scale",
        type=_number,
        metavar="X",
        help="Multiply each sample of a sound, which is read as -32768 to 32767, by X. Default: "
        "the model's setting.",
    ),
    count(
        "--sample-rate",
        metavar="HZ",
        help="Convert every sound to this many samples a second. Default: the model's setting.",
    ),
)

overwrite = click.option(
    "--overwrite",
    is_flag=True,
    help="Allow the command to replace files in the output folder that it did not write itself.",
)

csv_style = together(
    click.option(
        "--encoding",
        metavar="NAME",
        help="Read CSV files in this text encoding, such as utf-8 or cp932. Default: nnrt detects "
        "it.",
    ),
    click.option(
        "--delimiter",
        metavar="CHAR",
        help="Split the rows of CSV files at this character. Write tab for a tab. Default: nnrt "
        "detects it.",
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="Say whether the numbers in CSV files have a decimal point or a decimal comma. "
        "Thousands separators are then read too. Default: nnrt detects it.",
    ),
)

format_versions = together(
    click.option(
        "--opset",
        type=int,
        metavar="N",
        help="Write an .onnx with this version of ONNX's operator set, from 13 to 24. Default: 20.",
    ),
    click.option(
        "--api",
        "api_level",
        type=int,
        metavar="N",
        help="Write an .nnb for this API level of nnabla-c-runtime, from 1 to 44. Default: 39, the "
        "highest that Sony's Spresense board loads.",
    ),
    click.option(
        "--nnb-version",
        type=int,
        metavar="N",
        help="Write this version of the .nnb format, 2 or 3. Version 3 counts buffers in bytes, "
        "and version 2 in words. Default: 2.",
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
