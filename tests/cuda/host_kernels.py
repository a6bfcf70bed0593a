"""Generated CUDA C, built for the host with g++."""

import ctypes
import itertools
import re
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from nnrt.backends.cuda.preludes import HELPERS

HEADER = Path(__file__).with_name("host.h")
KERNEL = re.compile(
    r'extern "C" __global__ void __launch_bounds__\((\d+)(?:, \d+)?\) (\w+)\((.*?)\) \{\n'
    r'.*?\n}\n(?=extern "C"|#define INLINE|\Z)',
    re.DOTALL,
)
BARRIER = re.compile("__syncthreads|across_lanes|is_last_block")
KERNELS_IN_A_RUN = 400
SIZE = "long long"  # the type of each parameter that is no pointer


class HostKernel(NamedTuple):
    library: ctypes.CDLL
    name: str
    parameters: list[str]
    most_threads: int
    has_barriers: bool
    turns: Iterator[bool]  # whether each launch runs a block's threads downward

    def __call__(self, grid, block, addresses):
        assert 1 <= grid < 2**31 and block % 32 == 0 and 0 < block <= self.most_threads <= 1024
        assert len(addresses) == len(self.parameters)
        table = (ctypes.c_void_p * len(addresses))(*(x % 2**64 for x in addresses))
        entry = getattr(self.library, f"run_{self.name}")
        fault = self.library.launch(entry, table, grid, block, self.has_barriers, next(self.turns))
        assert fault != 1, "some threads returned before a barrier"
        assert fault != 2, "a pack is not aligned"


built: dict[str, HostKernel] = {}


def batches(items):
    return [items[i : i + KERNELS_IN_A_RUN] for i in range(0, len(items), KERNELS_IN_A_RUN)]


def build(source):
    """The kernels in `source`, by name. Each is built once in a process."""
    found = {match[2]: match for match in KERNEL.finditer(source)}
    missing = [match for name, match in found.items() if name not in built]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(_build, batches(missing)))
    return {name: built[name] for name in found}


def _build(matches):
    text, parameters = [HELPERS], {}
    for match in matches:
        name = match[2]
        parameters[name] = types = [
            part.rpartition("*")[0] + "*" if "*" in part else SIZE for part in match[3].split(", ")
        ]
        arguments = ", ".join(f"({kind})p[{i}]" for i, kind in enumerate(types))
        text += [match[0], f'extern "C" void run_{name}(void** p) {{ {name}({arguments}); }}\n']
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernels.so"
        flags = ["-O0", "-ffp-contract=off", "-fno-exceptions", "-fno-gnu-unique"]
        command = [
            "g++",
            *flags,
            "-shared",
            "-fPIC",
            "-include",
            HEADER,
            "-x",
            "c++",
            "-",
            "-o",
            path,
        ]
        subprocess.run(command, input="".join(text), text=True, check=True)
        library = ctypes.CDLL(str(path))
    for match in matches:
        name, barriers = match[2], bool(BARRIER.search(match[0]))
        # The order of atomic additions shows in the last bits, which tests compare between runs.
        turns = itertools.cycle((False, "atomicAdd" not in match[0]))
        built[name] = HostKernel(library, name, parameters[name], int(match[1]), barriers, turns)
