"""Time nnrt beside PyTorch on a GPU, with the speed harness's networks, loaders and checks.

The harness's own driver starts its engines one after another, which would take half an hour. Here
each workload has one process, and they all get ready at once. Then they are timed one by one.
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import runpy
import signal
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

CONTEXTS = {"float32": "cudnn", "tf32": "cudnn:tf32", "half": "cudnn:half"}
LEAST_MEAN, LEAST_WORST = 1.5, 1.0  # times PyTorch's eager speed, in float32
_ROUNDS, _ROUND_SECONDS = 3, 0.04
_TIMING_SECONDS = 3  # for one workload


class Entrant(NamedTuple):
    precision: str
    engine: str
    variant: str = ""


Outcomes = dict[Entrant, float | str]  # milliseconds, or what went wrong


def entrants(work: Any, compiled: bool) -> list[Entrant]:
    """PyTorch runs in each of its forms, and the fastest counts. Compiling comes last."""
    variants = ["contiguous", "channels_last"][: 2 if work.convolutional else 1]
    if work.solver:
        variants = [f"{x}+{solver}" for x in variants for solver in ("fused", "foreach")]
    found = [Entrant(precision, "nnrt") for precision in CONTEXTS]
    found += [Entrant(precision, "torch", x) for precision in CONTEXTS for x in variants]
    return found + [Entrant("float32", "torch-compile", variants[0])] * compiled


def _give_up(*_: object) -> None:
    raise TimeoutError("not ready in time")


def serve(zoo: Path, number: int, compiled: bool, deadline: float, pipe: Connection) -> None:
    """Get one workload ready, wait for its turn, and time it."""
    warnings.simplefilter("ignore")
    worker, generate, torch = map(importlib.import_module, ("worker", "generate", "torch"))
    work, folder = workloads(zoo)[number], tempfile.TemporaryDirectory()
    with mock.patch.object(torch.onnx, "export"), mock.patch.object(generate, "write_ncnn"):
        generate.generate(work, Path(folder.name), seeded=True)
    data = dict(importlib.import_module("numpy").load(f"{folder.name}/data.npz"))
    sys.stdin = itertools.repeat(_ROUND_SECONDS)  # where the harness reads how long to run
    running: dict[Entrant, Iterator[dict[str, float]]] = {}
    outcomes: Outcomes = {}

    def advance(who: Entrant) -> float | None:
        backends = torch.backends
        backends.cudnn.allow_tf32 = backends.cuda.matmul.allow_tf32 = who.precision != "float32"
        try:
            return next(running[who]).get("seconds")
        except Exception as error:
            outcomes[who] = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
            del running[who]
            return None

    signal.signal(signal.SIGALRM, _give_up)
    for who in entrants(work, compiled):
        mode = "train" if work.solver else "infer"
        job = worker.Job(mode, who.variant, folder.name, 1, CONTEXTS[who.precision], data)
        running[who] = worker.answers(who.engine, job)
        signal.setitimer(signal.ITIMER_REAL, max(0.01, deadline - time.time()))
        advance(who)
        signal.setitimer(signal.ITIMER_REAL, 0)
    pipe.send(None)
    pipe.recv()
    rounds = [{who: advance(who) for who in list(running)} for _ in range(1 + _ROUNDS)]
    outcomes |= {who: 1e3 * statistics.median(x[who] or 0 for x in rounds[1:]) for who in running}
    folder.cleanup()
    pipe.send(outcomes)
    pipe.recv()  # leaving would disturb the next workload


def workloads(zoo: Path) -> list[Any]:
    lists = runpy.run_path(str(zoo))
    return [*lists["INFER"], *lists["TRAIN"]]


def measure(zoo: Path, compiled: bool, seconds: float) -> Iterator[tuple[Any, Outcomes]]:
    """A workload whose process failed, or was too late, has no outcomes."""
    works, spawn = workloads(zoo), multiprocessing.get_context("spawn")
    last_moment = time.time() + seconds - _TIMING_SECONDS * len(works)
    pipes, processes = [], []
    for number in range(len(works)):
        ours, theirs = spawn.Pipe()
        arguments = zoo, number, compiled, last_moment - 5, theirs
        processes.append(process := spawn.Process(target=serve, args=arguments))
        process.start()
        theirs.close()
        pipes.append(ours)
    try:
        for pipe, process in zip(pipes, processes, strict=True):
            if not pipe.poll(max(0, last_moment - time.time())):
                process.kill()
        for work, pipe in zip(works, pipes, strict=True):
            try:
                pipe.send(pipe.recv())
                yield work, pipe.recv()
            except (EOFError, OSError):
                yield work, {}
    finally:
        for process in processes:
            process.kill()


def fastest(outcomes: Outcomes, precision: str, engine: str) -> float | None:
    found = (x for who, x in outcomes.items() if who[:2] == (precision, engine))
    return min((x for x in found if isinstance(x, float)), default=None)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path, help="the speed harness's folder")
    parser.add_argument("--zoo", type=Path, help="a file of other networks")
    parser.add_argument("--seconds", type=float, default=240, help="the time allowed")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    options = parser.parse_args(arguments)
    sys.path.insert(0, str(options.bench))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    columns = [(precision, "torch") for precision in CONTEXTS]
    columns.insert(1, ("float32", "torch-compile"))
    print("Each cell has nnrt's milliseconds, PyTorch's, and the second over the first.\n")
    print("| workload | float32, eager | float32, compiled | tf32, eager | half, eager |")
    print("| --- " * (1 + len(columns)) + "|", flush=True)
    ratios: dict[str, list[list[float | None]]] = {}
    problems = []
    zoo = options.zoo or options.bench / "zoo.py"
    for work, outcomes in measure(zoo, not options.eager_only, options.seconds):
        mode = "train" if work.solver else "infer"
        pairs = [(fastest(outcomes, x, "nnrt"), fastest(outcomes, x, peer)) for x, peer in columns]
        ratios.setdefault(mode, []).append([b / a if a and b else None for a, b in pairs])
        cells = (
            " / ".join(f"{x:.3f}" if x else "-" for x in (a, b))
            + (f" = {b / a:.2f}" if a and b else "")
            for a, b in pairs
        )
        print(f"| {mode} {work.label} | {' | '.join(cells)} |", flush=True)
        failed = {" ".join(who): x for who, x in outcomes.items() if isinstance(x, str)}
        failed |= {} if outcomes else {"all": "its process failed, or was not ready in time"}
        problems += [f"- {mode} {work.label}, {who.strip()}: {x}" for who, x in failed.items()]
    passed = not any(" nnrt:" in line for line in problems)
    for mode, rows in ratios.items():
        timed = [[x for x in column if x] for column in zip(*rows, strict=True)]
        means = (
            f"{statistics.geometric_mean(x):.2f} ({min(x):.2f}), of {len(x)}" if x else "-"
            for x in timed
        )
        print(f"| **{mode}: geometric mean (worst)** | {' | '.join(means)} |")
        passed = passed and len(timed[0]) == len(rows) and min(timed[0]) >= LEAST_WORST
        passed = passed and statistics.geometric_mean(timed[0]) >= LEAST_MEAN
    print("", *problems, sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
