"""What all commands share: start-up, help, progress and endings."""

import io
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from command_reference import command_reference
from descriptions import classifier, write
from nnrt_cli import nnabla
from nnrt_cli.live_table import LiveTable
from nnrt_cli.main import COMMANDS, load_command, main
from nnrt_cli.status_line import showing_progress
from rich.console import Console
from rich.live import Live
from test_cli import LABELS, X, run, write_rows

import nnrt
from nnrt.base.progress import report_progress
from nnrt.training.history import Tally

NNRT = [sys.executable, "-m", "nnrt"]
EVERY_FORM = [*COMMANDS, *nnabla.COMMANDS, *(f"{name} -c model.nnp" for name in nnabla.NAMESAKES)]
LIST_IMPORTS = """
import sys, click
before = set(sys.modules)
from nnrt_cli.main import main
main(sys.argv[1:], "nnrt", standalone_mode=False)
print(*set(sys.modules) - before, file=sys.stderr)
"""


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("model.nntxt"), classifier(trained=True))
    write_rows(X, LABELS)


def imported_by(*arguments):
    """The modules besides click's and Python's own."""
    command = [sys.executable, "-c", LIST_IMPORTS, *arguments]
    names = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    return {name for name in names if name.split(".")[0] not in {*sys.stdlib_module_names, "click"}}


