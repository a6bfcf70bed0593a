"""The command group, and how refusals and warnings reach the user."""

import gc
import importlib
import warnings
from typing import Any

import click

import nnrt

# Each is the function of that name in the module of that name, imported only when it is run.
COMMANDS = {
    "infer": "Run a model on images, arrays or sound.",
    "train": "Train or fine-tune a model.",
    "forward": "Run a dataset, and score the results.",
    "export": "Write a model as ONNX, C, NNB or another format.",
    "dataset": "Make training and validation CSVs from folders of images.",
    "info": "Show networks, shapes, parameters, FLOPs and memory.",
    "draw": "Draw a network as SVG or DOT.",
    "profile": "Time each kernel.",
    "check": "Compare a context with the reference.",
    "devices": "List the contexts, and which of them work here.",
}


def load_command(name: str) -> click.Command:
    command: click.Command = getattr(importlib.import_module(f".{name}", __package__), name)
    return command


class _Commands(click.Group):
    """`commands` holds stand-ins, which are enough for `--help` and for completing a name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, load_command(name) if name else None, rest

    def invoke(self, ctx: click.Context) -> Any:
        from .compiling import showing_compilation
        from .output import note, printable

        with warnings.catch_warnings(action="always", category=nnrt.NnrtWarning):
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            try:
                with showing_compilation():
                    return super().invoke(ctx)
            except nnrt.NnrtError as error:
                lines = str(error).split("\n")
                raise click.ClickException("\n".join(map(printable, lines))) from error
            except MemoryError as error:
                raise click.ClickException(f"out of memory. {error}") from error


@click.group(
    cls=_Commands,
    commands=[click.Command(name, short_help=summary) for name, summary in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: nnrt infer model.nnp cat.jpg",
)
@click.version_option(nnrt.__version__, prog_name="nnrt")
def main() -> None:
    """Run and train the model files of nnabla and Neural Network Console."""


def run() -> None:
    """The whole process. Most of its objects live to the end, so looking for garbage is wasted."""
    gc.set_threshold(100_000)
    try:
        main(prog_name="nnrt")
    finally:
        gc.freeze()  # or Python would search everything once more as it exits
