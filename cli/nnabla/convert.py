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
_default_type = options.variable_type("default_type", help="In NNB: FLOAT32, FIXED16 or FIXED8.")


@click.command(epilog="Example: nnrt convert -b 1 results.nnp model.onnx")
@_files
@flags.importing
@click.option(
    "-O",
    "--export-format",
    type=flags.formats(*_EXTENSIONS),
    metavar="|".join(_EXTENSIONS),
    help="With CSRC, OUT is a folder. The others must agree with OUT's extension.",
)
@click.option(
    "-b",
    "--batch-size",
    type=int,
    metavar="N",
    help="-1 is the file's. Default: 1. It does not change an .nnp.",
)
@click.option(
    "-d", "--define_version", "version", type=_version, metavar="opset_N|nnb_N", help="Of OUT."
)
@click.option("-f", "--force", is_flag=True, expose_value=False, help="OUT is always replaced.")
@click.option("--nnp-parameter-h5", "h5", is_flag=True, help="Store them as HDF5, not protobuf.")
@click.option("--nnp-parameter-nntxt", "nntxt", is_flag=True, help="Store them in the text.")
@click.option("--nnp-exclude-parameter", "none", is_flag=True, help="Store no parameters.")
@click.option("-s", "--settings", metavar="FILE", help="NNB's fixed-point settings.")
@_default_type
@click.option(
    "--api",
    "api_level",
    type=int,
    callback=flags.unless_minus_one,
    metavar="N",
    help="NNB's API level. Default: 39.",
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
    """Merge the files IN and write them as OUT, as nnabla_cli does. `nnrt export` does more."""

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


@click.command("nnb_template", epilog="Example: nnrt nnb_template results.nnp settings.yaml")
@_files
@flags.importing
@click.option("-b", "--batch-size", default=-1, metavar="N", help="Default: -1, the file's.")
@_default_type
@options.as_json
@flags.refused("--api", why="settings are the same at every level; give it to `convert`")
def nnb_template(
    sources: tuple[str, ...], out: Path, import_format: str | None, as_json: bool, **chosen: Any
) -> None:
    """Write NNB's fixed-point settings to the YAML file OUT, to edit for `convert -s`."""
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise click.UsageError(f"expected OUT to end in .yaml or .yml, found {out.name!r}")
    flags.check_sources(sources, import_format)
    show_export(nnrt.nnabla_cli.convert(sources, out, **chosen), as_json)