def test_help_imports_no_command_and_no_library():
    assert imported_by("--help") == {
        "nnrt",
        "nnrt.base",
        "nnrt_cli",
        "nnrt_cli.main",
        "nnrt_cli.nnabla",
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_imports_no_other(name):
    found = imported_by(name, "--help")
    assert found & {f"nnrt_cli.{each}" for each in COMMANDS} == {f"nnrt_cli.{name}"}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def compile_kernels(total):
    for done in (0, total // 2, total):
        report_progress("Compiling kernels", done, total)


def screen(text):
    """What is left on a terminal's line."""
    line = ""
    for part in text.split("\r"):
        written, erased, _ = part.partition("\x1b[K")
        line = written if erased else written + line[len(written) :]
    return line.rstrip()


def test_compiling_is_shown_in_place_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    terminal.write("[a long bar that the command itself has drawn] 0%")
    with showing_progress():
        compile_kernels(4)
        assert screen(terminal.getvalue()) == ""
        report_progress("Compiling kernels", 6, 12)
        assert screen(terminal.getvalue()) == "Compiling kernels: 6 of 12"
    assert screen(terminal.getvalue()) == ""  # as after an error or Ctrl-C
    assert "\n" not in terminal.getvalue()


@pytest.mark.parametrize(("sizes", "lines"), [((31, 31), 0), ((32,), 1), ((5, 40, 50), 1)])
def test_compiling_is_one_line_in_a_log(sizes, lines, capsys):
    with showing_progress():
        for size in sizes:
            compile_kernels(size)
    out, err = capsys.readouterr()
    assert (out, err.count("Compiling kernels"), err.count("\n")) == ("", lines, lines)


def test_compiling_leaves_a_live_display_alone(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with showing_progress(), Live("table", console=Console(stderr=True, force_terminal=True)):
        compile_kernels(40)
    assert "table" in terminal.getvalue()
    assert "Compiling" not in terminal.getvalue()


@pytest.mark.parametrize("form", EVERY_FORM)
def test_every_help_has_json_and_examples_that_parse(form):
    name, *rest = form.split()
    assert "--json" in run(f"{form} --help").stdout
    command = load_command(name, rest)
    examples = re.findall(rf"nnrt {name} (.*)", command.epilog)
    assert examples
    for arguments in map(shlex.split, examples):
        assert load_command(name, arguments) is command
        command.make_context(name, arguments)


@pytest.mark.parametrize("form", EVERY_FORM)
def test_the_reference_names_each_flag_once_under_its_command(form):
    name, *rest = form.split()
    heading = " ".join([name, *rest[:1]])
    section = command_reference().split(f"# `{heading}`\n")[1].split("\n#")[0]
    entries = re.findall(r"^\| (`.*?`) \||^- \[.*\): (.*)", section, re.MULTILINE)
    listed = re.findall(r"--[\w-]+", " ".join(map("".join, entries)))
    for flag in load_command(name, rest).params:
        if isinstance(flag, click.Option) and not flag.hidden:
            assert listed.count(flag.opts[-1]) == 1, flag.opts


@pytest.mark.parametrize(
    ("line", "status", "meant"),
    [
        ("trian model.nntxt", 2, "train"),
        ("conv-dataset a b", 2, "conv_dataset"),
        ("infer model.nntxt --executer runtime", 2, "--executor"),
        ("infer model.nntxt --executor Runtime", 1, "runtime"),
        ("draw model.nntxt -o a.svg --network jugde", 1, "judge"),
        ("infer model.nntxt X=data.csv", 1, "x"),
        ("infer model.nntxt --output dens", 1, "dense"),
        ("infer model.nntxt --ctx numpi", 1, "numpy"),
        ("infer typo.nntxt", 1, "Softmax"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(line, status, meant):
    Path("typo.nntxt").write_text(Path("model.nntxt").read_text().replace('"Softmax"', '"SoftMax"'))
    assert re.search(f"(Did you mean|the nearest are).*{meant}", run(line, status).stderr)


def test_python_gets_suggestions_too_but_only_near_ones():
    executor = nnrt.load("model.nntxt").executor(ctx="numpy", wrt=["x"])
    with pytest.raises(nnrt.NnrtError, match=r"Did you mean 'x'\?"):
        executor.forward({"x": X, "X": X})
    executor.forward({"x": X})
    with pytest.raises(nnrt.NnrtError, match=r"Did you mean 'y'\?"):
        executor.backward({"y'": X})
    with pytest.raises(nnrt.NnrtError, match=r"the outputs are 'y'$"):
        executor.backward({"logits": X})


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("d", ["plain,dataset", "plain,draw", "plain,devices"]),
        ("infer mo", ["file,mo"]),
        ("infer model.nnp --js", ["plain,--json"]),
        ("infer model.nnp --ctx cu", ["plain,cuda", "plain,cudnn"]),
        ("train model.nnp -o re", ["dir,re"]),
        ("train model.nnp --data tr", ["file,tr"]),
        ("convert --nnp-parameter-h", ["plain,--nnp-parameter-h5"]),
    ],
)
def test_the_shell_completes(typed, offered):
    words = {"COMP_WORDS": f"nnrt {typed}", "COMP_CWORD": str(len(typed.split()))}
    result = CliRunner().invoke(
        main, prog_name="nnrt", env={"_NNRT_COMPLETE": "bash_complete", **words}
    )
    assert result.stdout.split() == offered


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_no_color_leaves_the_live_table_without_colour(no_colour, monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    if no_colour:
        monkeypatch.setenv("NO_COLOR", no_colour)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    (table := LiveTable()).started(2, 3, [])
    table.stepped(1, 2, Tally())
    table._live.refresh()
    table.ended()
    assert "epoch 1/2" in terminal.getvalue()
    assert bool(re.search(r"\x1b\[(\d+;)*[349]\d[;m]", terminal.getvalue())) == (not no_colour)


@pytest.mark.sampled
@pytest.mark.parametrize("line", ["--help", "dump -F model.nntxt", "info model.nntxt --json"])
def test_a_closed_pipe_ends_quietly(line):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        done = subprocess.run([*NNRT, *line.split()], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe and a signal")
def test_ctrl_c_ends_with_one_word():
    os.mkfifo("slow.nntxt")
    with (
        subprocess.Popen([*NNRT, "info", "slow.nntxt"], stderr=subprocess.PIPE) as process,
        Path("slow.nntxt").open("w"),  # which waits until the command reads
    ):
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"Interrupted\n", 130)
