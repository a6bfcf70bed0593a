"""Measures training in several processes, on Linux: the figures in docs/performance.md.

PEER_PYTHON=/python/that/has/torch python tools/benchmark_mpi.py [speed] [classes] [space]
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the peer's interpreter runs this file too
    from nnrt.builder import Variable

BATCH, STEPS, WARM_UP, ROUNDS = 32, 40, 5, 3
STAGES = [(16, 1), (16, 1), (16, 1), (32, 2), (32, 1), (32, 1), (64, 2), (64, 1), (64, 1)]
CLASSES, FEATURES, SIDE = 500_000, 128, 2048
_ENVIRONMENT = {
    "UCX_TLS": "self,sm",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def resnet(x: Variable, label: Variable, stages: Sequence[tuple[int, int]] = STAGES) -> Variable:
    from nnrt.builder import functions as F
    from nnrt.builder import layers

    def convolved(x: Variable, filters: int, kernel: int, stride: int = 1) -> Variable:
        y = layers.convolution(x, filters, kernel, stride=stride, padding=kernel // 2, bias=False)
        return layers.batch_norm(y)

    x = F.relu(convolved(x, 16, 3))
    for filters, stride in stages:
        shortcut = x if stride == 1 else convolved(x, filters, 1, stride)
        x = F.relu(convolved(F.relu(convolved(x, filters, 3, stride)), filters, 3) + shortcut)
    return layers.dense(F.global_average_pooling(x), 10)


def embedding(x: Variable, label: Variable) -> Variable:
    from nnrt.builder import layers

    return layers.margin_softmax(layers.dense(x, FEATURES), label, CLASSES)


def write_project(
    folder: Path,
    network: Callable[[Variable, Variable], Variable],
    side: int,
    rows: int,
    batch: int,
    steps: int,
) -> None:
    import numpy as np
    from PIL import Image

    from nnrt.builder import Builder, Solver, data
    from nnrt.builder import functions as F

    random = np.random.default_rng(0)
    for row in range(rows):
        pixels = random.integers(0, 256, (side, side, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{row}.png", compress_level=0)
    lines = ["x,y", *(f"{row}.png,{row % 10}" for row in range(rows))]
    (folder / "data.csv").write_text("\n".join(lines), encoding="utf-8")
    x, label = data("x", (-1, 3, side, side)), data("y", (-1, 1))
    builder = Builder(batch)
    builder.dataset("train", "data.csv", shuffle=True)
    builder.training(1, steps)
    loss = F.softmax_cross_entropy(network(x, label), label)
    builder.optimizer(loss, Solver("Momentum", 0.01), dataset="train")
    builder.save(folder / "model.nnp")


def train(folder: Path, processes: int, *flags: object) -> tuple[dict[str, Any], float]:
    """The result of `nnrt train`, and the highest peak memory of a process in MiB."""
    line = [sys.executable, __file__, "nnrt", "train", folder / "model.nnp", "-o", folder / "out"]
    line += ["--ctx", "cpu", "--threads", "1", "--json", *map(str, flags)]
    if processes > 1:
        launcher = Path(sys.executable).with_name("mpiexec.gforker")
        line = [launcher, "-n", str(processes), *line, "--mpi"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)  # type: ignore[arg-type]
    peaks = [int(size) / 1024 for size in re.findall(r"VmHWM:\s*(\d+)", done.stderr)]
    if done.returncode or len(peaks) != processes:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout), max(peaks)


def nnrt_worker(arguments: Sequence[str]) -> None:
    importlib.import_module("nnrt_cli.main").main(arguments, standalone_mode=False)
    sys.stderr.write(Path("/proc/self/status").read_text(encoding="utf-8"))


def torch_worker(rank: int, meeting: str) -> None:
    """Prints the samples per second of two processes, on data that are already in memory."""
    torch = importlib.import_module("torch")
    nn = torch.nn
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)

    def convolved(inputs: int, filters: int, kernel: int, stride: int = 1) -> Any:
        layer = nn.Conv2d(inputs, filters, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(filters))

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self, filters: int, stride: int) -> None:
            super().__init__()
            first = convolved(filters // stride, filters, 3, stride)
            self.main = nn.Sequential(first, nn.ReLU(inplace=True), convolved(filters, filters, 3))
            self.shortcut = convolved(filters // 2, filters, 1, 2) if stride > 1 else nn.Identity()

        def forward(self, x: Any) -> Any:
            return torch.relu(self.main(x) + self.shortcut(x))

    stem, blocks = [convolved(3, 16, 3), nn.ReLU(inplace=True)], [Block(*s) for s in STAGES]
    network = nn.Sequential(
        *stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    )
    network = nn.parallel.DistributedDataParallel(network.to(memory_format=torch.channels_last))
    solver = torch.optim.SGD(network.parameters(), 0.01, 0.9)
    x = torch.rand(BATCH, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    labels, times = torch.arange(BATCH) % 10, []
    for _ in range(WARM_UP + STEPS):
        solver.zero_grad()
        nn.functional.cross_entropy(network(x), labels).backward()
        solver.step()
        times.append(time.perf_counter())
    torch.distributed.destroy_process_group()
    print(2 * BATCH * STEPS / (times[-1] - times[WARM_UP - 1]))


def torch_speed(python: str, meeting: Path) -> float:
    lines = ([python, __file__, "torch", str(rank), str(meeting)] for rank in range(2))
    workers = [subprocess.Popen(line, stdout=subprocess.PIPE, text=True) for line in lines]
    return min(float(worker.communicate()[0]) for worker in workers)


def speed(folder: Path) -> None:
    """The first epoch compiles and decodes, so the second is the one that counts."""
    write_project(folder, resnet, 32, 8 * BATCH, BATCH, STEPS)

    def nnrt_speed(processes: int) -> float:
        result, _ = train(folder, processes, "--overwrite", "--epochs", 1 + processes)
        return statistics.fmean(epoch["samples_per_second"] for epoch in result["epochs"][1:])

    runs: dict[str, Callable[[], float]] = {
        "nnrt, 1 process": partial(nnrt_speed, 1),
        "nnrt, 2 processes": partial(nnrt_speed, 2),
    }
    if python := os.environ.get("PEER_PYTHON"):
        runs["PyTorch DDP, 2 processes"] = lambda: torch_speed(python, folder / os.urandom(4).hex())
    rounds = [[run() for run in runs.values()] for _ in range(ROUNDS)]
    one = statistics.median(figures[0] for figures in rounds)
    for name, figures in zip(runs, zip(*rounds, strict=True), strict=True):
        middle, spread = statistics.median(figures), f"{min(figures):.0f} to {max(figures):.0f}"
        print(f"ResNet-20, {name}: {middle:.0f} samples/s ({spread}), {middle / one:.2f}x")


def compare_memory(folder: Path, split: str, *alone: object) -> None:
    """Each figure covers starting, training and saving, and then resuming for another epoch."""

    def peak(processes: int, *flags: object) -> float:
        starts = (["--overwrite"], ["--resume", "--epochs", "2"])
        return max(train(folder, processes, *flags, *start)[1] for start in starts)

    one, four = peak(1, *alone), peak(4, "--split", split)
    print(f"--split {split}: {four:.0f} MiB in each of 4, {one:.0f} MiB in one: {four / one:.1%}")


def classes(folder: Path) -> None:
    write_project(folder, embedding, 8, 4 * BATCH, BATCH, 4)
    compare_memory(folder, "classes", "-b", 4 * BATCH)


def space(folder: Path) -> None:
    write_project(folder, partial(resnet, stages=STAGES[::3]), SIDE, 1, 1, 1)
    compare_memory(folder, "space")


def main() -> None:
    parts = {part.__name__: part for part in (speed, classes, space)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    names = parser.parse_args().parts or parts
    if unknown := set(names) - set(parts):
        parser.error(f"expected {', '.join(parts)}; found {', '.join(unknown)}")
    os.environ.update(_ENVIRONMENT)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["nnrt", *arguments]:
            nnrt_worker(arguments)
        case ["torch", rank, meeting]:
            torch_worker(int(rank), meeting)
        case _:
            main()
