"""Install the working tree as users do, and use each installation from another folder.

A wheel, a source archive and a git URL each go into a clean environment. One more environment gets
the lowest version that pyproject.toml allows of every dependency.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
_CLASSIFIER = "Programming Language :: Python :: "
VERSIONS = [
    name.removeprefix(_CLASSIFIER)
    for name in PROJECT["classifiers"]
    if name.startswith(f"{_CLASSIFIER}3.")
]
_PACKAGES = {"nnrt": "nnrt", "nnrt_cli": "cli"}  # and their folders in the source
_SCRIPTS, _PYTHON = ("Scripts", "python.exe") if os.name == "nt" else ("bin", "python")
_IDENTIFY = "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"

# Two classes of noisy pictures, and an untrained network for them.
_PREPARE = """
from pathlib import Path
import numpy as np
from PIL import Image
from nnrt.builder import Builder, data, functions as F, layers

for name, half in (("left", slice(0, 6)), ("right", slice(6, 12))):
    (folder := Path("pictures", name)).mkdir(parents=True)
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 99, (40, 12, 12), "u1")):
        pixels[:, half] += 150
        Image.fromarray(pixels).save(folder / f"{index}.png")
h = F.relu(layers.convolution(data("x", (-1, 1, 12, 12)), 8, 3))
builder = Builder(8)
builder.executor({"y": F.softmax(layers.dense(h, 2))})
builder.save("model.nnp")
"""
_CLASSIFY = """
import nnrt
executor = nnrt.load("results/results.nnp").executor(ctx="cpu")
for name in ("left", "right"):
    print(executor.forward({"x": executor.prepare(f"pictures/{name}/0.png")})["y"].argmax())
