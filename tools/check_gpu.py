"""Check the GPU contexts on a real GPU. It needs no network, and installs nothing.

The parts run with the likeliest failures first. Each is added to the report as it goes, and one
that fails or runs out of time does not stop the next.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

ROOT = Path(__file__).resolve().parents[1]
_MOST_WORKERS = 14  # each has a CUDA context of its own
_PACKAGES = ("cupy", "nvidia-cu", "cuda-pathfinder", "torch")


class Part(NamedTuple):
    name: str
    title: str
    weight: int  # its share of the time that is left
    arguments: Sequence[str]  # for Python; `{seconds}` is the time that it has
    is_markdown: bool = False


def parts(shared: Path, tests: str | None, timing_flags: Sequence[str]) -> list[Part]:
    workers = min(_MOST_WORKERS, os.cpu_count() or 1)

    def pytest(chosen: str) -> list[str]:
        chosen = f"({chosen}) and ({tests})" if tests else chosen
        flags = f"-q -n {workers} --tb=short -p no:cacheprovider -o addopts= -rfE"
        return ["-m", "pytest", *flags.split(), "tests/cuda/real_gpu.py", "-k", chosen]

    versions = (
        "from importlib.metadata import distributions, version; "
        f"names = {{x.name for x in distributions() if x.name.startswith({_PACKAGES})}}; "
        "print(*(f'{name} {version(name)}' for name in sorted(names)), sep='\\n'); "
        "from nnrt_cli.main import main; main(['devices'])"
    )
    timings = ["tools/gpu_timings.py", str(shared / "bench"), "--seconds", "{seconds}"]
    return [
        Part("devices", "Packages and devices", 2, ["-c", versions]),
        Part(
            "kernels",
            "Kernels, fused forms and training",
            6,
            pytest("not test_function and not test_whole_file"),
        ),
        Part(
            "corpora",
            "The three corpora, on both contexts",
            12,
            pytest("test_function or test_whole_file"),
        ),
        Part("timings", "Speed beside PyTorch", 10, [*timings, *timing_flags], is_markdown=True),
    ]


def environment(kit: Path, shared: Path, folder: Path) -> dict[str, str]:
    """`folder` gets what an installation would have provided."""
    for wheel in sorted((kit / "wheels").glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    (folder / "nnrt_cli").symlink_to(ROOT / "cli")
    paths = [str(ROOT), str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "xdist.plugin",
        "OMP_NUM_THREADS": "1",
        "NNRT_SHARED": str(shared),
        "NNRT_CACHE_DIR": str(folder / "cache"),
    }


def say(report: TextIO, text: str) -> None:
    for file in (report, sys.stdout):
        print(text, end="", file=file, flush=True)


def run(part: Part, seconds: float, variables: Mapping[str, str], report: TextIO) -> str:
    """Returns the verdict."""
    given = (text.replace("{seconds}", f"{seconds:.0f}") for text in part.arguments)
    with subprocess.Popen(
        [sys.executable, *given],
        cwd=ROOT,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:

        def end_all() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        (limit := threading.Timer(seconds, end_all)).start()
        try:
            for line in process.stdout or ():
                say(report, line)
            process.wait()
            is_late = not limit.is_alive() or process.returncode == -signal.SIGKILL
        finally:
            limit.cancel()
            end_all()
    return "RAN OUT OF TIME" if is_late else "FAILED" if process.returncode else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--kit", type=Path, default=ROOT / "build" / "gpu-kit", help="what `make gpu-kit` wrote")
    add("--report", type=Path, default=ROOT / "build" / "gpu-report.md")
    add("--seconds", type=float, default=460, help="the time allowed for all parts")
    add("--only", metavar="PART,...", help="from devices, kernels, corpora and timings")
    add("-k", dest="tests", metavar="EXPRESSION", help="run only these tests, as in pytest")
    add("--zoo", type=Path, help="a file of other networks to time")
    add("--eager-only", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    shared = options.kit.resolve() / "shared"
    if not shared.is_dir():
        parser.error(f"{shared} is missing; run `make gpu-kit` on a machine with a network")
    flags = ["--eager-only"] * options.eager_only
    flags += ["--zoo", str(options.zoo.resolve())] if options.zoo else []
    known = {part.name: part for part in parts(shared, options.tests, flags)}
    names = options.only.split(",") if options.only else list(known)
    if unknown := set(names) - known.keys():
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(known)}")

    end, chosen, verdicts = time.monotonic() + options.seconds, [known[x] for x in names], []
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        options.report.open("w", encoding="utf-8") as report,
    ):
        variables = environment(options.kit, shared, Path(folder))
        say(report, f"# GPU check, {time.strftime('%Y-%m-%d %H:%M')}\n")
        for number, part in enumerate(chosen):
            start, fence = time.monotonic(), "" if part.is_markdown else "```\n"
            seconds = (end - start) * part.weight / sum(x.weight for x in chosen[number:])
            say(report, f"\n## {part.title}\n\n{fence}")
            verdict = run(part, seconds, variables, report)
            verdicts.append(verdict)
            say(report, f"{fence}\n{part.title}: {verdict} ({time.monotonic() - start:.0f} s).\n")
    print(f"\nWrote {options.report}")
    return 0 if set(verdicts) == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
