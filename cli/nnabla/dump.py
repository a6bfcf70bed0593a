"""`nnabla_cli dump`. Scripts search its lines, so they keep nnabla's layout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from nnrt.format.schema import stated_fields
from nnrt.graph.sizes import hints
from nnrt.network.description import Description, MonitorSpec, OptimizerSpec

from .. import options
from ..output import note, show, show_json
from . import flags

if TYPE_CHECKING:
    pass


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
        fields = stated_fields(description, limit)
        for index, (key, entry) in enumerate(list(contents.parameters.stored.items())[:limit]):
            fields[f"NNP:parameter[{index}]:variable_name"] = key
            fields[f"NNP:parameter[{index}]:shape"] = list(entry.shape)
        result, lines = fields, [f"{path}: {value}" for path, value in fields.items()]
    else:
        with located(contents.label):
            known = {x for network in description.networks.values() for x in network.variables}
            if name is not None and name not in known:
                raise NnrtError(f"there is no variable called {name!r}{suggestion(name, known)}")
            most = limit if functions or variables else 0
            result = {
                f"{kind}s": [
                    _job(description, job, name, most)
                    for job in getattr(description, f"{kind}s").values()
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
    description: Description, job: Any, wanted: str | None, most: int | None
) -> dict[str, Any]:
    from nnrt.network.description import find

    network = find(description.networks, job.network, "network")
    shapes = {name: list(hints(x.shape)) for name, x in network.variables.items()}

    def described(names: Any) -> list[dict[str, Any]]:
        return [{"name": name, "shape": shapes.get(name)} for name in names]

    results = {OptimizerSpec: "loss", MonitorSpec: "monitor"}.get(type(job), "output")
    roles = {"data": job.inputs, "generator": job.generators, "loss": getattr(job, "losses", ())}
    roles[results] = job.results
    return {
        "name": job.name,
        "network": network.name,
        **{role: described(entry.variable for entry in roles.get(role, ())) for role in _ROLES},
        "variables": described([wanted] if wanted in shapes else []),
        "functions": [
            {
                "name": f.name,
                "type": f.type,
                "inputs": described(f.inputs),
                "outputs": described(f.outputs),
            }
            for f in network.functions[:most]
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
