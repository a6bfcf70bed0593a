"""Which integer products take Intel's AMX, whose registers each hold 16 rows of 64 bytes.

AMX reads the operands as they are laid out for VNNI, and gives the same integers.
"""

import functools
import os
import subprocess
import sys
from dataclasses import dataclass

from nnrt.backends.cpu.target import Target
from nnrt.backends.cpu.tiled_product import TiledProduct
from nnrt.base import cache
from nnrt.base.arrays import Shape
from nnrt.base.processes import own_python
from nnrt.compiler.driver import skipped_passes
from nnrt.graph.sizes import hint_of, is_symbolic

SIDE = 16  # the most rows of a register, and the words in each
TILE = 2 * SIDE  # the rows and the columns of four registers of sums
_FEWEST_ROWS, _FEWEST_STEPS = 12, 8  # in a tile, and in an instruction
_TRIAL_SECONDS = 60


@dataclass(frozen=True)
class AmxProduct(TiledProduct):
    """With `Vnni` steps, one section, and tiles of at most `TILE` rows by `TILE` columns."""


def steps_at_once(run: int) -> int:
    """They divide the `run` of adjacent steps, so no instruction reads past its end."""
    return max(n for n in range(1, SIDE + 1) if run % n == 0)


def amx_pays(rows: int, sum_runs: Shape, columns: int, target: Target) -> bool:
    """`rows` are evenly spaced, and the last of `sum_runs` counts adjacent bytes."""
    return (
        target.has("amx-int8")
        and "amx" not in skipped_passes()
        and not is_symbolic((sum_runs, columns))
        and hint_of(rows) >= _FEWEST_ROWS
        and columns >= TILE
        and sum_runs[-1] >= 4 * SIDE
        and steps_at_once(sum_runs[-1] // 4) >= _FEWEST_STEPS
        and passes_trial(target)
    )


@functools.cache
def passes_trial(target: Target) -> bool:
    """Whether `amx_trial` gets exact results, in a process of its own in case it crashes.

    Only a success is kept on disk, because a failure may come from a passing lack of memory.
    """
    if cache.fetch(key := cache.key_for("amx", target.identity)):
        return True
    if not (python := own_python()):
        return False
    settings = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "NNRT_DUMP": ""}
    try:
        answer = subprocess.run(
            [python, "-P", "-m", "nnrt.backends.cpu.amx_trial", *target],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | settings,
            timeout=_TRIAL_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    if is_exact := answer.endswith(b"exact\n"):
        cache.keep(key, b"exact")
    return is_exact
