"""What the shell offers for a command's values."""

from copy import copy

import click

_PATH_WORDS = ("FILE", "DIR", "MODEL", "DATA", "OUT", "PREFIX")
_CONTEXTS = ("auto", "cpu", "numpy", "cuda", "cudnn")


def completing(command: click.Command) -> click.Command:
    """A copy whose types click can complete. To run, they stay text, which the library checks."""
    command = copy(command)
    command.params = [copy(parameter) for parameter in command.params]
    for parameter in command.params:
        metavar = parameter.metavar or ""
        if isinstance(parameter, click.Argument) or metavar.startswith(_PATH_WORDS):
            parameter.type = click.Path(file_okay=metavar != "DIR")
        elif parameter.name == "ctx":
            parameter.type = click.Choice(_CONTEXTS)
    return command
