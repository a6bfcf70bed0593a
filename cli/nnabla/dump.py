"""`nnabla_cli dump`. Scripts search its lines, so they keep nnabla's layout."""

from collections.abc import Iterator
from typing import Any

import click

import nnrt

from .. import options
from ..output import note, show_result
from . import flags

_ROLES = {
    "data": " (In) Data     ",
    "generator": " (In) Generator",
    "loss": " (Out)Loss     ",
    "monitor": " (Out)Monitor  ",
    "output": " (Out)Output   ",
}


@click.command(epilog=options.examples("nnrt dump -F results.nnp"))
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "-F",
    "--dump-functions",
    "functions",
    is_flag=True,
    help="Also list the functions of each network.",
)
@click.option(
    "-V",
    "--dump-variables",
    "variables",
    is_flag=True,
    help="Also list the functions, each with its input and output variables.",
)
@click.option(
    "-n",
    "--dump-variable-name",
    "name",
    metavar="NAME",
    help="Also show the shape of the variable with this name.",
)
@click.option(
    "-v",
    "--dump-verbose",
    "verbose",
    is_flag=True,
    help="Show every field of the model, in place of the usual summary.",
)
@options.count(
    "--dump-limit",
    "limit",
    least=-1,
    callback=flags.unless_minus_one,
    help="Show at most N items of each list with -F, -V or -v. Default: all of them.",
)
@flags.importing
@options.as_json
def dump(
    files: tuple[str, ...],
    functions: bool,
    variables: bool,
    import_format: str | None,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Show the inputs and outputs of each optimizer, monitor and executor of a model.

    The FILE arguments are merged into one model. The lines have the layout of `nnabla_cli dump`,
    for scripts that search them. `nnrt info` is easier to read.
    """
    flags.check_sources(files, import_format)
    if not (functions or variables or chosen["verbose"]):
        chosen["limit"] = 0
    result = nnrt.nnabla_cli.dump(files, **chosen)
    if chosen["verbose"]:
        lines = [f"{path}: {value}" for path, value in result.items()]
    else:
        lines = [
            line
            for kind, jobs in result.items()
            for index, job in enumerate(jobs)
            for line in _lines(f"  {kind[:-1].title():9}[{index}]: ", job, variables)
        ]
    if not lines:
        note("There is no optimizer, monitor or executor; `nnrt info` shows all else")
    show_result(result, as_json, *lines)


def _lines(prefix: str, job: dict[str, Any], with_variables: bool) -> Iterator[str]:
    yield prefix + job["name"]
    for role, title in _ROLES.items():
        for index, x in enumerate(job[role]):
            shape = " - " if x["shape"] is None else x["shape"]
            yield f"{prefix}{title} variable[{index}]: Name:{x['name']:30} Shape:{shape}"
    for x in job["variables"]:
        yield f"Variable Name: {x['name']:20} Shape: {x['shape']}"
    for number, function in enumerate(job["functions"]):
        start = f"{prefix}  Function[{number:^5}]: "
        yield f"{start}Type: {function['type']:20} Name: {function['name']}"
        for side in ("Input", "Output") if with_variables else ():
            for index, x in enumerate(function[f"{side.lower()}s"]):
                yield f"{start}{side:>7}{index}: Name: {x['name']:20} Shape: {x['shape']}"
