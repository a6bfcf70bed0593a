"""The command group, and how refusals and warnings reach the user."""

import errno
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import click

import nnrt

from . import nnabla

# Each is the function of that name in the module of that name, imported only when it is run.
COMMANDS = {
    "infer": "Run a model on pictures, sounds or arrays.",
    "train": "Train a model, or fine-tune it on your own data.",
    "forward": "Measure how good a model's answers are on a dataset.",
    "explain": "Show which parts of an input decided a model's result.",
    "export": "Write a model as ONNX, C, NNB or another format.",
    "quantize": "Make a model smaller by storing its weights in 8 bits.",
    "dataset": "Make a dataset from pictures, sounds, a table or a log.",
    "info": "Show a model's networks, shapes, parameters and memory.",
    "draw": "Draw a model's network as boxes and arrows.",
    "profile": "Show where a model spends its time.",
    "check": "Check that a processor or a GPU computes a model correctly.",
    "devices": "List where models can run on this machine.",
}
_INTERRUPTED = 130  # as shells report Ctrl-C


def load_command(name: str, arguments: Sequence[str] = ()) -> click.Command:
    theirs = nnabla.module_for(name, arguments)
    module = importlib.import_module(f".nnabla.{theirs}" if theirs else f".{name}", __package__)
    command: click.Command = getattr(module, name)
    return command


def _is_closed_pipe(error: OSError) -> bool:
    """Windows calls it an invalid argument, and names no file."""
    is_invalid = os.name == "nt" and error.errno == errno.EINVAL and error.filename is None
    return error.errno == errno.EPIPE or is_invalid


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
                if _is_closed_pipe(error):
                    raise
                raise click.ClickException(printable(error)) from error
            except KeyboardInterrupt:
                note("Interrupted")
                ctx.exit(_INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[click.Command(name, short_help=summary) for name, summary in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Scripts that were written for nnabla's own program, nnabla_cli, can also use these "
    f"commands: {', '.join(nnabla.COMMANDS)}. As there, train, forward, infer and profile "
    "accept the model as -c MODEL.\n\n"
    "\b\nExamples:\n  nnrt info model.nnp\n  nnrt infer model.nnp cat.jpg\n\n"
    "\b\nFor completion with the Tab key, run this in bash (in zsh, use zsh_source):\n"
    '  eval "$(_NNRT_COMPLETE=bash_source nnrt)"',
)
@click.version_option(nnrt.__version__, prog_name="nnrt")
@click.option("-m", "--mpi", is_flag=True, hidden=True)  # nnabla_cli has it before the command
def main(mpi: bool) -> None:
    """Run, train and export the models of nnabla and Neural Network Console.

    Most commands take a model file, such as an .nnp, .nntxt, .onnx, .nnb or .sdcproj. Run
    `nnrt COMMAND --help` to see what a command does, with its flags and an example.
    """


def run() -> None:
    """The whole process. Most of its objects live to the end, so looking for garbage is wasted."""
    gc.set_threshold(100_000)
    arguments = sys.argv[1:]
    if os.name == "nt":
        from .wildcards import expanded

        arguments = expanded(arguments)
    try:
        main(arguments, prog_name="nnrt")
    except OSError as error:  # click ends quietly only for EPIPE
        if not _is_closed_pipe(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # for what is still in the buffer
        sys.exit(1)
    finally:
        gc.freeze()  # or Python would search everything once more as it exits
