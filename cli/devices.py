"""`nnrt devices`"""

import click

from . import options
from .output import show, show_json, show_table


@click.command(epilog="Example: nnrt devices --json")
@options.as_json
def devices(as_json: bool) -> None:
    """List each context, whether it works here and, if not, why and what to install."""
    from nnrt.runtime.contexts import open_context, survey

    contexts, chosen = list(survey()), open_context("auto", None).name
    if as_json:
        show_json({"contexts": [each._asdict() for each in contexts], "auto": chosen})
        return
    rows = [(name, "works" if works else "unavailable", why) for name, works, why in contexts]
    show_table(rows, numeric_from=3, indent="")
    show(f"auto chooses {chosen}")
