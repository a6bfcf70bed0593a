"""nnrt in a ZIP, as bytecode alone, and frozen into an application."""

import compileall
import os
import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import nnrt
from nnrt.base import installation
from nnrt.base.processes import own_python

PACKAGE = Path(nnrt.__path__[0])
KEY = "from nnrt.base import cache; print(cache.key_for())"


def output(code, path):
    check = f"import nnrt; assert nnrt.__file__.startswith({str(path)!r})\n"
    command = [sys.executable, "-B", "-c", check + textwrap.dedent(code)]
    environment = os.environ | {"PYTHONPATH": str(path)}
    return subprocess.check_output(command, cwd=path.parent, env=environment, text=True)


def packed(folder, *, zipped, compiled):
    """Every file in the ZIP has the same time, as in a reproducible build."""
    if compiled:
        compileall.compile_dir(folder, ddir="", legacy=True, quiet=1, optimize=2)
        for source in folder.rglob("*.py"):
            source.unlink()
    if not zipped:
        return folder
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w") as archive:
        for file in (*folder.rglob("*.py"), *folder.rglob("*.pyc")):
            archive.writestr(zipfile.ZipInfo(str(file.relative_to(folder))), file.read_bytes())
    return path


def copy(source, destination):
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.mark.slow
def test_a_zip_of_bytecode_trains_saves_and_compiles_in_other_processes(tmp_path):
    copy(PACKAGE, tmp_path / "app/nnrt")
    code = """
        import numpy as np, nnrt
        from nnrt.backends.cpu import compiler, generation, pool
        from nnrt.builder import Builder, Solver, data, functions as F, layers
        pool.shared_pool()
        generation._KERNELS_WORTH_WORKERS, compiler.compile_object = 1, None
        builder, y = Builder(2), layers.dense(data("x", (-1, 3)), 1)
        builder.optimizer(F.squared_error(y, data("t", (-1, 1))), Solver("Sgd", 0.1))
        builder.executor({"y": y})
        model, x = builder.model(), np.ones((2, 3))
        trainer = model.trainer(ctx="cpu", threads=1)
        for _ in range(20):
            trainer.step({"x": x, "t": np.full((2, 1), 5)})
        for name in ("m.nnp", "m.onnx"):
            model.save(name)
            print(nnrt.load(name).executor(ctx="cpu").forward({"x": x})["y"].mean().round(2))
    """
    assert output(code, packed(tmp_path / "app", zipped=True, compiled=True)).split() == ["5.0"] * 2


@pytest.mark.parametrize(("zipped", "compiled"), [(True, False), (True, True), (False, True)])
def test_the_caches_key_follows_the_code(tmp_path, zipped, compiled):
    paths = []
    for number in (1, 2):
        copy(PACKAGE / "base", (folder := tmp_path / f"app{number}") / "nnrt/base")
        (folder / "nnrt/__init__.py").write_text(f"NUMBER = {number}")
        paths.append(packed(folder, zipped=zipped, compiled=compiled))
    first, again, second = (output(KEY, path) for path in (paths[0], *paths))
    assert first == again != second


def test_shapes_are_still_checked_without_assert_statements():
    code = """from nnrt.graph.contraction import contract; from nnrt.graph.core import placeholder
contract(placeholder((2, 3)), (0, 1), placeholder((4, 2)), (1, 2), (0, 2))"""
    done = subprocess.run([sys.executable, "-OB", "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith("AssertionError\n")


def test_a_frozen_application_is_known_by_its_executable(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "__file__", str(tmp_path / "nnrt/base/installation.py"))
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", str(program := tmp_path / "app"))
    stamp, stamps = installation.code_stamp.__wrapped__, []
    for content in (b"one", b"one", b"two"):
        program.write_bytes(content)
        stamps.append(stamp())
    assert stamps[0] == stamps[1] != stamps[2]
    program.unlink()
    assert stamp() != stamp(), "code that cannot be read must share no entries"


@pytest.mark.parametrize(
    ("name", "frozen", "is_python"),
    [
        ("python3.13t", False, True),
        ("Pythonw.exe", False, True),
        ("python", True, False),
        ("pythonservice.exe", False, False),
        ("uwsgi", False, False),
    ],
)
def test_only_an_interpreter_is_started_again(monkeypatch, name, frozen, is_python):
    monkeypatch.setattr(sys, "frozen", frozen, raising=False)
    monkeypatch.setattr(sys, "executable", name)
    assert own_python() == (name if is_python else None)