"""
_COMMANDS = [
    "dataset pictures -o data",
    "train model.nnp --data data/train.csv --valid data/valid.csv --lr 0.01 --ctx cpu",
    "infer results/results.nnp pictures/left --ctx cpu",
    "explain results/results.nnp pictures/left/0.png -o why.png",
    "export results/results.nnp model.c",  # which does without a compiler too
    "quantize results/results.nnp small.nnb -d data/train.csv",
    "info results/results.nnp",
    "draw results/results.nnp -o network.png",
    "profile results/results.nnp",
    "check results/results.nnp",
    "devices",
]
_JUDGE = "forward results/results.nnp -d data/valid.csv -o judged --json"
_LIST_COMMANDS = "from nnrt_cli.main import COMMANDS; print(*COMMANDS)"


def run(*command: object, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """The command's output. A failure ends the check."""
    words = list(map(str, command))
    done = subprocess.run(
        words, cwd=cwd, env=env, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        sys.exit(f"FAILED: {' '.join(words)}\n{done.stdout}{done.stderr}")
    return done.stdout


def find_pythons() -> dict[str, str]:
    """An interpreter for each version that has one. The running one always counts."""
    found = {f"{sys.version_info.major}.{sys.version_info.minor}": sys.executable}
    for version in VERSIONS:
        for command in _candidates(version):
            if version not in found and shutil.which(command[0]):
                done = subprocess.run([*command, "-c", _IDENTIFY], capture_output=True)
                told, _, path = os.fsdecode(done.stdout).strip().partition(" ")
                if told == version:
                    found[version] = path
    return {version: found[version] for version in (*VERSIONS, *found) if version in found}


def _candidates(version: str) -> Iterator[list[str]]:
    yield [f"python{version}"]
    yield ["py", f"-{version}"]  # the launcher on Windows
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from ([str(path)] for path in pyenv.glob(f"versions/{version}.*/bin/python"))


class Environment:
    """It has no pip of its own, which would take longer to install than the rest."""

    def __init__(self, python: str, folder: Path, scratch: Path) -> None:
        run(python, "-m", "venv", "--without-pip", folder)
        self.scripts, self._scratch = folder / _SCRIPTS, scratch
        self.python = self.scripts / _PYTHON

    def install(self, *requirements: str) -> None:
        """Every dependency must come as a wheel, because building one may need a compiler."""
        pip = self._scratch / "tools" / _SCRIPTS / _PYTHON, "-m", "pip", "--python", self.python
        options = "--quiet", "--no-compile", "--only-binary", ":all:"
        run(*pip, "install", *options, *requirements, cwd=self._scratch)


def package(folder: Path) -> dict[str, str]:
    """What to give pip for each form. They are made from a copy, so nothing stale gets in."""
    source = folder / "source"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    author = "-c", "user.name=check", "-c", "user.email=", "-c", "commit.gpgsign=false"
    for command in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Check"]):
        run("git", *command, cwd=source)
    run(sys.executable, "-m", "venv", folder / "tools")
    python = folder / "tools" / _SCRIPTS / _PYTHON
    run(python, "-m", "pip", "install", "--quiet", "build", "pip>=24.2", cwd=folder)
    run(python, "-m", "build", "--outdir", folder, source, cwd=folder)  # the wheel from the archive
    (wheel,), (archive,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": str(wheel), "archive": str(archive), "git": f"git+{source.as_uri()}"}


def lowest(requirements: Sequence[str]) -> list[str]:
    if unbounded := [each for each in requirements if ">=" not in each]:
        sys.exit(f"FAILED: no lower bound in {unbounded}")
    return [each.replace(">=", "==") for each in requirements]


def check(python: str, requirements: Sequence[str], scratch: Path) -> None:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        environment = Environment(python, Path(name, "environment"), scratch)
        environment.install(*requirements)
        _require_complete(environment, scratch / "source")
        (elsewhere := Path(name, "a user's földer")).mkdir()
        _use(environment, elsewhere)


def _require_complete(environment: Environment, source: Path) -> None:
    ask = "import sysconfig; print(sysconfig.get_path('purelib'))"
    site = Path(run(environment.python, "-X", "utf8", "-c", ask).strip())
    missing = [
        str(path)
        for name, folder in _PACKAGES.items()
        for path in (source / folder).rglob("*")
        if path.suffix in (".py", ".pyi", ".typed")
        and not (site / name / path.relative_to(source / folder)).exists()
    ]
    if missing:
        sys.exit(f"FAILED: not installed: {', '.join(missing)}")


def _use(environment: Environment, folder: Path) -> None:
    """Run each command with an empty cache, and with only the environment itself on the PATH."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NNRT_"))}
    variables |= {"PATH": str(environment.scripts), "NNRT_CACHE_DIR": str(folder / "cache")}
    variables["PYTHONWARNINGS"] = "error::UserWarning"  # such as a dependency's, of its version

    def call(program: str, *arguments: str) -> str:
        return run(environment.scripts / program, *arguments, cwd=folder, env=variables)

    call("python", "-c", _PREPARE)
    for command in _COMMANDS:
        call("nnrt", *command.split())
    used = {command.split()[0] for command in (*_COMMANDS, _JUDGE)}
    if unused := set(call("python", "-c", _LIST_COMMANDS).split()) - used:
        sys.exit(f"FAILED: this check does not run {', '.join(sorted(unused))}")
    judged = json.loads(call("python", "-m", "nnrt", *_JUDGE.split()))
    accuracies = [score["accuracy"] for score in judged["outputs"]]
    classes = call("python", "-c", _CLASSIFY).split()
    if accuracies != [1] or classes != ["0", "1"]:
        sys.exit(f"FAILED: the trained model has accuracy {accuracies} and gives classes {classes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="try every form on every Python")
    everything, pythons = parser.parse_args().all, find_pythons()
    with tempfile.TemporaryDirectory() as name:
        forms = package(scratch := Path(name))
        pairs = list(itertools.product(forms, pythons))
        if not everything:
            # The wheel meets the lowest Python below, with the lowest dependencies.
            first, middle, last = (list(pythons)[at] for at in (0, len(pythons) // 2, -1))
            pairs = [("git", first), ("git", last), ("wheel", last), ("archive", middle)]
        jobs = {f"{form} on Python {version}": (version, [forms[form]]) for form, version in pairs}
        # Old releases have no wheels for later Pythons.
        if (oldest := VERSIONS[0]) in pythons:
            pinned = [forms["wheel"], *lowest(PROJECT["dependencies"])]
            jobs[f"the lowest dependencies on Python {oldest}"] = oldest, pinned
        else:
            print(f"NOT CHECKED: the lowest dependencies, which need Python {oldest}")

        def checked(title: str) -> None:
            version, requirements = jobs[title]
            check(pythons[version], requirements, scratch)
            print(f"ok: {title}", flush=True)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(checked, jobs))
    if lacking := [version for version in VERSIONS if version not in pythons]:
        print(f"NOT CHECKED: Python {', '.join(lacking)}, for want of an interpreter")


if __name__ == "__main__":
    main()
