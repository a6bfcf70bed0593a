"""What all commands share: start-up, help, progress and endings."""

import io
import subprocess
import sys

import pytest
from nnrt_cli.compiling import showing_compilation
from nnrt_cli.main import COMMANDS

from nnrt.base.progress import report_progress

LIST_IMPORTS = """
import sys, click
before = set(sys.modules)
from nnrt_cli.main import main
main(sys.argv[1:], "nnrt", standalone_mode=False)
print(*set(sys.modules) - before, file=sys.stderr)
"""


def imported_by(*arguments):
    """The modules besides click's and Python's own."""
    command = [sys.executable, "-c", LIST_IMPORTS, *arguments]
    names = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    return {name for name in names if name.split(".")[0] not in {*sys.stdlib_module_names, "click"}}


def test_help_imports_no_command_and_no_library():
    assert imported_by("--help") == {"nnrt", "nnrt_cli", "nnrt_cli.main"}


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
        line = part + line[len(part) :]
    return line.rstrip()


def test_compiling_is_shown_in_place_on_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with showing_compilation():
        compile_kernels(4)
        assert screen(terminal.getvalue()) == ""
        report_progress("Compiling kernels", 6, 12)
        assert screen(terminal.getvalue()) == "Compiling kernels: 6 of 12"
    assert screen(terminal.getvalue()) == ""  # as after an error or Ctrl-C
    assert "\n" not in terminal.getvalue()


@pytest.mark.parametrize(("sizes", "lines"), [((31, 31), 0), ((32,), 1), ((5, 40, 50), 1)])
def test_compiling_is_one_line_in_a_log(sizes, lines, capsys):
    with showing_compilation():
        for size in sizes:
            compile_kernels(size)
    out, err = capsys.readouterr()
    assert (out, err.count("Compiling kernels"), err.count("\n")) == ("", lines, lines)


def test_compiling_leaves_a_live_display_alone(monkeypatch):
    from rich.console import Console
    from rich.live import Live

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with showing_compilation(), Live("table", console=Console(stderr=True, force_terminal=True)):
        compile_kernels(40)
    assert "table" in terminal.getvalue()
    assert "Compiling" not in terminal.getvalue()
