"""`nnrt devices`"""

import click

import nnrt

from . import options
from .output import show, show_json, show_table


@click.command(epilog="Example: nnrt devices --json")
@options.as_json
def devices(as_json: bool) -> None:
    """List each context, whether it works here and, if not, why and what to install."""
    found = nnrt.devices()
    if as_json:
        show_json(found)
        return
    rows = [(name, "works" if works else "unavailable", why) for name, works, why in found.contexts]
    show_table(rows, numeric_from=3, indent="")
    show(f"auto chooses {found.auto}")
