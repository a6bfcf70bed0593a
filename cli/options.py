"""Arguments and options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from nnrt.base.limits import MAX_THREADS

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

model = click.argument("model")
parameters = click.option(
    "-p",
    "--param",
    "parameter_files",
    multiple=True,
    metavar="FILE",
    help="More parameters, from .h5, .protobuf or .nnp. Later files win.",
)
batch_size = click.option(
    "-b", "--batch-size", type=click.IntRange(min=1), metavar="N", help="Default: the file's."
)
context = click.option(
    "--ctx",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="cpu, cuda[:N], cudnn[:N], numpy or auto.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float32", "tf32", "half"]),
    help="Of products and convolutions; tf32 and half use a GPU's tensor cores. "
    "Default: float32, or half on a GPU if the file says so.",
)
threads = click.option(
    "--threads", type=click.IntRange(1, MAX_THREADS), metavar="N", help="Default: all cores."
)
seed = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="N",
    help="Seeds every random choice.",
)


def _named_sizes(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, int]:
    pairs = [each.rpartition("=")[::2] for each in given]
    if not all(name and size.isdecimal() for name, size in pairs):
        raise click.BadParameter("expected AXIS=N, as in sequence_length=128")
    return {name: int(size) for name, size in pairs}


sizes = click.option(
    "--size",
    "sizes",
    multiple=True,
    callback=_named_sizes,
    metavar="AXIS=N",
    help="The size of a dynamic axis of an ONNX model. `nnrt info` lists them.",
)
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


def _as_style(command: Command) -> Command:
    @functools.wraps(command)
    def run(**flags: Any) -> Any:
        from nnrt.data.text import CsvStyle

        style = CsvStyle(*(flags.pop(name) for name in CsvStyle._fields))
        return command(style=style, **flags)

    return run


def _numbers(ctx: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    from fractions import Fraction

    try:
        return [float(Fraction(part)) for part in text.split(",")]
    except (ValueError, ArithmeticError) as error:
        raise click.BadParameter(
            f"expected numbers such as 0.5 or 1/255, found {text!r}"
        ) from error


def _number(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    numbers = _numbers(ctx, option, text)
    if numbers and len(numbers) > 1:
        raise click.BadParameter(f"expected one number, with a decimal point; found {text!r}")
    return numbers[0] if numbers else None


def _encoding(ctx: click.Context, option: click.Parameter, name: str | None) -> str | None:
    try:
        if name is not None:
            "a".encode(name)
    except (LookupError, ValueError) as error:
        raise click.BadParameter(
            f"expected an encoding such as utf-8, cp932 or cp1252, found {name!r}"
        ) from error
    return name


def _delimiter(ctx: click.Context, option: click.Parameter, text: str | None) -> str | None:
    mark = "\t" if text in ("tab", "\\t") else text
    if mark is not None and (len(mark) != 1 or mark in '"\r\n'):
        raise click.BadParameter(f"expected one character or 'tab', found {text!r}")
    return mark


def _as_recipe(command: Command) -> Command:
    @functools.wraps(command)
    def run(**flags: Any) -> Any:
        from nnrt.data.recipe import Recipe

        settings = {name: flags.pop(name) for name in ("preset", *Recipe._fields) if name in flags}
        return command(recipe=Recipe.of(**settings), **flags)

    return run


background = click.option(
    "--background",
    type=click.Choice(["white", "black"]),
    help="The colour behind transparent pixels. Default: the model's, or white.",
)

# The command gets `recipe: Recipe`, which has only what the user gave.
recipe = together(
    click.option(
        "--preset",
        type=click.Choice(["imagenet", "unit", "raw"]),
        help="Scale pictures as for ImageNet, from 0 to 1, or from 0 to 255. Default: as the model "
        "says, which also holds for the next options.",
    ),
    click.option(
        "--scale", callback=_number, metavar="X", help="Multiply pixels of 0 to 255 by X."
    ),
    click.option(
        "--mean", callback=_numbers, metavar="X[,X,X]", help="Subtract this from scaled pixels."
    ),
    click.option(
        "--std", callback=_numbers, metavar="X[,X,X]", help="Divide by this after --mean."
    ),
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
        "--sound-scale",
        callback=_number,
        metavar="X",
        help="Multiply samples of -32768 to 32767 by X.",
    ),
    click.option(
        "--sample-rate",
        type=click.IntRange(min=1),
        metavar="HZ",
        help="Convert sounds to this rate.",
    ),
    _as_recipe,
)

overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace files in DIR that this command did not write."
)

# The command gets `style: CsvStyle`.
csv_style = together(
    click.option(
        "--encoding", callback=_encoding, metavar="NAME", help="Of CSV files. Default: detected."
    ),
    click.option(
        "--delimiter", callback=_delimiter, metavar="CHAR", help="Of CSV files. Default: detected."
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        callback=lambda ctx, option, word: {"point": ".", "comma": ","}.get(word),
        help="The decimal mark in CSV files. With it, thousands separators are read too.",
    ),
    _as_style,
)
