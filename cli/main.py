"""The command group, and how refusals and warnings reach the user."""

import gc
import warnings
from typing import Any

import click

import nnrt

from .check import check
from .dataset import dataset
from .devices import devices
from .export import export
from .forward import forward
from .infer import infer
from .info import info
from .output import note, printable
from .profile import profile
from .train import train


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings(action="always", category=nnrt.NnrtWarning):
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            try:
                return super().invoke(ctx)
            except nnrt.NnrtError as error:
                lines = str(error).split("\n")
                raise click.ClickException("\n".join(map(printable, lines))) from error
            except MemoryError as error:
                raise click.ClickException(f"out of memory. {error}") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(nnrt.__version__, prog_name="nnrt")
def main() -> None:
    """Run and train the model files of nnabla and Neural Network Console."""


for command in (infer, train, forward, export, dataset, info, profile, check, devices):
    main.add_command(command)


def run() -> None:
    """The whole process. Most of its objects live to the end, so looking for garbage is wasted."""
    gc.set_threshold(100_000)
    try:
        main(prog_name="nnrt")
    finally:
        gc.freeze()  # or Python would search everything once more as it exits
