"""Flags that several of nnabla's commands share."""

from collections.abc import Callable, Sequence

import click

import nnrt

from .. import options

NO_TENSORFLOW = "nnrt neither reads nor writes TensorFlow's formats; go through ONNX"
_TENSORFLOW_ENDINGS = (".pb", ".ckpt", ".meta", ".tflite")


def refused(*spellings: str, why: str) -> options.Decorator:
    """A flag of nnabla's that nnrt lacks, with or without a value."""

    def refuse(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None:
            raise click.UsageError(f"nnabla_cli's {'/'.join(spellings)} is not supported: {why}")

    return click.option(
        *spellings,
        is_flag=False,
        flag_value="given",
        hidden=True,
        is_eager=True,
        expose_value=False,
        callback=refuse,
    )


def unless_minus_one(ctx: click.Context, option: click.Parameter, number: int | None) -> int | None:
    """To nnabla, -1 means that the flag is not given."""
    return None if number == -1 else number


def formats(*known: str) -> Callable[[str], str]:
    def check(name: str) -> str:
        if name.startswith(("TF", "SAVED_MODEL")):
            raise click.BadParameter(NO_TENSORFLOW)
        return click.Choice(known).convert(name, None, None)

    return check


def refuse_tensorflow(paths: Sequence[str]) -> None:
    for path in paths:
        if path.lower().endswith(_TENSORFLOW_ENDINGS):
            raise nnrt.NnrtError(f"{path}: {NO_TENSORFLOW}")


importing = options.together(
    click.option(
        "-I",
        "--import-format",
        type=formats("NNP", "ONNX"),
        metavar="NNP|ONNX",
        help="State the format of the first file. It must agree with that file's extension, so the "
        "flag is never needed.",
    ),
    options.count(
        "-E",
        "--nnp-import-executor-index",
        "executor_index",
        least=0,
        help="Take only the model's executor number N, counted from 0.",
    ),
    click.option(
        "--nnp-no-expand-network",
        "keep_loops",
        is_flag=True,
        help="Keep the loops of a network as loops, rather than write out each turn.",
    ),
    refused("--nnp-exclude-preprocess", why="nnrt keeps every function that an output needs"),
)


def check_sources(paths: Sequence[str], import_format: str | None) -> None:
    refuse_tensorflow(paths)
    if import_format not in (None, "ONNX" if paths[0].lower().endswith(".onnx") else "NNP"):
        raise click.UsageError(f"-I {import_format} does not agree with the name {paths[0]!r}")
