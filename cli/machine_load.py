"""How busy the machine is with this run."""

import shutil
import subprocess
import threading
import time
from typing import NamedTuple

import psutil

_GPU_QUERY = ("--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits")
_SECONDS_BETWEEN_GPU_QUERIES = 2


class Load(NamedTuple):
    cpu: str  # 100% is one core
    memory: str
    gpu: str  # empty where there is none

    def __str__(self) -> str:
        return f"CPU {self.cpu}  memory {self.memory}" + (f"  GPU {self.gpu}" if self.gpu else "")


class GpuWatcher:
    """Asks NVIDIA's own tool in the background, as an answer can take a second."""

    def __init__(self) -> None:
        self.latest = ""
        self._closed = threading.Event()
        if tool := shutil.which("nvidia-smi"):
            threading.Thread(target=self._watch, args=(tool,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self, tool: str) -> None:
        while True:
            self.latest = busiest_gpu(tool)
            if not self.latest or self._closed.wait(_SECONDS_BETWEEN_GPU_QUERIES):
                return


def busiest_gpu(tool: str) -> str:
    """Its load and the memory in use on it. Empty if the tool has no answer."""
    try:
        answer = subprocess.run(
            [tool, *_GPU_QUERY], capture_output=True, text=True, timeout=10, check=True
        )
        rows = (line.split(",") for line in answer.stdout.strip().splitlines())
        percent, mebibytes = max((int(load), int(used)) for load, used in rows)
    except (OSError, subprocess.SubprocessError, ValueError):
        return ""
    return f"{percent}% {_size(mebibytes * 2**20)}"


class LoadMeter:
    """Each reading gives the processor's load since the one before."""

    def __init__(self, gpus: GpuWatcher) -> None:
        self._process, self._gpus = psutil.Process(), gpus
        self._wall, self._busy = time.perf_counter(), time.process_time()

    def read(self) -> Load:
        wall, busy = time.perf_counter(), time.process_time()
        share = (busy - self._busy) / max(wall - self._wall, 1e-6)
        self._wall, self._busy = wall, busy
        return Load(f"{share:.0%}", _size(self._process.memory_info().rss), self._gpus.latest)


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
