"""The command group, and how refusals and warnings reach the user."""

import errno
import gc
import importlib
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import click

import nnrt

from . import nnabla

# Each is the function of that name in the module of that name, imported only when it is run.
COMMANDS = {
    "infer": "Run a model on images, arrays or sound.",
    "train": "Train or fine-tune a model.",
    "forward": "Run a dataset, and score the results.",
    "explain": "Show what in an input decided the result.",
    "export": "Write a model as ONNX, C, NNB or another format.",
    "quantize": "Calibrate on data, and write an 8-bit model.",
    "dataset": "Make a dataset from pictures, sounds, a table or a log.",
    "info": "Show networks, shapes, parameters, FLOPs and memory.",
    "draw": "Draw a network as SVG, PNG, PDF or DOT.",
    "profile": "Time each kernel.",
    "check": "Compare a context with the reference.",
    "devices": "List the contexts, and which of them work here.",
}
_INTERRUPTED = 130  # as shells report Ctrl-C


def load_command(name: str, arguments: Sequence[str] = ()) -> click.Command:
    theirs = nnabla.module_for(name, arguments)
    module = importlib.import_module(f".nnabla.{theirs}" if theirs else f".{name}", __package__)
    command: click.Command = getattr(module, name)
    return command


class _Commands(click.Group):
    """`commands` holds stand-ins, which are enough for `--help` and for completing a name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, *rest = args
        if name in COMMANDS or name in nnabla.COMMANDS:
            command = load_command(name, rest)
            ctx.meta["flags"] = {
                each.name: next((x for x in each.opts if x.startswith("--")), each.opts[0])
                for each in command.params
                if isinstance(each, click.Option)
            }
            if ctx.resilient_parsing:
                from .completion import completing

                command = completing(command)
            return name, command, ["--mpi"] * bool(ctx.params["mpi"]) + rest
        if ctx.resilient_parsing:
            return None, None, rest
        if name in nnabla.REFUSED:
            ctx.fail(f"nnabla_cli's {name} is not supported: {nnabla.REFUSED[name]}")

        near = get_close_matches(name.casefold(), [*COMMANDS, *nnabla.COMMANDS], n=1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise click.UsageError(f"No such command {name!r}.{hint}", ctx)

    def invoke(self, ctx: click.Context) -> Any:
        from .output import lines_of, note, printable
        from .status_line import showing_progress

        with warnings.catch_warnings(action="always", category=nnrt.NnrtWarning):
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            try:
                with showing_progress():
                    return super().invoke(ctx)
            except nnrt.NnrtError as error:
                is_usage = isinstance(error, nnrt.ArgumentError)
                kind = click.UsageError if is_usage else click.ClickException
                raise kind(lines_of(error)) from error
            except MemoryError as error:
                raise click.ClickException(f"out of memory. {error}") from error
            except OSError as error:
                if error.errno == errno.EPIPE:  # click ends quietly
                    raise
                raise click.ClickException(printable(error)) from error
            except KeyboardInterrupt:
                note("Interrupted")
                ctx.exit(_INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[click.Command(name, short_help=summary) for name, summary in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=f"nnabla_cli's commands work too: {', '.join(nnabla.COMMANDS)}, and train, forward, "
    "infer and profile with -c MODEL.\n\n"
    "\b\nExample: nnrt infer model.nnp cat.jpg\n"
    'Completion: eval "$(_NNRT_COMPLETE=bash_source nnrt)", or zsh_source',
)
@click.version_option(nnrt.__version__, prog_name="nnrt")
@click.option("-m", "--mpi", is_flag=True, hidden=True)  # nnabla_cli has it before the command
def main(mpi: bool) -> None:
    """Run and train the model files of nnabla and Neural Network Console."""


def run() -> None:
    """The whole process. Most of its objects live to the end, so looking for garbage is wasted."""
    gc.set_threshold(100_000)
    try:
        main(prog_name="nnrt")
    finally:
        gc.freeze()  # or Python would search everything once more as it exits
