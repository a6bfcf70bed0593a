"""`nnabla_cli convert` and `nnb_template`, as exports."""

import re
from pathlib import Path
from typing import Any

import click

import nnrt

from .. import options
from ..output import show_export
from . import flags

_EXTENSIONS = {"NNP": ".nnp", "NNB": ".nnb", "ONNX": ".onnx", "CSRC": ".c"}


def _version(text: str) -> dict[str, int]:
    if not (match := re.fullmatch(r"(opset|nnb)_([0-9]{1,4})", text)):
        raise click.BadParameter(f"expected opset_N or nnb_N, found {text!r}")
    return {"opset" if match[1] == "opset" else "nnb_version": int(match[2])}


_files = options.together(
    click.argument("sources", nargs=-1, required=True, metavar="IN..."),
    click.argument("out", type=Path),
)
_default_type = options.variable_type(
    "default_type",
    help="Give this type to the variables of an .nnb that no settings file names: FLOAT32, FIXED16 "
    "or FIXED8. Default: FLOAT32.",
)


@click.command(epilog=options.examples("nnrt convert -b 1 results.nnp model.onnx"))
@_files
@flags.importing
@click.option(
    "-O",
    "--export-format",
    type=flags.formats(*_EXTENSIONS),
    metavar="|".join(_EXTENSIONS),
    help="State the format of OUT. With CSRC, OUT is a folder that gets C source. Any other format "
    "must agree with OUT's extension.",
)
@click.option(
    "-b",
    "--batch-size",
    type=int,
    metavar="N",
    help="Fix the batch size of an .onnx, an .nnb or C source at N, or at the model's own with -1. "
    "It does not change an .nnp. Default: 1.",
)
@click.option(
    "-d",
    "--define_version",
    "version",
    type=_version,
    metavar="opset_N|nnb_N",
    help="Choose ONNX's operator set, as in opset_17, or the version of the .nnb format, as in "
    "nnb_3. Default: opset_20 or nnb_2.",
)
@click.option(
    "-f",
    "--force",
    is_flag=True,
    expose_value=False,
    help="This flag changes nothing, because OUT is always replaced.",
)
@click.option(
    "--nnp-parameter-h5",
    "h5",
    is_flag=True,
    help="Store the parameters of an .nnp as HDF5, rather than as protobuf.",
)
@click.option(
    "--nnp-parameter-nntxt",
    "nntxt",
    is_flag=True,
    help="Store the parameters of an .nnp in the text that describes its networks.",
)
@click.option(
    "--nnp-exclude-parameter", "none", is_flag=True, help="Write an .nnp with no parameters."
)
@click.option(
    "-s",
    "--settings",
    metavar="FILE",
    help="Take the fixed-point type of each variable of an .nnb from this YAML file. `nnrt "
    "nnb_template` writes one to edit.",
)
@_default_type
@click.option(
    "--api",
    "api_level",
    type=int,
    callback=flags.unless_minus_one,
    metavar="N",
    help="Write an .nnb for this API level of nnabla-c-runtime, from 1 to 44. Default: 39, the "
    "highest that Sony's Spresense board loads.",
)
@options.as_json
@flags.refused("-S", "--split", why="nnrt writes a network whole")
@flags.refused("-c", "--config", why="nnrt names every function that a target lacks")
@flags.refused("--ir_version", why="the IR version follows from -d opset_N")
@flags.refused("--nnp-version", why="nnrt writes the format of nnabla 1.39")
@flags.refused("--quantization", why="use `nnrt quantize`")
@flags.refused("--dataset", why="use `nnrt quantize`")
@flags.refused("--inputs", why=flags.NO_TENSORFLOW)
@flags.refused("--outputs", why=flags.NO_TENSORFLOW)
@flags.refused("--enable-optimize-pb", why=flags.NO_TENSORFLOW)
@flags.refused("--channel-last", why=flags.NO_TENSORFLOW)
def convert(
    sources: tuple[str, ...],
    out: Path,
    import_format: str | None,
    export_format: str | None,
    version: dict[str, Any] | None,
    h5: bool,
    nntxt: bool,
    none: bool,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Convert a model to another format, with the flags of `nnabla_cli convert`.

    The files IN, such as a network and its parameters, are merged into one model. That is written
    to OUT, in the format that OUT's extension names. `nnrt export` does the same job with more
    options.
    """

    flags.refuse_tensorflow([str(out)])
    is_folder = export_format == "CSRC" and out.suffix.lower() != ".c"
    extension = ".c" if is_folder else out.suffix.lower()
    if export_format and (expected := _EXTENSIONS[export_format]) != extension:
        raise click.UsageError(f"with -O {export_format}, OUT must end in {expected}")
    if h5 + nntxt + none > (extension == ".nnp"):
        raise click.UsageError(
            "--nnp-parameter-h5, --nnp-parameter-nntxt and --nnp-exclude-parameter are only for "
            "an .nnp, and exclude each other"
        )
    flags.check_sources(sources, import_format)
    chosen["storage"] = "h5" if h5 else "nntxt" if nntxt else "none" if none else "protobuf"
    chosen |= version or {}
    show_export(nnrt.nnabla_cli.convert(sources, out, is_folder=is_folder, **chosen), as_json)


@click.command(
    "nnb_template", epilog=options.examples("nnrt nnb_template results.nnp settings.yaml")
)
@_files
@flags.importing
@click.option(
    "-b",
    "--batch-size",
    default=-1,
    metavar="N",
    help="List the variables as they are at this batch size. Default: -1, which means the batch "
    "size in the model file.",
)
@_default_type
@options.as_json
@flags.refused("--api", why="settings are the same at every level; give it to `convert`")
def nnb_template(
    sources: tuple[str, ...], out: Path, import_format: str | None, as_json: bool, **chosen: Any
) -> None:
    """Write a settings file that lists the type of each variable of an .nnb.

    The files IN hold the model, and OUT ends in .yaml or .yml. Edit OUT to choose fixed-point
    types, and then give it to `nnrt convert` with -s.
    """
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise click.UsageError(f"expected OUT to end in .yaml or .yml, found {out.name!r}")
    flags.check_sources(sources, import_format)
    show_export(nnrt.nnabla_cli.convert(sources, out, **chosen), as_json)
