"""`nnrt devices`"""

import click

import nnrt

from . import options
from .output import show, show_json, show_table


@click.command(epilog=options.examples("nnrt devices", "nnrt devices --json"))
@options.as_json
def devices(as_json: bool) -> None:
    """List the contexts, which are the places where a model can run.

    For each one, it says whether it works on this machine and, if it does not, why and what to
    install. The last line names the context that --ctx auto chooses.
    """
    found = nnrt.devices()
    if as_json:
        show_json(found)
        return
    rows = [(name, "works" if works else "unavailable", why) for name, works, why in found.contexts]
    show_table(rows, numeric_from=3, indent="")
    show(f"auto chooses {found.auto}")
