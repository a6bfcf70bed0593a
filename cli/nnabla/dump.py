"""`nnabla_cli dump`. Scripts search its lines, so they keep nnabla's layout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from .. import options
from ..output import note, show, show_json
from . import flags

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from nnrt.format import model_pb2 as pb

_JOBS = ("optimizer", "monitor", "executor")
_ROLES = {
    "data": " (In) Data     ",
    "generator": " (In) Generator",
    "loss": " (Out)Loss     ",
    "monitor": " (Out)Monitor  ",
    "output": " (Out)Output   ",
}


@click.command(epilog="Example: nnrt dump -F results.nnp")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-F", "--dump-functions", "functions", is_flag=True, help="List the functions.")
@click.option(
    "-V", "--dump-variables", "variables", is_flag=True, help="List them with their variables."
)
@click.option(
    "-n", "--dump-variable-name", "name", metavar="NAME", help="Show this variable's shape."
)
@click.option("-v", "--dump-verbose", "verbose", is_flag=True, help="Show every field instead.")
@click.option(
    "--dump-limit",
    "limit",
    type=click.IntRange(min=-1),
    callback=lambda ctx, option, limit: None if limit == -1 else limit,
    metavar="N",
    help="The most items of a list to show with -F, -V or -v.",
)
@flags.importing
@options.as_json
def dump(
    files: tuple[str, ...],
    functions: bool,
    variables: bool,
    name: str | None,
    verbose: bool,
    limit: int | None,
    as_json: bool,
    **importing: Any,
) -> None:
    """Show the inputs and outputs of each optimizer, monitor and executor, as nnabla_cli does."""
    from nnrt.base.errors import NnrtError, located, suggestion

    contents = flags.imported(files, **importing)
    description = contents.description
    if verbose:
        fields = dict(_fields(description, "NNP", limit))
        for index, (key, entry) in enumerate(list(contents.parameters.stored.items())[:limit]):
            fields[f"NNP:parameter[{index}]:variable_name"] = key
            fields[f"NNP:parameter[{index}]:shape"] = list(entry.shape)
        result, lines = fields, [f"{path}: {value}" for path, value in fields.items()]
    else:
        with located(contents.label):
            known = {v.name for network in description.network for v in network.variable}
            if name is not None and name not in known:
                raise NnrtError(f"there is no variable called {name!r}{suggestion(name, known)}")
            most = limit if functions or variables else 0
            result = {
                f"{kind}s": [
                    _job(description, job, name, most) for job in getattr(description, kind)
                ]
                for kind in _JOBS
            }
        lines = [
            line
            for kind in _JOBS
            for index, job in enumerate(result[f"{kind}s"])
            for line in _lines(f"  {kind.title():9}[{index}]: ", job, variables)
        ]
    if not lines:
        note("There is no optimizer, monitor or executor; `nnrt info` shows all else")
    if as_json:
        show_json(result)
    else:
        for line in lines:
            show(line)


def _job(
    description: pb.NNablaProtoBuf, job: Any, wanted: str | None, most: int | None
) -> dict[str, Any]:
    from nnrt.format.bundle import find

    network = find(description.network, job.network_name, "network")
    shapes = {variable.name: list(variable.shape.dim) for variable in network.variable}

    def described(names: Any) -> list[dict[str, Any]]:
        return [{"name": name, "shape": shapes.get(name)} for name in names]

    return {
        "name": job.name,
        "network": network.name,
        **{
            role: described(entry.variable_name for entry in getattr(job, f"{role}_variable", ()))
            for role in _ROLES
        },
        "variables": described([wanted] if wanted in shapes else []),
        "functions": [
            {
                "name": f.name,
                "type": f.type,
                "inputs": described(f.input),
                "outputs": described(f.output),
            }
            for f in network.function[:most]
        ],
    }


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


def _fields(message: Message, path: str, limit: int | None) -> Iterator[tuple[str, Any]]:
    """Each value that is set, under the names that lead to it."""
    from google.protobuf.message import Message

    for field, content in message.ListFields():
        here = f"{path}:{field.name}"
        if isinstance(content, Message):
            yield from _fields(content, here, limit)
        elif isinstance(content, str | int | float):
            yield here, content
        elif field.message_type is None:
            yield here, list(content)[:limit]
        else:
            keys = (
                list(content) if field.message_type.GetOptions().map_entry else range(len(content))
            )
            for key in keys[:limit]:
                yield from _fields(content[key], f"{here}[{key}]", limit)
